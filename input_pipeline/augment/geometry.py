"""A random warp per example, which is applied to its image, mask and landmarks."""

import math

import numpy as np
import tensorflow as tf

from input_pipeline.augment.random_stream import (
    FIELD_KNOT_COUNT,
    RandomStream,
    compute_pixel_centres,
    evaluate_gaussian_basis,
    evaluate_smooth_field,
)
from input_pipeline.geometry.view import Size
from input_pipeline.settings import AugmentConfig

INVERSION_ITERATIONS = 12


class RandomWarp:
    """A batch of random maps from positions in the network's input to positions on the canvas.

    A position u maps to `matrix @ (u + elastic_field(u)) + shift`, and is then displaced by each of
    the `deformations`. The map is the inverse of the image's transform, so the image undergoes the
    deformations first. Positions are in input pixels, relative to the centre.
    """

    def __init__(self, rng: RandomStream, config: AugmentConfig, size: Size) -> None:
        self.size, self.extent = size, np.array(size[::-1], np.float32)
        flips = tf.stack(
            [
                rng.sample_bernoulli(config.flip_horizontal),
                rng.sample_bernoulli(config.flip_vertical),
            ],
            axis=-1,
        )
        self.mirrored = flips[:, 0] > 0
        # A product of two uniform samples is usually near 0, and occasionally large.
        log_zoom = rng.sample_symmetric(config.zoom, 1) * rng.sample_uniform(0, 1, 1)
        self.shift = (
            rng.sample_symmetric(config.shift, 2) * rng.sample_uniform(0, 1, 1) * self.extent
        )
        scale = tf.exp(log_zoom + rng.sample_symmetric(config.stretch, 2)) * (1 - 2 * flips)
        angle = rng.sample_symmetric(math.radians(config.rotation_degrees))
        shear = rng.sample_symmetric(config.stretch)
        rotation = [tf.cos(angle), shear - tf.sin(angle), tf.sin(angle), tf.cos(angle)]
        self.matrix = tf.reshape(tf.stack(rotation, axis=-1), [-1, 2, 2]) * scale[:, None, :]

        def sample_field(strength: float) -> tf.Tensor:
            """Return the coefficients `[batch, 2, knots, knots]` of a displacement field."""
            coefficients = rng.sample_symmetric(strength, 2, FIELD_KNOT_COUNT, FIELD_KNOT_COUNT)
            return coefficients * self.extent[:, None, None]

        self.elastic_field = sample_field(config.elastic) if config.elastic else None
        self.deformations = list(map(sample_field, config.deformations))

    def compute_source_coordinates(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the canvas x and y of every input pixel, each `[batch, height, width]`."""
        x = (compute_pixel_centres(self.size[1]) * self.size[1])[None, None, :]
        y = (compute_pixel_centres(self.size[0]) * self.size[0])[None, :, None]

        def compute_coordinate(axis: int) -> tf.Tensor:
            row = self.matrix[:, axis, :, None, None]
            affine = (row[:, 0] * x + self.shift[:, axis, None, None]) + row[:, 1] * y
            if self.elastic_field is None:
                return affine
            coefficients = tf.reduce_sum(row * self.elastic_field, axis=1)
            return affine + evaluate_smooth_field(coefficients, self.size)

        source_x, source_y = compute_coordinate(0), compute_coordinate(1)
        for deformation in self.deformations:
            dx, dy = self._compute_displacement(source_x, source_y, deformation)
            source_x, source_y = source_x + dx, source_y + dy
        return source_x, source_y

    def transform_points(self, points: tf.Tensor) -> tf.Tensor:
        """Map `points` `[batch, points, 2]` from the canvas to the input."""
        for deformation in reversed(self.deformations):
            points = self._invert_displacement(points, deformation)
        inverse = tf.linalg.inv(self.matrix)
        points = tf.matmul(points - self.shift[:, None], inverse, transpose_b=True)
        if self.elastic_field is None:
            return points
        return self._invert_displacement(points, self.elastic_field)

    def _compute_displacement(
        self, x: tf.Tensor, y: tf.Tensor, field: tf.Tensor
    ) -> list[tf.Tensor]:
        """Return the x and y components of `field` at positions of shape `[batch, ...]`."""
        x_basis, y_basis = (
            evaluate_gaussian_basis(tf.reshape(positions, [x.shape[0], -1]) / length)
            for positions, length in zip((x, y), self.extent, strict=True)
        )
        # A matrix-vector product is faster than `reduce_sum` over a short axis.
        ones = np.ones(FIELD_KNOT_COUNT, np.float32)
        return [
            tf.reshape(
                tf.linalg.matvec(tf.matmul(y_basis, field[:, axis]) * x_basis, ones), x.shape
            )
            for axis in (0, 1)
        ]

    def _invert_displacement(self, points: tf.Tensor, field: tf.Tensor) -> tf.Tensor:
        """Solve `u + field(u) = points` for u by fixed-point iteration."""
        estimate = points
        for _ in range(INVERSION_ITERATIONS):
            displacement = self._compute_displacement(estimate[..., 0], estimate[..., 1], field)
            estimate = points - tf.stack(displacement, axis=-1)
        return estimate
