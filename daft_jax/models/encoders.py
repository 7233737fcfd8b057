"""Networks that encode an image as a short `code` and reconstruct the `image` from it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from daft_jax.layers.convolution import Conv, depth_to_space
from daft_jax.layers.random_arrays import sample_array
from daft_jax.layers.resampling import max_pool, upsample_nearest
from daft_jax.models.conventions import Outputs, to_unit_range
from daft_jax.ops.reshaping import reshape_examples

FINAL_POOL_SIZE = 5
CELL_SIZE = 2 * FINAL_POOL_SIZE  # the size of one cell of the spatial code, in input pixels
STEM_WIDTH, RESIDUAL_BLOCK_COUNT = 16, 2  # for `ResidualAutoencoder`
PIXEL_MEAN, PIXEL_STD = 0.3, 0.25  # typical of ultrasound images scaled to [0, 1]
DENSE_WIDTHS = (1000, 500, 250)


class Encoder(nn.Module):
    """The base class of the encoders. Subclasses implement `encode_and_decode`.

    Attributes:
        code_size: The number of features per image.
        dtype: The computation dtype. Variables and outputs are always float32.
    """

    code_size: int = 30
    dtype: Any = jnp.float32

    def encode_and_decode(self, x: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array]:
        """Return the code and the reconstruction of `x`, in any shapes with a batch axis first."""
        raise NotImplementedError

    def __call__(self, images: jax.Array, *, train: bool) -> Outputs:
        """Encode and reconstruct a batch of images.

        Args:
            images: `[batch, height, width, channels]`, as floats from 0 to 1 or as integers.
            train: If true, apply the network's training noise, if it has any.

        Returns:
            `code`, `[batch, code_size]`, and the reconstruction `image`, which has the shape of
                `images` and a scale of 0 to 1.
        """
        x = to_unit_range(images)
        code, image = self.encode_and_decode(x.astype(self.dtype), train=train)
        outputs = {"code": code.reshape(x.shape[0], -1), "image": image.reshape(x.shape)}
        return {name: output.astype(jnp.float32) for name, output in outputs.items()}

    @nn.nowrap
    def get_code_shape(self, x: jax.Array) -> tuple[int, int, int]:
        """Return the spatial code's `(rows, columns, channels)`, with one cell per 10×10 pixels."""
        rows, columns = x.shape[1] // CELL_SIZE, x.shape[2] // CELL_SIZE
        if x.shape[1] % CELL_SIZE or x.shape[2] % CELL_SIZE or self.code_size % (rows * columns):
            raise ValueError(
                f"the image height and width must be multiples of {CELL_SIZE}, and `code_size` a "
                f"multiple of height × width / {CELL_SIZE**2}, such as 30 for 50×60; got "
                f"{self.code_size} for {x.shape[1]}×{x.shape[2]}"
            )
        return rows, columns, self.code_size // (rows * columns)


class DenoisingEncoder(Encoder):
    """An `Encoder` whose training input is x · (1 + s · n), where n is standard Gaussian noise.

    For each image, s is uniform from 0 to `2 * speckle`. With a constant s, the code would depend
    on the noise level. The noise uses the `dropout` RNG stream.
    """

    speckle: float = 0.0

    def __call__(self, images: jax.Array, *, train: bool) -> Outputs:
        x = to_unit_range(images)
        if train and self.speckle:
            noise = sample_array(jax.random.normal, self.make_rng("dropout"), x.shape)
            noise *= jax.random.uniform(self.make_rng("dropout"), (x.shape[0], 1, 1, 1), maxval=2)
            x = (x * (1 + self.speckle * noise)).clip(0, 1)
        return super().__call__(x, train=train)


