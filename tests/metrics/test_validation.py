import functools

import numpy as np
import pytest

import daft_jax

MASKS = np.zeros((2, 8, 8), bool)
MASKS[:, 2:6, 2:6] = True
SPACING = {"spacing": (1, 1, 1)}
SURFACE_METRICS = [
    functools.partial(daft_jax.average_surface_distance, **SPACING),
    functools.partial(daft_jax.score_classes, **SPACING),
]


@pytest.mark.parametrize(
    "metric",
    [
        daft_jax.dice,
        daft_jax.foreground_iou,
        daft_jax.mean_iou,
        daft_jax.complex_wavelet_ssim,
        *SURFACE_METRICS,
    ],
)
def test_metric_with_broadcastable_shapes_raises(metric):
    with pytest.raises(ValueError, match="same shape"):
        metric(MASKS, MASKS[:1])


@pytest.mark.parametrize("metric", SURFACE_METRICS)
def test_surface_metric_with_probabilities_raises(metric):
    with pytest.raises(ValueError, match="threshold"):
        metric(0.9 * MASKS, MASKS)


def test_average_surface_distance_of_integer_masks_matches_boolean_masks():
    masks = MASKS[0], np.roll(MASKS[0], 1, axis=0)
    actual = daft_jax.average_surface_distance(*(2 * mask for mask in masks), (1, 1))
    assert actual == daft_jax.average_surface_distance(*masks, (1, 1)) == 0.5


def test_mean_sum_of_distances_with_batch_of_curves_raises():
    with pytest.raises(ValueError, match=r"\[points, 2\]"):
        daft_jax.mean_sum_of_distances(*np.zeros((2, 100, 5, 2)))
