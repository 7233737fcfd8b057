import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from daft_jax.ops import convolve, convolve_transposed, device_options, plain_operations
from daft_jax.ops.cpu.backend import has_cpu_kernels
from tests.helpers import assert_close, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")

X = make_random_images(2, 33, 31, 16) - 0.5
KERNEL = make_random_images(3, 3, 16, 16, seed=1) - 0.5


def convolve_with_lax(x, kernel):
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
    )


def make_loss_fn(convolve_fn):
    return lambda x, kernel: jnp.sin(convolve_fn(x, kernel)).mean()


def make_gradient_fn(convolve_fn):
    return jax.grad(make_loss_fn(convolve_fn), (0, 1))


def make_hessian_vector_product_fn(convolve_fn):
    return lambda *primals: jax.jvp(make_gradient_fn(convolve_fn), primals, primals)[1]


TRANSFORMATIONS = {
    "identity": lambda convolve_fn: convolve_fn,
    "gradient": make_gradient_fn,
    "second derivative": make_hessian_vector_product_fn,
    "remat": lambda convolve_fn: jax.grad(jax.checkpoint(make_loss_fn(convolve_fn)), (0, 1)),
    "per-example gradient": lambda convolve_fn: (
        lambda x, kernel: jax.vmap(make_gradient_fn(convolve_fn), (0, None))(x[:, None], kernel)
    ),
    "vmap over weights": lambda convolve_fn: (
        lambda x, kernel: jax.vmap(convolve_fn, (None, 4))(x, jnp.stack([kernel, -kernel], 4))
    ),
}


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_convolve_under_transformation_matches_lax(transformation):
    transform = TRANSFORMATIONS[transformation]
    actual = jax.jit(transform(convolve))(X, KERNEL)
    assert_close(actual, jax.jit(transform(convolve_with_lax))(X, KERNEL))


def test_convolve_outside_jit_matches_lax():
    assert_close(convolve(X, KERNEL), convolve_with_lax(X, KERNEL))


def test_convolve_with_bfloat16_preserves_dtype():
    y = convolve(X.astype(jnp.bfloat16), KERNEL.astype(jnp.bfloat16))
    assert y.dtype == jnp.bfloat16
    assert_close(y.astype(np.float32), convolve_with_lax(X, KERNEL), 0.02)


def test_convolve_transposed_with_2x2_kernel_matches_einsum():
    kernel = make_random_images(16, 2, 2, 5)
    expected = np.einsum("bijc,cuvo->biujvo", X, kernel).reshape(2, 66, 62, 5)
    assert_close(convolve_transposed(X, kernel), expected)


@pytest.mark.parametrize("padding", [(1, -1), (0, -2)])
def test_convolve_with_negative_padding_crops(padding):
    padded = jax.lax.pad(X, np.float32(0), [(0, 0, 0), (*padding, 0), (*padding, 0), (0, 0, 0)])
    assert_close(convolve(X, KERNEL[:1, :1], padding=padding), padded @ KERNEL[0, 0])


def test_convolve_with_nchw_layout_matches_lax():
    with device_options(layout="NCHW"), plain_operations():
        assert_close(convolve(X, KERNEL), convolve_with_lax(X, KERNEL))


@pytest.mark.skipif(not has_cpu_kernels(), reason="no kernel back end for this platform")
@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_convolve_lowering_uses_kernels_only_on_cpu(platform):
    hlo = jax.jit(convolve).trace(X, KERNEL).lower(lowering_platforms=(platform,)).as_text()
    assert ("custom_call" in hlo) == (platform == "cpu")
    assert ("stablehlo.convolution" in hlo) == (platform != "cpu")


def test_convolve_under_export_has_no_custom_calls():
    exported = jax.export.export(jax.jit(convolve))(X, KERNEL)
    assert "custom_call" not in exported.mlir_module()


def test_convolve_with_mismatched_channels_raises():
    with pytest.raises(ValueError, match="cannot convolve"):
        jax.eval_shape(functools.partial(convolve, X[..., :3]), KERNEL)
