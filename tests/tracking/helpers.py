"""A synthetic tongue frame and its true contour, shared by the tracking tests."""

import numpy as np

from daft_jax.metrics.distance import mean_sum_of_distances
from input_pipeline.geometry.curves import fit_contour_to_landmarks
from tests.helpers import make_tongue_frame

IMAGE, LANDMARKS = make_tongue_frame()
TRUE_CONTOUR = fit_contour_to_landmarks(LANDMARKS[:11])


def assert_matches_true_contour(points):
    """Assert that `points` lie near the true contour, and run from root to tip."""
    assert mean_sum_of_distances(points, TRUE_CONTOUR) < 5
    root, tip = TRUE_CONTOUR[[0, -1]]
    assert np.linalg.norm(points[0] - root) < np.linalg.norm(points[0] - tip)
