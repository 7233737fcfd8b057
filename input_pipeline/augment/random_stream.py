"""Stateless random numbers that depend only on the seed and the step, and smooth random fields."""

import copy
import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf

FIELD_KNOT_COUNT = 5


class RandomStream:
    """A stream of random tensors for one batch. Every sample has shape `[batch, *shape]`.

    Each host samples for the global batch and keeps its rows, so the values of an example do not
    depend on the number of hosts. They do depend on the order of the `sample_*` calls.
    """

    def __init__(self, seed: int, step: tf.Tensor, batch_size: int) -> None:
        self._seed, self._step, self.batch_size = seed, tf.cast(step, tf.int64), batch_size
        self._call_counter, self._rows = itertools.count(), slice(None)

    def select_rows(self, batch_size: int, rows: range) -> Self:
        """Return a view of this stream that samples for `batch_size` examples and keeps `rows`."""
        view = copy.copy(self)
        view.batch_size = batch_size
        view._rows = slice(rows.start, rows.stop)
        return view

    def _sample_with(
        self, sample_fn: Callable[..., tf.Tensor], shape: tuple[int, ...], *args: Any
    ) -> tf.Tensor:
        call_seed = tf.constant(self._seed * 1024 + next(self._call_counter), tf.int64)
        key = tf.stack([call_seed, self._step])
        return sample_fn([self.batch_size, *shape], key, *args)[self._rows]

    def sample_uniform(self, low: float, high: float, *shape: int) -> tf.Tensor:
        return self._sample_with(tf.random.stateless_uniform, shape, low, high)

    def sample_symmetric(self, limit: float, *shape: int) -> tf.Tensor:
        """Return values that are uniform from `-limit` to `limit`."""
        return self.sample_uniform(-limit, limit, *shape)

    def sample_bernoulli(self, probability: float, *shape: int) -> tf.Tensor:
        """Return float32 values that are 1 with `probability`, and otherwise 0."""
        return tf.cast(self.sample_uniform(0, 1, *shape) < probability, tf.float32)

    def sample_integer(self, high: int, *shape: int) -> tf.Tensor:
        """Return int32 values that are uniform from 0 to `high - 1`."""
        return self._sample_with(tf.random.stateless_uniform, shape, 0, high, tf.int32)


def compute_pixel_centres(pixel_count: int) -> np.ndarray:
    """Return the pixel centres of an axis that is normalised to run from -0.5 to 0.5."""
    return ((np.arange(pixel_count) + 0.5) / pixel_count - 0.5).astype(np.float32)


def evaluate_gaussian_basis(positions: tf.Tensor) -> tf.Tensor:
    """Return the basis `[..., FIELD_KNOT_COUNT]` of smooth fields at normalised `positions`."""
    knots = np.linspace(-0.5, 0.5, FIELD_KNOT_COUNT, dtype=np.float32)
    return tf.exp(-tf.square((positions[..., None] - knots) * (FIELD_KNOT_COUNT - 1)))


def evaluate_smooth_field(coefficients: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Return the field `[batch, height, width]` with `coefficients` `[batch, knots, knots]`."""
    y_basis, x_basis = (
        evaluate_gaussian_basis(tf.constant(compute_pixel_centres(length))) for length in size
    )
    return tf.matmul(tf.matmul(y_basis, coefficients), x_basis, transpose_b=True)
