"""Sources of training examples, which shuffle indices and read warped batches."""

import numpy as np
import tensorflow as tf

from input_pipeline.augment.geometry import RandomWarp
from input_pipeline.datasets.example_store import ExampleStore
from input_pipeline.datasets.examples import OVERSAMPLING

# Materialising a permutation of more examples for every batch would slow the pipeline.
MAX_MATERIALIZED_PERMUTATION = 2**14


def permute_lazily(indices: tf.Tensor, key: tf.Tensor, length: int) -> tf.Tensor:
    """Index a random permutation, in time and memory that do not depend on its `length`."""
    return tf.random.experimental.index_shuffle(indices, key, tf.constant(length - 1, tf.int64))


def compute_gather_indices(
    warp: RandomWarp, height: int, width: int, oversampling: int
) -> tf.Tensor:
    """Return the flat index of each input pixel's nearest source pixel.

    The source image is `height` × `width`, plus a 1-pixel border to which indices are clipped.
    """

    def to_padded_index(coordinates: tf.Tensor, length: int) -> tf.Tensor:
        padded_coordinates = coordinates * oversampling + (length / 2 + 1)
        return tf.cast(tf.clip_by_value(padded_coordinates, 0, length + 1), tf.int32)

    x, y = warp.compute_source_coordinates()
    return to_padded_index(y, height) * (width + 2) + to_padded_index(x, width)


class CanvasSource:
    """Labelled canvases in the format of `pack_canvas`, which are read from disk by batch."""

    def __init__(self, store: ExampleStore) -> None:
        self._store, self.example_count = store, len(store)
        padded_height, padded_width, packed_channels = store.shapes["pixels"]
        self.height, self.width = padded_height - 2, padded_width - 2
        self.channels = packed_channels - 1  # the last packed channel is the mask
        # A pixel's bytes are gathered as one integer if an integer type has that size.
        self._pixel_dtype = {2: np.int16, 4: np.int32}.get(packed_channels)

    def permute_indices(self, indices: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Return the elements at `indices` of the permutation of examples that `key` seeds."""
        if self.example_count > MAX_MATERIALIZED_PERMUTATION:
            return permute_lazily(indices, key, self.example_count)
        permutation = tf.random.experimental.stateless_shuffle(tf.range(self.example_count), key)
        return tf.gather(permutation, indices)

    def _read_canvases(self, indices: np.ndarray) -> list[np.ndarray]:
        canvases = self._store[indices]
        pixels = canvases["pixels"].view(self._pixel_dtype or np.uint8)
        return [pixels.reshape(len(indices), -1), canvases["landmarks"]]

    def read_warped(self, indices: tf.Tensor, warp: RandomWarp) -> dict[str, tf.Tensor]:
        """Return the warped examples at `indices`, with images as floats from 0 to 1."""
        dtypes = [tf.as_dtype(self._pixel_dtype or np.uint8), tf.float32]
        pixels, landmarks = tf.numpy_function(
            self._read_canvases, [indices], dtypes, stateful=False
        )
        shape = [indices.shape[0], (self.height + 2) * (self.width + 2)]
        pixels = tf.reshape(pixels, shape if self._pixel_dtype else [*shape, self.channels + 1])
        landmarks.set_shape([indices.shape[0], *self._store.shapes["landmarks"]])
        pixels = tf.gather(
            pixels,
            compute_gather_indices(warp, self.height, self.width, OVERSAMPLING),
            batch_dims=1,
        )
        if self.channels == 1:  # bitwise unpacking is far faster than slicing a short last axis
            image = tf.bitwise.bitwise_and(pixels, 255)[..., None]
            mask = tf.cast(tf.bitwise.right_shift(pixels, 8), tf.uint8)[..., None]
        else:
            image, mask = tf.split(tf.bitcast(pixels, tf.uint8), [self.channels, 1], axis=-1)
        centre = (np.array([self.width, self.height], np.float32) - 1) / 2
        landmarks = warp.transform_points((landmarks - centre) / OVERSAMPLING)
        return {
            "image": tf.cast(image, tf.float32) * (1 / 255),
            "mask": mask,
            "landmarks": landmarks + (warp.extent - 1) / 2,
            "mirrored": warp.mirrored,
        }


class FrameSource:
    """Memory-mapped unlabelled frames. Neither they nor their permutation need fit in memory."""

    def __init__(self, frames: np.ndarray) -> None:
        self._frames, self.example_count = frames, len(frames)

    def permute_indices(self, indices: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Return the elements at `indices` of the permutation of frames that `key` seeds."""
        return permute_lazily(indices, key, self.example_count)

    def read_warped(self, indices: tf.Tensor, warp: RandomWarp) -> dict[str, tf.Tensor]:
        """Return the warped frames at `indices`, as floats from 0 to 1."""
        _, height, width, channels = self._frames.shape
        frames = tf.numpy_function(
            lambda rows: self._frames[rows], [indices], tf.uint8, stateful=False
        )
        # The border replicates the edge. An encoder would waste its code on locating a black one.
        padded_frames = tf.pad(frames, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="SYMMETRIC")
        flat_frames = tf.reshape(
            padded_frames, [indices.shape[0], (height + 2) * (width + 2), channels]
        )
        pixels = tf.gather(
            flat_frames, compute_gather_indices(warp, height, width, 1), batch_dims=1
        )
        return {"image": tf.cast(pixels, tf.float32) * (1 / 255)}
