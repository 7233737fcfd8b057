import numpy as np
import pytest

from daft_jax.metrics.distance import mean_sum_of_distances


@pytest.mark.parametrize("seed", range(10))
def test_msd_is_symmetric_ignores_direction_and_scales_linearly(seed):
    p, q = np.random.default_rng(seed).normal(size=(2, 12, 2)).cumsum(axis=1)
    assert mean_sum_of_distances(p, p[::-1]) == pytest.approx(0, abs=1e-4)
    expected = 3 * mean_sum_of_distances(p, q)
    assert mean_sum_of_distances(3 * q + 1, 3 * p + 1) == pytest.approx(expected, 1e-4)


def test_msd_of_concentric_arcs_equals_radius_difference():
    angles = np.linspace(-1, 1, 400)
    unit_arc = np.column_stack([np.sin(angles), -np.cos(angles)])
    assert mean_sum_of_distances(50 * unit_arc, 53 * unit_arc) == pytest.approx(3, abs=0.01)
