"""Tongue shape measures for contours `[frames, points, 2]`, in square pixels or millimetres."""

import numpy as np
from scipy.signal import butter, sosfiltfilt

from input_pipeline.geometry.curves import resample_curves

FILTER_ORDER, FILTER_CUTOFF = 5, 0.25
# A segment counts as straight if its curvature radius exceeds this fraction of the contour length.
MAX_RELATIVE_RADIUS = 0.3


def find_highest_point(contours: np.ndarray) -> np.ndarray:
    """Return each contour's point with the smallest y, ignoring NaN, as `[frames, 2]`."""
    return contours[np.arange(len(contours)), np.nan_to_num(contours[..., 1], nan=np.inf).argmin(1)]


def compute_turning_angles(contours: np.ndarray) -> np.ndarray:
    """Return the low-pass filtered, signed turning angles of 99 equal segments, in radians."""
    steps = np.diff(resample_curves(contours), axis=-2)
    headings = np.unwrap(np.arctan2(steps[..., 1], steps[..., 0]))
    return sosfiltfilt(
        butter(FILTER_ORDER, FILTER_CUTOFF, output="sos"),
        np.gradient(headings, axis=-1),
        padtype="even",
    )


def modified_curvature_index(contours: np.ndarray) -> np.ndarray:
    """Compute MCI = ∫ |κ| ds, in radians. Dawson, Tiede and Whalen 2016."""
    return np.abs(compute_turning_angles(contours)).sum(axis=-1)


def count_inflections(contours: np.ndarray) -> np.ndarray:
    """Count the sign changes of the trimmed curvature. NINFL (Preston et al. 2019) is one more."""
    angles = compute_turning_angles(contours)
    signs = np.sign(angles) * (np.abs(angles) * angles.shape[-1] > 1 / MAX_RELATIVE_RADIUS)
    last_nonzero_index = np.maximum.accumulate(
        np.abs(signs).astype(int) * np.arange(signs.shape[-1]), axis=-1
    )
    filled_signs = np.take_along_axis(signs, last_nonzero_index, axis=-1)
    return (filled_signs[..., 1:] * filled_signs[..., :-1] < 0).sum(axis=-1)
