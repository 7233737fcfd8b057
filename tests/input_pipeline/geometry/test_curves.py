import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from input_pipeline.geometry.curves import (
    compute_arc_length,
    compute_band_mask,
    fit_contour_to_landmarks,
    resample_curves,
    sample_natural_spline,
)


@pytest.mark.parametrize("seed", range(10))
def test_sample_natural_spline_random_knots_matches_scipy(seed):
    batch = np.random.default_rng(seed).uniform(1, 20, (3, 2 + seed, 2)).cumsum(axis=1)
    for knots, actual in zip(batch, sample_natural_spline(batch, 50), strict=True):
        arc_length = compute_arc_length(knots)
        spline = CubicSpline(arc_length, knots, bc_type="natural")
        np.testing.assert_allclose(actual, spline(np.linspace(0, arc_length[-1], 50)), atol=1e-6)


def test_resample_curves_repeated_points_gives_equidistant_points_between_endpoints():
    curves = resample_curves(np.array([[[0, 0], [1, 0], [1, 0], [9, 0]], [[5, 5]] * 4]), 10)
    np.testing.assert_allclose(curves[0, :, 0], np.arange(10), atol=1e-4)
    np.testing.assert_allclose(curves[1], 5)


def test_fit_contour_to_landmarks_nan_landmarks_are_skipped():
    landmarks = np.array([[np.nan, np.nan], [0, 0], [np.nan, np.nan], [99, 0]])
    np.testing.assert_allclose(fit_contour_to_landmarks(landmarks)[:, 0], np.arange(100), atol=1e-4)


def test_compute_band_mask_curve_beyond_image_has_requested_width():
    mask = compute_band_mask(np.array([[-20, 5.0], [40, 5.0]]), (12, 20), 3.25)
    assert mask.sum(axis=1).tolist() == [0] * 4 + [20] * 3 + [0] * 5
