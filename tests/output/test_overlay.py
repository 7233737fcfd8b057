import av
import numpy as np
import pytest

from daft_jax.corpus.tracing import trace
from daft_jax.output.calibration_overlay import CALIBRATION_COLOUR, draw_calibration
from daft_jax.results.calibration_record import Calibration
from input_pipeline.geometry.view import View
from input_pipeline.recordings.recording import Scale
from tests.studies import make_recording


def test_overlay_with_time_offset_preserves_timestamps_and_audio(cli, results, tmp_path):
    assert cli("overlay", results.table, "-o", tmp_path / "o.mp4")[0] == 0
    with av.open(tmp_path / "o.mp4") as container:
        frames = list(container.decode())
    video_frames = [frame for frame in frames if isinstance(frame, av.VideoFrame)]
    np.testing.assert_allclose(
        [frame.time for frame in video_frames], 0.1 + np.arange(30) / 50, atol=2e-3
    )
    images = np.array([frame.to_ndarray(format="rgb24") for frame in video_frames], int)
    has_contour = (images[..., 1:].max(axis=-1) - images[..., 0]).max(axis=(1, 2)) > 100
    assert has_contour.tolist() == [index != 20 for index in range(30)]
    sample_count = sum(frame.samples for frame in frames if isinstance(frame, av.AudioFrame))
    assert sample_count == pytest.approx(44_100, abs=2048)


def test_overlay_with_recording_as_output_fails(cli, clip, tmp_path):
    trace(clip, tmp_path / "t.csv")
    assert "one of the inputs" in cli("overlay", tmp_path / "t.csv", "-o", clip)[2]


def test_draw_calibration_shows_origin_and_scale_only_in_calibrated_frames():
    result = make_recording("a", [55])[0]
    result.scale = Scale((0.25, 0.5))
    result.calibration = Calibration(origin_px=(160, 220), uncalibrated_ranges=((1, 2),))
    images = np.zeros((2, 480, 640, 3), np.uint8)
    for frame_index, image in enumerate(images):
        draw_calibration(image, View(0, 0, 320, 240), result, frame_index)
    is_drawn = (images == CALIBRATION_COLOUR).all(axis=-1)
    assert is_drawn[:, 440, 320].tolist() == [True, False]
    # The bars of 10 mm, at a zoom of 2
    assert is_drawn[0].sum(axis=1).max() == pytest.approx(80, abs=4)
    assert is_drawn[0, :400].sum(axis=0).max() == pytest.approx(40, abs=12)
