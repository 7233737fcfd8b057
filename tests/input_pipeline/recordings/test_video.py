import subprocess
import sys

import cv2
import numpy as np
import pytest

from input_pipeline.errors import InputError
from input_pipeline.recordings.audio import AUDIO_SAMPLE_RATE, iter_audio_frames
from input_pipeline.recordings.images import read_image
from input_pipeline.recordings.inputs import open_recording
from tests.input_pipeline.helpers import VIDEO_GREY_LEVELS, read_all_pixels, write_video


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv", "a.mov", "a.ts", "ä b:c.MP4"])
def test_iter_frames_b_frames_are_in_display_order_with_correct_times(tmp_path, name):
    options = {"bf": "3", "b_strategy": "0", "sc_threshold": "0", "crf": "5"}
    recording = open_recording(write_video(tmp_path / name, options=options))
    frames = list(recording.iter_frames())
    np.testing.assert_allclose([frame.time_s for frame in frames], np.arange(20) / 50, atol=1e-6)
    np.testing.assert_allclose([frame.pixels.mean() for frame in frames], VIDEO_GREY_LEVELS, atol=2)
    assert recording.read_preview_frames(8)[0].shape == (48, 64)


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv"])
def test_read_times_variable_frame_rate_keeps_timestamps(tmp_path, name):
    ticks = np.array([0, 1, 2, 7, 8, 20, 21])
    path = write_video(tmp_path / name, ticks.tolist(), options={"bf": "0"})
    np.testing.assert_allclose(open_recording(path).read_times(), ticks / 50, atol=1e-6)


def test_read_times_with_audio_counts_from_first_audio_sample(tmp_path):
    path = write_video(tmp_path / "a.mkv", range(15, 20), audio_start_s=0.1)
    times_s = open_recording(path).read_times()
    np.testing.assert_allclose(times_s, 0.2 + np.arange(5) / 50, atol=1e-6)


def test_iter_frames_delayed_audio_counts_from_first_decoded_sample(real_data):
    path = real_data / "failing/late-sound.wmv"
    amplitude = np.abs(np.concatenate([frame.to_ndarray()[0] for frame in iter_audio_frames(path)]))
    onset_s = np.argmax(amplitude > amplitude.max() / 2) / AUDIO_SAMPLE_RATE
    flash_frame = max(open_recording(path).iter_frames(), key=lambda frame: frame.pixels.mean())
    assert flash_frame.time_s == pytest.approx(onset_s, abs=0.002)


@pytest.mark.parametrize(
    ("name", "frame_count", "start_s", "step_s"),
    [
        ("tongue/videos/Ultrax_TD_002.avi", 1554, 0, 0.008231),
        ("scanners/test_Ultrasonix-SonixTouch_C9_5_10.avi", 41, 0, 1 / 59.940179),
        ("scanners/test_PhilipsEpiq7_X6_1.mp4", 140, 0.187, None),
    ],
)
def test_read_times_real_video_has_expected_timestamps(
    real_data, name, frame_count, start_s, step_s
):
    times_s = open_recording(real_data / name).read_times()
    assert (len(times_s), times_s[0]) == (frame_count, pytest.approx(start_s))
    assert np.diff(times_s) == pytest.approx(step_s) if step_s else (np.diff(times_s) > 0.01).all()


@pytest.mark.parametrize("frame_count", [3, 30, 100])
def test_frame_sampling_lossless_video_matches_array(tmp_path, frame_count):
    def configure_stream(stream):
        stream.codec_context.pix_fmt = "gray"

    frames = np.random.default_rng(0).integers(0, 256, (frame_count, 16, 16), np.uint8)
    path = write_video(
        tmp_path / "a.mkv",
        range(frame_count),
        list(frames),
        "ffv1",
        configure_stream=configure_stream,
    )
    video, array = open_recording(path), open_recording(frames)
    np.testing.assert_array_equal(video.read_preview_frames(8), array.read_preview_frames(8))
    np.testing.assert_array_equal(read_all_pixels(video), frames)
    np.testing.assert_array_equal(video.sample_frames(8), array.sample_frames(8))


@pytest.mark.parametrize(
    "content", [b"", b"not a video", bytes(range(256)) * 9], ids=["empty", "text", "binary"]
)
def test_open_recording_invalid_video_raises_with_its_name(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.mp4"):
        open_recording(tmp_path / "a.mp4")


def test_iter_frames_unfinished_iterator_exits_cleanly(clip):
    code = "from daft_jax.tracking.tracker import Tracker; import sys\n"
    code += "frames = Tracker().open_recording(sys.argv[1]).iter_frames(); next(frames)"
    process = subprocess.run([sys.executable, "-c", code, clip], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


def test_trace_unrelated_initial_frames_do_not_change_contours(real_data, tracker):
    recording = open_recording(real_data / "tongue/videos/Ultrax_TD_001.avi")
    frames = np.array([frame.pixels for frame in recording.iter_frames(lambda index: index < 300)])
    nerve_image = read_image(sorted(real_data.glob("nerves/*/images/*"))[150])
    unrelated_frame = cv2.resize(nerve_image, (320, 240)) * (frames.max(axis=0) > 8)
    expected = tracker.trace(frames).points
    actual = tracker.trace(np.r_[[unrelated_frame] * 64, frames]).points[-300:]
    assert np.linalg.norm(actual - expected, axis=-1).mean() < 3
