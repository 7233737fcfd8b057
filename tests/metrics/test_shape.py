import numpy as np
import pytest

from daft_jax.metrics import shape

CURVE_PARAMETER = np.linspace(0, 1, 400)


def make_arc(angle, radius=50):
    angles = (CURVE_PARAMETER - 0.5) * angle
    return radius * np.column_stack([np.sin(angles), -np.cos(angles)])


def make_wave(half_periods):
    return np.column_stack(
        [CURVE_PARAMETER, 0.2 / half_periods * np.sin(np.pi * half_periods * CURVE_PARAMETER)]
    )


@pytest.mark.parametrize("angle", [0.001, 1, np.pi, 5])
def test_shape_measures_of_arc_give_its_angle_and_no_inflections(angle):
    arcs = np.stack([make_arc(angle), make_arc(angle, 7)[::-1]])
    np.testing.assert_allclose(shape.modified_curvature_index(arcs), angle, rtol=0.01)
    assert shape.count_inflections(arcs).tolist() == [0, 0]


@pytest.mark.parametrize("half_periods", [2, 3, 4])
def test_shape_measures_of_sine_wave_match_analytic_values(half_periods):
    curve = make_wave(half_periods)[None]
    assert shape.count_inflections(curve) == half_periods - 1
    total_angle = 2 * half_periods * np.arctan(0.2 * np.pi)
    assert shape.modified_curvature_index(curve) == pytest.approx(total_angle, rel=0.02)


def test_count_inflections_ignores_low_curvature():
    assert shape.count_inflections((make_wave(2) * (1, 0.1))[None]) == 0


def test_find_highest_point_returns_minimum_y():
    np.testing.assert_allclose(shape.find_highest_point(make_arc(2)[None]), [[0, -50]], atol=0.2)
