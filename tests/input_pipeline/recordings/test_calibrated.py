import numpy as np
import pytest

from input_pipeline.errors import InputError
from input_pipeline.recordings.calibrated import CalibratedRecording, check_settings_apply
from input_pipeline.recordings.inputs import open_recording


@pytest.mark.parametrize(
    ("name", "setting"),
    [("a.mp4", "frame_rate"), ("a.ult", "mm_per_px"), ("a.ult", "origin")],
)
def test_check_settings_apply_no_applicable_input_raises(tmp_path, name, setting):
    paths = [tmp_path / f"a.{suffix}" for suffix in ("mp4", "ult", "npy")]
    for path in paths:
        path.touch()
    check_settings_apply(paths, **{setting: 80})
    with pytest.raises(InputError, match=f"`{setting}` applies to none"):
        check_settings_apply([tmp_path / name], **{setting: 80})


def test_calibrated_recording_array_gets_times_and_scale(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 8, 9, 3)))
    recording = CalibratedRecording(
        open_recording(tmp_path / "a.npy"), 0.5, (4, 10), time_offset=1, frame_rate=10
    )
    assert [frame.time_s for frame in recording.iter_frames()] == [1, 1.1, 1.2]
    assert recording.read_times().tolist() == [1, 1.1, 1.2]
    np.testing.assert_allclose(recording.scale.to_mm(np.array([6, 2])), [1, 4])
