"""Tests of scene tracking on synthetic frames. They check the logic, not the model's accuracy."""

from unittest import mock

import cv2
import numpy as np
import pytest

from daft_jax.inference.store import load_model
from daft_jax.localization.scenes import build_scene, find_single_fan_scene
from daft_jax.localization.view_search import ViewCandidate, ViewSearch
from daft_jax.localization.view_tracker import MAX_LOOKAHEAD_FRAMES
from daft_jax.metrics.distance import mean_sum_of_distances
from daft_jax.tracking.live import LiveTracker
from daft_jax.tracking.tracker import Tracker
from input_pipeline.datasets.synthetic import FAN_RADII, PROBE_POSITION
from input_pipeline.geometry.curves import compute_band_mask, fit_contour_to_landmarks
from input_pipeline.geometry.fan import Fan
from input_pipeline.geometry.view import View
from input_pipeline.recordings.recording import Frame
from tests.helpers import FIXTURE_DIRECTORY, make_tongue_frame

FRAMES, LANDMARKS = map(
    np.array, zip(*(make_tongue_frame(index / 60, index) for index in range(24)), strict=True)
)
# Changes of the screen layout, as affine transforms of the frame.
TRANSFORMS = {
    "identity": np.array([[1.0, 0, 0], [0, 1, 0]]),
    "mirrored": np.array([[-1.0, 0, 319], [0, 1, 0]]),
    "upside down": np.array([[1.0, 0, 0], [0, -1, 239]]),
    "rotated": np.array([[-1.0, 0, 319], [0, -1, 239]]),
    "scaled and shifted": np.array([[0.6, 0, 20], [0, 0.6, 80]]),
}


def warp_frames(frames, transform):
    return np.array([cv2.warpAffine(frame, TRANSFORMS[transform], (320, 240)) for frame in frames])


def assert_matches_landmarks(points, landmarks, transform="identity"):
    """Assert that the contour is near the transformed landmarks, and runs from root to tip."""
    expected = fit_contour_to_landmarks(landmarks[:11])
    expected = cv2.transform(expected[None], TRANSFORMS[transform])[0]
    assert mean_sum_of_distances(points, expected) < 5
    assert np.linalg.norm(points[0] - expected[0]) < np.linalg.norm(points[0] - expected[-1])


def make_square_fan(left, size):
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size + (left, 0)
    return Fan(View(left, 0, size, size), corners.astype(np.float32))


@pytest.mark.parametrize("transform", ["mirrored", "upside down", "rotated", "scaled and shifted"])
def test_trace_layout_change_is_tracked_from_first_frame(tracker, transform):
    prefix = np.concatenate([FRAMES, FRAMES[::-1]] * 2)  # longer than the lookahead window
    contours = tracker.trace(np.concatenate([prefix, warp_frames(FRAMES, transform)]))
    assert_matches_landmarks(contours.points[len(prefix) - 1], LANDMARKS[0])
    for points, landmarks in zip(contours.points[len(prefix) :], LANDMARKS, strict=True):
        assert_matches_landmarks(points, landmarks, transform)
    assert contours.probe_up.sum() == len(FRAMES) * (transform in {"upside down", "rotated"})


def test_live_tracker_rotated_frame_is_tracked_immediately():
    live_tracker = LiveTracker()
    for frame in FRAMES[:4]:
        live_tracker(frame)
    contours = live_tracker(warp_frames(FRAMES[4:5], "rotated")[0])
    assert_matches_landmarks(contours.points[0], LANDMARKS[4], "rotated")


def test_trace_trimmed_clip_gives_same_contours(tracker):
    np.testing.assert_allclose(
        tracker.trace(FRAMES[15:]).points, tracker.trace(FRAMES).points[15:], atol=0.01
    )


def test_stream_frame_filter_gives_same_contours(tracker):
    (contours,) = tracker.stream(FRAMES, {20}.__contains__)
    np.testing.assert_allclose(contours.points, tracker.trace(FRAMES).points[20:21], atol=0.01)


def test_build_scene_larger_fan_elsewhere_keeps_tongue_view():
    view = View(0, 0, 240, 240)
    candidate = ViewCandidate(view, uncertainty=0.2, presence=1, refined_view=view)
    view_search = mock.Mock(pixel_aspect=1, get_search_area=View.from_frame)
    fans, screen = [make_square_fan(300, 240), make_square_fan(0, 230)], np.zeros((240, 560))
    scene = build_scene(candidate, fans, view_search, [screen], is_video=True)
    assert scene.view.compute_iou(view) > 0.8


