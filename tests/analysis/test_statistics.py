import numpy as np
import pytest
from scipy import stats

from daft_jax.analysis.statistics import estimate_difference, estimate_mean_contour
from tests.studies import make_arc


def test_estimate_mean_contour_margin_matches_scipy_student_interval():
    radii = np.array([50.0, 52, 57])
    actual = np.linalg.norm(estimate_mean_contour(make_arc(radii)).margin[50])
    expected = np.ptp(stats.ttest_1samp(radii, 0).confidence_interval()) / 2
    assert actual == pytest.approx(expected, rel=1e-4)


def test_estimate_difference_matches_scipy_welch_interval():
    lhs, rhs = np.array([50.0, 52, 57]), np.array([40.0, 41, 43, 44])
    lower, upper = stats.ttest_ind(lhs, rhs, equal_var=False).confidence_interval()
    expected = (lower + upper) / 2, (upper - lower) / 2
    assert estimate_difference(lhs, rhs) == pytest.approx(expected)
