import numpy as np
import pytest

from input_pipeline.errors import InputError
from input_pipeline.recordings.calibrated import CalibratedRecording
from input_pipeline.recordings.inputs import open_recording
from input_pipeline.recordings.ult import read_parameters
from tests.input_pipeline.helpers import ULT_PARAMETERS, fuzz_text_parser, write_ult_phantom


@pytest.mark.parametrize("centre_mm", [(0, 50), (-25, 40), (30, 60)])
def test_ult_recording_phantom_has_true_position_and_size(tmp_path, centre_mm):
    recording = open_recording(write_ult_phantom(tmp_path, centre_mm))
    pixels = next(recording.iter_frames()).pixels
    disc_points_mm = recording.scale.to_mm(np.argwhere(pixels > 127)[:, ::-1])
    np.testing.assert_allclose(disc_points_mm.mean(axis=0), centre_mm, atol=0.1)
    np.testing.assert_allclose(4 * disc_points_mm.std(axis=0), 20, atol=0.2)  # the diameters
    np.testing.assert_allclose(recording.read_times(), [0.5, 0.51, 0.52])


def test_ult_recording_implausible_depth_has_no_scale_without_depth_mm(tmp_path):
    path = write_ult_phantom(tmp_path, parameters=ULT_PARAMETERS.replace("3.200", "10"))
    recording = CalibratedRecording(open_recording(path), mm_per_px=0.5)
    assert recording.scale is None
    assert "depth of 26 mm" in recording.warnings[0]
    assert open_recording(path, depth_mm=80).scale.mm_per_px == pytest.approx((90 / 288,) * 2)


def test_ult_recording_real_file_has_expected_frame_count_start_and_depth(real_data):
    recording = open_recording(real_data / "aaa/File156.ult")
    assert recording.frame_count == 229
    assert recording.read_times()[0] == 0.59569
    assert recording.metadata["depth_mm"] == 80


@pytest.mark.parametrize(
    "text",
    [
        ULT_PARAMETERS.replace(".", ","),
        "\ufeff" + ULT_PARAMETERS.replace("\n", "\r\n\r\n"),
        ULT_PARAMETERS.upper().replace("=", " = "),
    ],
    ids=["decimal commas", "byte order mark and CRLF", "upper case and spaces"],
)
def test_read_parameters_text_variant_gives_same_values(tmp_path, text):
    path = write_ult_phantom(tmp_path, parameters=text, parameter_file_name="A.PARAM")
    parameters = open_recording(path).parameters
    assert (parameters.line_angle, parameters.depth_mm, parameters.first_time_s) == (0.038, 80, 0.5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("=63", "=64", "whole number of frames"),
        ("Angle", "A", "Angle is missing"),
        ("0.038", "2.2", "radians"),
        ("=256", "=9999999", "8192"),
    ],
)
def test_read_parameters_invalid_value_reports_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        open_recording(write_ult_phantom(tmp_path, parameters=ULT_PARAMETERS.replace(old, new)))


def test_read_parameters_mutated_file_raises_only_input_error(tmp_path):
    (tmp_path / "a.param").write_text(ULT_PARAMETERS)
    fuzz_text_parser(read_parameters, tmp_path / "a.param")
