from dataclasses import replace

import chex
import numpy as np
import pytest

from daft_jax.tracking.contours import Contours
from daft_jax.tracking.temporal_repair import repair_contours, repair_stream


def make_flat_contours(heights, confidence=0.8):
    """Return one horizontal contour per height, in a 100-pixel view. NaN gives a declined frame."""
    heights, frame_count = np.array(heights, np.float32), len(heights)
    points = np.stack(np.broadcast_arrays(np.arange(100, dtype=np.float32), heights[:, None]), -1)
    points[np.isnan(heights)] = np.nan
    is_valid = ~np.isnan(points[..., 0])
    return replace(
        Contours.create_blank(frame_count),
        points=points,
        confidence=(is_valid * np.reshape(confidence, (-1, 1))).astype(np.float32),
        seen=is_valid,
        view=np.tile([0, 0, 100, 100], (frame_count, 1)),
    )


def test_repair_contours_low_confidence_jump_is_removed_and_not_seen():
    contours = repair_contours(
        make_flat_contours([0, 0, 0, 10, 10, 0, 0], [0.8, 0.8, 0.8, 0.6, 0.6, 0.8, 0.8])
    )
    assert not contours.points[..., 1].any()
    assert contours.seen.any(axis=1).tolist() == [True] * 3 + [False] * 2 + [True] * 2
    assert contours.frame_confidence[3] < 0.6


@pytest.mark.parametrize(
    "heights",
    [[0, 0, 0, 10, 10, 10, 10, 10], [0, 0, 5, 10, 15, 20, 20, 20], [6, 0, 6, 0, 6, 0, 6, 0]],
    ids=["step", "ramp", "trill"],
)
def test_repair_contours_gesture_is_unchanged(heights):
    contours = make_flat_contours(heights, [0.8, 0.8, 0.8, 0.6, 0.8, 0.8, 0.8, 0.8])
    chex.assert_trees_all_equal(repair_contours(contours).points, contours.points)


def test_repair_contours_low_confidence_flicker_is_attenuated():
    contours = repair_contours(make_flat_contours([5, 4, 9, 1, 5, 0, 9, 5, 4, 0, 9, 5], 0.4))
    assert np.abs(np.diff(contours.points[3:-3, 0, 1])).mean() < 4


def test_repair_contours_confident_tap_is_unchanged():
    contours = make_flat_contours([0, 0, 0, 8, 0, 0], [0.7, 0.7, 0.7, 0.8, 0.7, 0.7])
    chex.assert_trees_all_equal(repair_contours(contours).points, contours.points)


def test_repair_contours_short_and_long_gaps_interpolates_only_short():
    contours = repair_contours(make_flat_contours([0, np.nan, np.nan, 3, *[np.nan] * 4, 3]))
    np.testing.assert_allclose(contours.points[:, 0, 1], [0, 1, 2, 3, *[np.nan] * 4, 3], atol=1e-5)
    assert not contours.seen[1:3].any()


def test_repair_contours_gap_with_view_change_is_not_interpolated():
    contours = make_flat_contours([0, np.nan, 0])
    contours.tip_left[2] = True
    assert not repair_contours(contours).found[1]


@pytest.mark.parametrize("chunk_size", [1, 3, 7])
def test_repair_stream_any_chunk_size_matches_repair_contours(chunk_size):
    rng = np.random.default_rng(0)
    heights = rng.choice([0, 0, 0, 0, 1, 9, np.nan], 60)
    contours = make_flat_contours(heights, rng.uniform(0.4, 0.9, 60))
    chunks = (contours[start : start + chunk_size] for start in range(0, 60, chunk_size))
    actual = Contours.concatenate(repair_stream(chunks))
    np.testing.assert_array_equal(actual.points, repair_contours(contours).points)
