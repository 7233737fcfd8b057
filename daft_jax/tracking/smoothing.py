"""Temporal smoothing without lag, by local quadratic regression.

Each point is replaced by the value, at its timestamp, of a parabola fitted to the frames before
and after it. Frames are weighted by their confidence and by a Gaussian of the time difference.
A parabola preserves the peak of a fast gesture, which a moving average would flatten.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from daft_jax.tracking.contours import Contours

TRUNCATE_SIGMAS = 3  # the radius of the Gaussian window, in standard deviations
DAMPING = 1e-3  # ridge penalty that keeps the fit well defined when a frame has few neighbours


def smooth_points(
    points: np.ndarray, confidence: np.ndarray, times_s: np.ndarray, sigma_s: float
) -> np.ndarray:
    """Smooth `points` `[frames, points, 2]`, weighted by `confidence` `[frames, points]`.

    NaN points stay NaN.
    """
    lags = (times_s - times_s[:, None]) / sigma_s
    kernel = np.where(np.abs(lags) <= TRUNCATE_SIGMAS, np.exp(-0.5 * lags**2), 0)
    moment_kernels = [kernel * lags**power for power in range(5)]
    is_missing = np.isnan(points[..., 0])
    weights = np.where(is_missing, 0, np.square(confidence, dtype=float) + 1e-6)
    # Solve the 3×3 normal equations for the intercept by Cramer's rule. sN is the Nth moment.
    s0, s1, s2, s3, s4 = (moment_kernel @ weights for moment_kernel in moment_kernels)
    damped_s2, damped_s4 = s2 + DAMPING * s0, s4 + DAMPING * s0
    cofactors = [
        damped_s2 * damped_s4 - s3 * s3,
        s2 * s3 - s1 * damped_s4,
        s1 * s3 - damped_s2 * s2,
    ]
    determinant = np.where(
        is_missing, np.nan, s0 * cofactors[0] + s1 * cofactors[1] + s2 * cofactors[2]
    )
    weighted_points = np.nan_to_num(points) * weights[..., None]
    intercepts = sum(
        (cofactor / determinant)[..., None] * np.tensordot(moment_kernel, weighted_points, 1)
        for cofactor, moment_kernel in zip(cofactors, moment_kernels, strict=False)
    )
    return np.asarray(intercepts, points.dtype)


def smooth_stream(chunks: Iterable[Contours], sigma_ms: float) -> Iterator[Contours]:
    """Yield smoothed frames, each as soon as the rest of its window has arrived."""
    sigma_s = sigma_ms / 1000
    radius_s = TRUNCATE_SIGMAS * sigma_s
    buffer, start = None, 0  # rows before `start` were already yielded, and remain as context
    for chunk in chunks:
        buffer = chunk if buffer is None else Contours.concatenate([buffer, chunk])
        stop = int(np.searchsorted(buffer.time_s, buffer.time_s[-1] - radius_s))
        if stop > start:
            yield smooth_contours(buffer, sigma_s)[start:stop]
            context_start = int(np.searchsorted(buffer.time_s, buffer.time_s[stop] - radius_s))
            buffer, start = buffer[context_start:], stop - context_start
    if buffer is not None:
        yield smooth_contours(buffer, sigma_s)[start:]


def smooth_contours(contours: Contours, sigma_s: float) -> Contours:
    times_s = contours.time_s
    return replace(
        contours,
        points=smooth_points(contours.points, contours.confidence, times_s, sigma_s),
        landmarks=smooth_points(contours.landmarks, contours.landmark_confidence, times_s, sigma_s),
    )
