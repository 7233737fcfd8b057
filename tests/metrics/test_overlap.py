import numpy as np
import pytest

from daft_jax.metrics.overlap import dice, foreground_iou, mean_iou


def test_overlap_metrics_match_known_values():
    predicted, labelled = np.array([[1, 1, 0, 0, 0]], bool), np.array([[0, 1, 1, 0, 0]], bool)
    scores = [metric(predicted, labelled)[0] for metric in (foreground_iou, mean_iou, dice)]
    assert scores == pytest.approx([1 / 3, (1 / 3 + 1 / 2) / 2, 1 / 2])


def test_overlap_metrics_empty_masks_score_one():
    empty, full = np.zeros((1, 4), bool), np.ones((1, 4), bool)
    assert [foreground_iou(empty, empty), dice(empty, empty), dice(empty, full)] == [1, 1, 0]


@pytest.mark.parametrize("seed", range(10))
def test_dice_is_consistent_with_iou(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, 5, 8, 8)) < rng.random()
    iou = foreground_iou(a, b)
    np.testing.assert_allclose(dice(b, a), 2 * iou / (1 + iou))
