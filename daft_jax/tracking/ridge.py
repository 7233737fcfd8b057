"""Refine a tracker's landmarks into a contour on the ridge of its mask, in input pixels."""

from collections.abc import Sequence

import numpy as np

from input_pipeline.geometry.curves import (
    CONTOUR_POINTS,
    compute_arc_length,
    compute_unit_normals,
    interpolate_points,
    resample_curves,
    sample_natural_spline,
)

POINT_STRIDE = 3  # the ridge is located at every third contour point
NORMAL_OFFSETS_PX = np.linspace(-4.5, 4.5, 7, dtype=np.float32)  # samples along each normal
STIFFNESS = 0.1  # the mask mass at which a point moves halfway to the ridge
SMOOTHING_SIGMA = 3.0  # in contour points
SPACING_WEIGHT = 0.75  # weight of a landmark's mean arc fraction against its predicted one


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def sample_bilinear(images: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample `images` `[batch, height, width]` at `x` and `y`, both `[batch, rows, columns]`.

    Coordinates outside an image are clamped to its edge.
    """
    batch_size, height, width = images.shape
    x, y = np.nan_to_num(x).clip(0, width - 1), np.nan_to_num(y).clip(0, height - 1)
    left, top = np.minimum(np.floor(x), width - 2), np.minimum(np.floor(y), height - 2)
    flat_rows = np.arange(batch_size)[:, None, None] * height + top.astype(int)
    corner_indices = np.add.outer([0, 1, width, width + 1], flat_rows * width + left.astype(int))
    corners = images.ravel()[corner_indices].astype(np.float32)
    top_left, top_right, bottom_left, bottom_right = corners
    upper = top_left + (top_right - top_left) * (x - left)
    lower = bottom_left + (bottom_right - bottom_left) * (x - left)
    return upper + (lower - upper) * (y - top)


def compute_arc_fractions(surface: np.ndarray) -> np.ndarray:
    """Return each landmark's fraction of the arc length, from 0 at the root to 1 at the tip."""
    arc_length = compute_arc_length(surface)
    return arc_length / arc_length[..., -1:]


def snap_to_ridge(
    surface: np.ndarray, mask_logits: np.ndarray, spacing: Sequence[float] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a spline to the landmarks, and move it along its normals to the ridge of the mask.

    The landmarks determine the order and the ends of the contour, and the mask locates the surface
    more precisely. Where the mask is weak, as in a shadow, the spline does not move.

    Args:
        surface: The surface landmarks, `[batch, 11, 2]`.
        mask_logits: The mask, `[batch, height, width]`.
        spacing: The landmarks' mean arc fractions, if known. An image barely constrains a
            landmark's position along the surface, so the landmarks are shifted towards these.

    Returns:
        The contours `[batch, 100, 2]`, and the landmarks on them `[batch, 11, 2]`.
    """
    curves = sample_natural_spline(surface, CONTOUR_POINTS).astype(np.float32)
    normals = compute_unit_normals(curves)
    x, y = (
        curves[:, ::POINT_STRIDE, axis, None]
        + normals[:, ::POINT_STRIDE, axis, None] * NORMAL_OFFSETS_PX
        for axis in (0, 1)
    )
    profiles = sigmoid(sample_bilinear(mask_logits, x, y))
    point_indices = np.arange(CONTOUR_POINTS, dtype=np.float32)
    lags = (point_indices[::POINT_STRIDE, None] - point_indices) / SMOOTHING_SIGMA
    kernel = np.exp(-0.5 * np.square(lags).clip(max=50))
    kernel /= kernel.sum(axis=0)
    moment, mass = (profiles * NORMAL_OFFSETS_PX).sum(axis=-1), profiles.sum(axis=-1)
    curves += normals * ((moment @ kernel) / (mass @ kernel + STIFFNESS))[..., None]
    arc_fractions = compute_arc_fractions(surface)
    if spacing:
        arc_fractions += SPACING_WEIGHT * (np.array(spacing) - arc_fractions)
    curve_offsets = CONTOUR_POINTS * np.arange(len(curves))[:, None]
    landmark_indices = curve_offsets + arc_fractions * (CONTOUR_POINTS - 1)
    return resample_curves(curves), interpolate_points(curves, landmark_indices)