@pytest.mark.parametrize("mirrored", [False, True])
def test_find_single_fan_scene_matches_search_only_for_one_upright_fan(mirrored):
    def score_by_mirroring(scenes, views):
        candidates = [
            ViewCandidate(view, 2.0 * (view.mirrored != mirrored), 1, view) for view in views[0]
        ]
        return [sorted(candidates, key=lambda candidate: candidate.uncertainty)]

    view_search, frames = ViewSearch(mock.Mock()), list(FRAMES[:8])
    fans = view_search.find_fans(frames)
    two_fan_frames = [np.hstack([frame, frame]) for frame in frames]
    inverted_frames = [frame[::-1] for frame in frames]
    with mock.patch.object(ViewSearch, "score_views", side_effect=score_by_mirroring):
        scene = find_single_fan_scene(fans, view_search, frames)
        candidate = ViewCandidate(scene.view, 0, 1, scene.view)
        expected = build_scene(candidate, fans, view_search, frames, is_video=True)
        assert (scene.view, scene.view.mirrored) == (expected.view, mirrored)
        for images in (two_fan_frames, inverted_frames):
            assert not find_single_fan_scene(view_search.find_fans(images), view_search, images)


def test_view_tracker_fan_without_tongue_searches_once(tracker):
    speckle = np.random.default_rng(0).integers(40, 90, (240, 320), np.uint8)
    image = speckle * (FRAMES.max(axis=0) > 0)
    frames = [Frame("", frame_index, 0, image) for frame_index in range(3 * MAX_LOOKAHEAD_FRAMES)]
    with mock.patch.object(
        ViewSearch, "search_scenes", autospec=True, side_effect=ViewSearch.search_scenes
    ) as search_scenes:
        crops = tracker.create_view_tracker().iter_cropped_frames(frames)
        assert not any(crop.scene.is_reliable for crop in crops)
    assert search_scenes.call_count == 1


def test_detect_cut_change_after_duplicates_is_cut_only_in_static_scene(tracker):
    def detect_cuts(grey_levels):
        view_tracker = tracker.create_view_tracker()
        return [
            view_tracker.detect_cut(np.full((32, 32), level, np.uint8)) for level in grey_levels
        ]

    assert not any(detect_cuts(np.repeat([50, 54, 58], 3)))
    assert detect_cuts([50] * 10 + [54])[-1]


def test_trace_synthetic_fan_locates_probe(tracker):
    np.testing.assert_allclose(
        tracker.trace(FRAMES).probe[0], [*PROBE_POSITION, FAN_RADII[0]], atol=3
    )


def test_trace_points_in_shadow_or_outside_fan_are_not_seen(tracker):
    y, x = np.mgrid[:240, :320] - PROBE_POSITION[::-1, None, None]
    pixel_angles = np.arctan2(x, -y)
    is_visible = (pixel_angles > -0.55) & (np.abs(pixel_angles - 0.1) > 0.07)
    contours = tracker.trace(FRAMES[0] * is_visible)
    x, y = (contours.points[0] - PROBE_POSITION).T
    angles, seen = np.arctan2(x, -y), contours.seen[0]
    assert (angles < -0.58).sum() > 5
    assert not seen[(angles < -0.58) | (np.abs(angles - 0.1) < 0.03)].any()
    assert seen[(np.abs(angles + 0.2) < 0.15) | (np.abs(angles - 0.38) < 0.12)].all()
    assert not contours.landmark_seen[0, [0, 11]].any()


@pytest.mark.parametrize("transform", ["mirrored", "rotated"])
def test_trace_mask_model_on_flipped_frame_orders_points_root_to_tip(transform):
    tracker = Tracker(load_model(FIXTURE_DIRECTORY / "format-1/run"))
    assert tracker.model.config.model.family_spec.task == "masks"
    height, width = input_size = tracker.model.config.data.size
    curve = (fit_contour_to_landmarks(LANDMARKS[0, :11]) + 0.5) * (width / 320, height / 240) - 0.5
    logits = compute_band_mask(curve, input_size, 2)[None, ..., None] * np.float32(20) - 10
    tracker.predictor = mock.Mock(
        model=tracker.model, side_effect=lambda _: {"mask": logits.copy()}
    )
    points = tracker.trace(warp_frames(FRAMES[:1], transform)).points[0]
    root, tip = cv2.transform(LANDMARKS[None, 0, [0, 10]], TRANSFORMS[transform])[0]
    assert np.linalg.norm(points[0] - root) < np.linalg.norm(points[0] - tip) / 2
