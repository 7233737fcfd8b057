"""Tests that random access returns the same pixels as sequential decoding."""

from fractions import Fraction

import av
import numpy as np
import pytest

from daft_jax.review import frames
from daft_jax.tracking.settings import TraceSettings

FRAME_COUNT = 90


def write_noise_video(path, codec, options):
    """Write scrolling noise, with irregular timestamps if the container supports them."""
    background = np.random.default_rng(0).integers(0, 200, (48, 64), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, {"g": "12", **options}, width=64, height=48)
        for frame_index in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(np.roll(background, frame_index, axis=1), "gray")
            frame.pts, frame.time_base = frame_index + frame_index // 7, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def assert_random_access_matches_sequential(path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_CACHE_BYTES", 0)
    settings = TraceSettings(time_offset=0.1)
    rows = [
        (frame.frame_index, frame.time_s, frame.pixels.copy())
        for frame in settings.open_recording(path).iter_frames()
    ]
    frame_indices, times, expected_pixels = map(np.array, zip(*rows, strict=True))
    reader = frames.FrameReader(settings.open_recording(path), frame_indices, times)
    random_rows = np.random.default_rng(0).choice(len(rows), 15)
    for row_index in [len(rows) - 1, 0, *random_rows, 13, 12, 11]:
        np.testing.assert_array_equal(reader.read_pixels(row_index), expected_pixels[row_index])


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"bf": "3", "x264-params": "open-gop=1"}),
        ("a.mkv", "libx264", {"bf": "3"}),
        ("a.avi", "mpeg4", {}),
        ("b.avi", "mpeg4", {"bf": "2"}),
        ("a.wmv", "wmv2", {}),
        ("a.ts", "mpeg2video", {"bf": "2"}),
    ],
)
def test_read_pixels_of_video_matches_sequential_read(name, codec, options, tmp_path, monkeypatch):
    path = write_noise_video(tmp_path / name, codec, options)
    assert_random_access_matches_sequential(path, monkeypatch)


@pytest.mark.parametrize("name", ["aaa/File156.ult", "syllables/a1.mp4", "failing/edit-list.mp4"])
def test_read_pixels_of_real_recording_matches_sequential_read(name, real_data, monkeypatch):
    assert_random_access_matches_sequential(real_data / name, monkeypatch)
