"""Means and confidence intervals over tokens (axis 0). Missing values are NaN."""

from typing import NamedTuple

import numpy as np

from daft_jax.analysis.geometry import compute_mean_curve, compute_valid_mean
from input_pipeline.geometry.curves import compute_unit_normals

CONFIDENCE_LEVEL = 0.95
MIN_TOKEN_COUNT = 3  # with two tokens, the margin is 13 standard errors and dominates a plot


class MeanEstimate(NamedTuple):
    mean: np.ndarray
    margin: np.ndarray  # half the confidence interval; NaN below `MIN_TOKEN_COUNT` tokens


def compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, the variance of the mean, and the degrees of freedom of that variance."""
    mean, counts = compute_valid_mean(values), (~np.isnan(values)).sum(axis=0)
    dof = np.where(counts >= MIN_TOKEN_COUNT, counts - 1, np.nan)
    return mean, np.nansum((values - mean) ** 2, axis=0) / dof / (dof + 1), dof


def compute_margin(variance: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """Return the half-width of Student's interval with `dof` degrees of freedom."""
    from scipy.special import stdtrit  # SciPy is slow to import

    return stdtrit(dof, (1 + CONFIDENCE_LEVEL) / 2) * np.sqrt(variance)


def estimate_mean(values: np.ndarray) -> MeanEstimate:
    """Return the mean and Student's interval, wherever at least half of the tokens have a value."""
    mean, variance, dof = compute_moments(values)
    return MeanEstimate(mean, compute_margin(variance, dof) + 0 * mean)  # propagates NaN


def estimate_difference(lhs: np.ndarray, rhs: np.ndarray) -> MeanEstimate:
    """Return the mean of `lhs` minus the mean of `rhs`, with Welch's interval."""
    means, variances, dofs = np.swapaxes([compute_moments(lhs), compute_moments(rhs)], 0, 1)
    variance, mean = variances.sum(axis=0), means[0] - means[1]
    dof = (variance**2 + 1e-30) / ((variances**2 + 1e-30) / dofs).sum(axis=0)
    return MeanEstimate(mean, compute_margin(variance, dof) + 0 * mean)  # propagates NaN


def estimate_mean_contour(contours: np.ndarray) -> MeanEstimate:
    """Return the `[points, 2]` mean contour, with each margin as a vector along its normal."""
    mean = compute_mean_curve(contours)
    normals = compute_unit_normals(mean)
    normal_offsets = ((contours - mean) * normals).sum(axis=-1)
    return MeanEstimate(mean, normals * estimate_mean(normal_offsets).margin[:, None])