class ConvAutoencoder(DenoisingEncoder):
    """The convolutional autoencoder of Li, Xu et al. 2019.

    The encoder's layers are 32@8×8, pool 2, 16@6×6, c@4×4 and pool 5, and the decoder mirrors them.
    The code and the output are linear, because a ReLU on a single channel can die.

    It maps images `[batch, height, width, channels]`, whose height and width are multiples of 10,
    to `code`, `[batch, code_size]`, and the reconstruction `image`.

    Attributes:
        code_size: The number of features per image, a multiple of `height * width / 100`.
        dtype: The computation dtype. Variables and outputs are always float32.
        speckle: The mean standard deviation of the multiplicative input noise in training.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model, images = daft_jax.ConvAutoencoder(), jnp.zeros((3, 50, 60, 1), jnp.uint8)
        >>> init = lambda key: model.init_with_output(key, images, train=False)[0]
        >>> jax.eval_shape(init, jax.random.key(0))["code"].shape
        (3, 30)
    """

    @nn.compact
    def encode_and_decode(self, x: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array]:
        def apply_conv(x: jax.Array, features: int, *, size: int, name: str) -> jax.Array:
            return Conv(features, size=size, padding=((size - 1) // 2, size // 2), name=name)(x)

        rows, columns, channels = self.get_code_shape(x)
        y = nn.relu(max_pool(apply_conv(x, 32, size=8, name="encode0")))
        y = apply_conv(
            nn.relu(apply_conv(y, 16, size=6, name="encode1")), channels, size=4, name="encode2"
        )
        cells = reshape_examples(y, rows, FINAL_POOL_SIZE, columns, FINAL_POOL_SIZE, channels)
        code = cells.max(axis=(2, 4))
        y = nn.relu(apply_conv(upsample_nearest(code, FINAL_POOL_SIZE), 16, size=4, name="decode0"))
        y = nn.relu(apply_conv(y, 32, size=6, name="decode1"))
        return code, apply_conv(upsample_nearest(y, 2), x.shape[-1], size=5, name="decode2")


class ResidualAutoencoder(DenoisingEncoder):
    """A denoising autoencoder with residual blocks: the network of the bundled `dcae`.

    `ConvAutoencoder`'s pooling discards the position of the tongue's surface within a cell. This
    network learns its downsampling and upsampling instead, and its residual blocks share
    information between neighbouring cells.

    It maps images `[batch, height, width, channels]`, whose height and width are multiples of 10,
    to `code`, `[batch, code_size]`, and the reconstruction `image`.

    Attributes:
        code_size: The number of features per image, a multiple of `height * width / 100`.
        dtype: The computation dtype. Variables and outputs are always float32.
        speckle: The mean standard deviation of the multiplicative input noise in training.
        width: The number of channels per cell, before and after the code.
        code_noise: The standard deviation of the noise added to the code in training, relative to
            the code's standard deviation over the batch. It makes nearby codes decode to similar
            images, which recognisers rely on.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model, variables = daft_jax.pretrained("dcae")
        >>> predict = lambda images: model.apply(variables, images, train=False)
        >>> jax.eval_shape(predict, jnp.zeros((3, 50, 60, 1), jnp.uint8))["code"].shape
        (3, 30)
    """

    width: int = 48
    code_noise: float = 0.0

    @nn.compact
    def encode_and_decode(self, x: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array]:
        def apply_residual_blocks(y: jax.Array, name: str) -> jax.Array:
            for index in range(RESIDUAL_BLOCK_COUNT):
                y += Conv(self.width, name=f"{name}_block{index}")(nn.relu(y))
            return y

        y = (x - PIXEL_MEAN) / PIXEL_STD
        y = nn.relu(Conv(STEM_WIDTH, size=4, stride=2, padding=(1, 1), name="encode0")(y))
        y = nn.relu(Conv(STEM_WIDTH, name="encode1")(y))
        y = Conv(
            self.width, size=FINAL_POOL_SIZE, stride=FINAL_POOL_SIZE, padding=(0, 0), name="encode2"
        )(y)
        y = code = Conv(self.get_code_shape(x)[-1], size=1, name="encode3")(
            apply_residual_blocks(y, "encode")
        )
        if train and self.code_noise:
            noise = jax.random.normal(self.make_rng("dropout"), code.shape, code.dtype)
            y += self.code_noise * jnp.sqrt(code.var(axis=0).mean() + 1e-6) * noise
        y = apply_residual_blocks(Conv(self.width, name="decode0")(y), "decode")
        y = Conv(STEM_WIDTH * FINAL_POOL_SIZE**2, size=1, name="decode1")(y)
        y = nn.relu(Conv(STEM_WIDTH, name="decode2")(nn.relu(depth_to_space(y, FINAL_POOL_SIZE))))
        y = depth_to_space(Conv(4 * x.shape[-1], name="decode3")(y), 2)
        return code, PIXEL_MEAN + PIXEL_STD * y


class DenseAutoencoder(DenoisingEncoder):
    """A fully connected autoencoder with hidden layers of 1000, 500 and 250 units.

    The decoder mirrors the encoder. All layers except the code and the output use ReLU.

    It maps images `[batch, height, width, channels]` of any fixed size to `code`,
    `[batch, code_size]`, and the reconstruction `image`.

    Attributes:
        code_size: The number of features per image.
        dtype: The computation dtype. Variables and outputs are always float32.
        speckle: The mean standard deviation of the multiplicative input noise in training.
    """

    @nn.compact
    def encode_and_decode(self, x: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array]:
        def apply_mlp(y: jax.Array, widths: list[int], name: str) -> jax.Array:
            for index, width in enumerate(widths):
                y = Conv(width, size=1, name=f"{name}{index}")(nn.relu(y) if index else y)
            return y

        pixels = x.reshape(x.shape[0], -1)
        code = apply_mlp(pixels, [*DENSE_WIDTHS, self.code_size], "encode")
        return code, apply_mlp(code, [*DENSE_WIDTHS[::-1], pixels.shape[-1]], "decode")


class PCA(Encoder):
    """EigenTongues: projection onto the leading principal components. Hueber et al. 2007.

    The code is basis · (x − centre). `init` sets both parameters to zero, and training the
    `eigentongue` config fits them.

    It maps images `[batch, height, width, channels]` of any fixed size to `code`,
    `[batch, code_size]`, and the reconstruction `image`.

    Attributes:
        code_size: The number of principal components.
        dtype: The computation dtype. Variables and outputs are always float32.
    """

    @nn.compact
    def encode_and_decode(self, x: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array]:
        pixel_count = math.prod(x.shape[1:])
        centre = self.param("centre", nn.initializers.zeros, (pixel_count,))
        basis = self.param("basis", nn.initializers.zeros, (self.code_size, pixel_count))
        code = (x.reshape(x.shape[0], -1) - centre) @ basis.T
        return code, code @ basis + centre


class DCT(Encoder):
    """The lowest frequencies of the orthonormal 2-D DCT-II. It has no variables.

    It maps images `[batch, height, width, channels]`, whose height and width are multiples of 10,
    to `code`, with `code_size` coefficients per channel, and the reconstruction `image`.

    Attributes:
        code_size: A multiple of `height * width / 100`. For 50×60 images, 30 keeps 5×6 coefficients
            and 60 keeps 10×6.
        dtype: The computation dtype. Outputs are always float32.
    """

    def encode_and_decode(self, x: jax.Array, *, train: bool) -> tuple[jax.Array, jax.Array]:
        rows, columns, channels = self.get_code_shape(x)
        basis_y, basis_x = (
            build_dct_matrix(rows * channels, x.shape[1]),
            build_dct_matrix(columns, x.shape[2]),
        )
        code = jnp.einsum("uy,byxc,vx->buvc", basis_y, x, basis_x)
        return code, jnp.einsum("uy,buvc,vx->byxc", basis_y, code, basis_x)


def build_dct_matrix(frequency_count: int, size: int) -> np.ndarray:
    """Return the first rows of the orthonormal DCT-II matrix, `[frequency_count, size]`."""
    cosines = np.cos(np.pi * np.arange(frequency_count)[:, None] * (np.arange(size) + 0.5) / size)
    return (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(np.float32)
