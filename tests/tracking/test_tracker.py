"""Tests of `Tracker` with the bundled model. They check the logic, not the model's accuracy."""

import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest

from daft_jax.config import load_config
from daft_jax.inference.store import BUNDLED_DIRECTORY
from daft_jax.tracking.tracker import Tracker
from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.datasets.splits import is_reserved_for_test
from input_pipeline.errors import InputError
from input_pipeline.recordings.arrays import ArrayRecording
from input_pipeline.recordings.calibrated import CalibratedRecording
from input_pipeline.recordings.recording import Scale
from tests.tracking.helpers import IMAGE, assert_matches_true_contour
from tools.accuracy import embed_in_screen, keep_image, mirror_image, replace_with_noise


def test_trace_directory_with_mixed_screens_and_orientations_finds_every_tongue(tracker, tmp_path):
    rng = np.random.default_rng(0)
    transforms = keep_image, mirror_image, *[embed_in_screen] * 6
    images, inverse_fns = zip(*(transform(IMAGE, rng) for transform in transforms), strict=True)
    for index, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    contours = tracker.trace(tmp_path)
    assert contours.tip_left.tolist() == [False, True] + [False] * 6
    for points, inverse_fn in zip(contours.points, inverse_fns, strict=True):
        assert_matches_true_contour(inverse_fn(points))


def test_trace_blank_and_noise_frames_are_declined(tracker):
    rng = np.random.default_rng(0)
    frames = [np.zeros_like(IMAGE), np.full_like(IMAGE, 255)]
    frames += [replace_with_noise(IMAGE, rng)[0] for _ in range(20)]
    assert not any(tracker.trace(frame).found[0] for frame in frames)
    contours = tracker.trace(np.stack([*frames, IMAGE, IMAGE]))
    assert contours.found.tolist() == [False] * 22 + [True] * 2
    assert not contours.confidence[:22].any()
    assert_matches_true_contour(contours.points[-1])


def test_trace_briefly_visible_tongue_is_found(tracker):
    frames = np.zeros((400, *IMAGE.shape), np.uint8)
    frames[130:150] = IMAGE
    assert np.flatnonzero(tracker.trace(frames).found).tolist() == list(range(130, 150))


@pytest.mark.parametrize("shape", [(1, 1), (2, 700), (700, 2), (17, 9)])
def test_trace_degenerate_frame_size_returns_one_empty_row(tracker, shape):
    assert tracker.trace(np.full(shape, 99, np.uint8)).found.tolist() == [False]


def test_trace_two_tongues_requires_roi(tracker):
    screen = np.hstack([IMAGE, IMAGE])
    with pytest.raises(InputError, match=r"two images.*`roi=\(\d"):
        tracker.trace(screen)
    contours = Tracker(roi=(320, 0, 320, 240)).trace(screen)
    assert_matches_true_contour(contours.points[0] - (320, 0))


def test_trace_roi_outside_frame_raises():
    with pytest.raises(InputError, match="outside the frame"):
        Tracker(roi=(900, 0, 50, 50)).trace(IMAGE)


def test_trace_explicit_tip_overrides_detection():
    assert Tracker(tip="left").trace(IMAGE).tip_left.all()


def test_trace_non_square_pixels_finds_tongue(tracker):
    recording = ArrayRecording(cv2.resize(IMAGE, (160, 240), interpolation=cv2.INTER_AREA))
    recording.pixel_aspect = 2
    points = tracker.trace(recording).points[0]
    assert_matches_true_contour((points + np.array([0.5, 0])) * (2, 1) - (0.5, 0))


def test_trace_list_of_frames_matches_array(tracker):
    frames = [IMAGE] * 2
    np.testing.assert_array_equal(
        tracker.trace(frames).points, tracker.trace(np.array(frames)).points
    )


def test_trace_list_of_unequal_frames_raises(tracker):
    with pytest.raises(InputError, match="same size"):
        tracker.trace([IMAGE, IMAGE[1:]])


def test_tracker_pickled_after_use_gives_same_contours(tracker):
    expected = tracker.trace(IMAGE).points
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tracker)).trace(IMAGE).points, expected)


def test_select_still_views_image_without_tongue_takes_neighbour_view(tracker):
    empty_fan = np.where(IMAGE > 0, 40, 0).astype(np.uint8)
    views = tracker.view_selector.select_still_views([IMAGE, empty_fan, IMAGE])
    assert views[0] == views[1] == views[2]


def test_bundled_models_total_size_is_within_5_mb():
    files = [path for path in BUNDLED_DIRECTORY.rglob("*") if path.is_file()]
    assert 0 < sum(path.stat().st_size for path in files) <= 5e6


def test_default_model_has_calibration_and_training_fingerprints(tracker):
    assert tracker.model.calibration.frame_count > 400
    assert len(tracker.model.get_split_entries("train_files")) > 400


def test_tracker_config_benchmark_recordings_are_reserved_for_test():
    data_config = load_config("daft-tracker").data
    names = [f"UTI_test_set_{index:03}" for index in range(1, 26)] + ["GP3002", "P10_100mlSpark"]
    frames = [LabelledFrame(Path("UTI_Test_Set_COMBINED_ALL/a.png"), name) for name in names]
    actual = [frame.recording for frame in frames if is_reserved_for_test(frame, data_config)]
    expected = [f"UTI_test_set_{index:03}" for index in (2, 4, 6, 8, 10, 14, 16, 20, 22, 24)]
    assert actual == [*expected, "GP3002", "P10_100mlSpark"]


def test_trace_real_nerve_images_are_declined(tracker, real_data):
    assert tracker.trace(real_data / "nerves/test/images").found.sum() <= 1


@pytest.mark.parametrize(
    ("name", "tip_left", "max_x"),
    [
        ("Philips.mp4", False, 1100),
        ("Ultrasonix-SonixTouch_C9_5_10.avi", True, 680),
        ("X6-1_xplane_MT_do_loll.mp4", False, 650),
    ],
)
def test_trace_real_scanner_video_finds_tongue_in_every_frame(
    tracker, real_data, name, tip_left, max_x
):
    contours = tracker.trace(real_data / f"scanners/test_{name}")
    assert contours.found.all()
    assert (contours.tip_left == tip_left).all()
    assert contours.points[..., 0].max() < max_x


def test_trace_with_user_scale_returns_only_embedded_scale(tracker):
    recording = ArrayRecording(np.stack([IMAGE] * 2))
    recording.scale = Scale((0.5, 0.5))
    assert tracker.trace(CalibratedRecording(recording)).scale == recording.scale
    assert tracker.trace(CalibratedRecording(recording, mm_per_px=0.4)).scale is None
