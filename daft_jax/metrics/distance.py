"""Distances between contours, and between the surfaces of masks."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_erosion
from scipy.spatial import KDTree

from daft_jax.metrics.validation import check_class_indices, check_same_shape
from input_pipeline.geometry.curves import resample_curves


def mean_sum_of_distances(a: np.ndarray, b: np.ndarray) -> float:
    """Compute the mean sum of distances (MSD) between two curves.

    This is the mean distance from each point of either curve to the nearest point of the other,
    after both are resampled to 100 evenly spaced points. Li, Kambhamettu and Stone 2005.

    Args:
        a: The ordered points of one curve, `[n, 2]`.
        b: The ordered points of the other curve, `[m, 2]`, in the same unit.

    Returns:
        The distance, in the unit of the points.

    Raises:
        ValueError: If a curve is not `[points, 2]`.

    Examples:
        >>> import daft_jax, numpy as np
        >>> line = np.array([[0.0, 0], [10, 0]])
        >>> daft_jax.mean_sum_of_distances(line, line + (0, 2))
        2.0
    """
    if any(curve.ndim != 2 or curve.shape[1] != 2 for curve in (a, b)):
        raise ValueError(f"expected two curves [points, 2], not {a.shape} and {b.shape}")
    distances = np.linalg.norm(resample_curves(a)[:, None] - resample_curves(b), axis=-1)
    return float((distances.min(axis=0).mean() + distances.min(axis=1).mean()) / 2)


def average_surface_distance(a: np.ndarray, b: np.ndarray, spacing: Sequence[float]) -> float:
    """Compute the average symmetric surface distance (ASSD) between two masks.

    This is the mean, over the border pixels of both masks, of the distance to the other's border.

    Args:
        a: A boolean mask of any rank, without a batch axis.
        b: A boolean mask of the same shape.
        spacing: The pixel size along each axis, which determines the unit of the result.

    Returns:
        The distance. It is 0 if both masks are empty, and the image's diagonal if only one is.

    Raises:
        ValueError: If the shapes differ, a mask has fractional values, or `spacing` does not have
            one size per axis.

    Examples:
        >>> import daft_jax, numpy as np
        >>> a, b = np.array([[[1, 0, 0]], [[0, 0, 1]]], bool)
        >>> daft_jax.average_surface_distance(a, b, spacing=(1, 0.5))
        1.0
    """
    check_same_shape(a=a, b=b)
    check_class_indices(a=a, b=b)
    if np.shape(spacing) not in {(), (a.ndim,)}:
        raise ValueError(f"`spacing` is {spacing}, expected a size for each of {a.ndim} axes")
    a, b = np.asarray(a, bool), np.asarray(b, bool)
    if not (a.any() and b.any()):
        return float(np.linalg.norm(np.multiply(a.shape, spacing)) * (a.any() or b.any()))
    border_a, border_b = (np.argwhere(mask & ~binary_erosion(mask)) * spacing for mask in (a, b))
    distances = np.r_[KDTree(border_a).query(border_b)[0], KDTree(border_b).query(border_a)[0]]
    return float(distances.mean())
