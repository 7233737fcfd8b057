"""Tests of millimetres through the commands, on synthetic fans that are measured while tracing."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest

from daft_jax.output.results import load_results
from input_pipeline.datasets.synthetic import FAN_RADII, PROBE_POSITION
from tests.helpers import make_tongue_frame, write_textgrid
from tests.input_pipeline.helpers import ULT_PARAMETERS, write_ult_phantom

DEPTH_MM = (FAN_RADII[1] - FAN_RADII[0]) / 2  # at 0.5 mm per pixel
FRAME_RATE = 60


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def frames():
    return np.array([make_tongue_frame(index / FRAME_RATE, index)[0] for index in range(24)])


def resize_screen(frames, factor):
    matrix = cv2.getRotationMatrix2D((160, 120), 0, factor)
    return np.array([cv2.warpAffine(frame, matrix, (320, 240)) for frame in frames])


def list_calibrated_frames(table_path):
    return pl.read_csv(table_path).drop_nulls("y_mm")["frame"].unique().sort().to_list()


def test_trace_pieces_of_one_screen_gives_one_scale_and_origin(cli, frames):
    np.save("a.npy", frames[:12])
    np.save("b.npy", frames[12:])
    Path("m.csv").write_text("file,speaker,block\na.npy,ann,1\nb.npy,ann,2\n")
    assert cli("trace", "--manifest", "m.csv", "--depth-mm", DEPTH_MM, "-o", "t.csv")[0] == 0
    lhs, rhs = load_results("t.csv").record.recordings
    assert (lhs.scale, lhs.calibration) == (rhs.scale, rhs.calibration)
    assert lhs.scale.mm_per_px == pytest.approx((0.5, 0.5), rel=0.03)
    assert lhs.calibration.origin_px == pytest.approx(PROBE_POSITION, abs=4)


@pytest.mark.parametrize("factor", [0.75, 0.94])
def test_trace_with_resized_second_half_gives_it_no_millimetres(cli, frames, factor):
    np.save("a.npy", np.concatenate([frames[:12], resize_screen(frames[12:], factor)]))
    write_textgrid(Path("a.TextGrid"), [(0, 0.19, "a"), (0.19, 0.21, ""), (0.21, 0.4, "i")], 0.4)
    options = ["--mm-per-px", 0.5, "--frame-rate", FRAME_RATE, "--tier", "phones"]
    assert "frames 12 to 23 have another" in cli("trace", "a.npy", *options, "-o", "t.csv")[2]
    assert list_calibrated_frames("t.csv") == list(range(12))
    assert cli("tokens", "t.csv", "--by", "measures", "-o", "tokens.csv")[0] == 0
    assert pl.read_csv("tokens.csv")["label"].to_list() == ["a"]
    losses = pl.read_csv("tokens.lost.csv")
    assert losses["label", "reason"].rows() == [("i", "another screen layout")]


@pytest.mark.parametrize("factors", [(1, 1, 0.85, 0.85), (1, 1, 1.1, 1)])
def test_trace_with_gradual_zoom_calibrates_only_initial_layout(cli, frames, factors):
    zooms = np.interp(range(72), [0, 24, 48, 71], factors)
    zoomed_frames = [
        resize_screen([frame], zoom)[0]
        for frame, zoom in zip([*frames, *frames[::-1], *frames], zooms, strict=True)
    ]
    np.save("a.npy", zoomed_frames)
    assert "have another" in cli("trace", "a.npy", "--mm-per-px", 0.5, "-o", "t.csv")[2]
    frame_indices = list_calibrated_frames("t.csv")
    assert frame_indices[:16] == list(range(16))
    assert zooms[frame_indices] == pytest.approx(1, abs=0.03)


def test_trace_midpoints_with_resize_in_gap_gives_later_ones_no_millimetres(cli, frames):
    first_half = np.concatenate([frames, frames[::-1]] * 4)
    np.save("a.npy", np.concatenate([first_half, resize_screen(first_half, 0.9)]))
    intervals = [(index * 0.4, (index + 1) * 0.4, "a") for index in range(16)]
    write_textgrid(Path("a.TextGrid"), intervals, 6.4)
    options = ["--frame-rate", FRAME_RATE, "--tier", "phones", "--at", "midpoint"]
    assert cli("trace", "a.npy", "--mm-per-px", 0.5, *options, "-o", "t.csv")[0] == 0
    assert max(list_calibrated_frames("t.csv")) < len(first_half)


def test_trace_with_cut_within_one_layout_keeps_all_millimetres(cli, frames):
    np.save("a.npy", np.concatenate([frames[:10], 0 * frames[:4], frames[14:] // 3 * 2]))
    stderr = cli("trace", "a.npy", "--depth-mm", DEPTH_MM, "-o", "t.csv")[2]
    assert "warning" not in stderr
    assert list_calibrated_frames("t.csv") == [*range(10), *range(14, 24)]


def test_trace_depth_with_unclear_fan_keeps_pixels_until_ruler_is_marked(cli, frames):
    np.save("a.npy", frames[:4, 50:185])  # without the far edge and the probe's face
    status, _, stderr = cli("trace", "a.npy", "--depth-mm", DEPTH_MM, "-o", "t.csv")
    assert (status, "mark --ruler" in stderr) == (0, True)
    assert "y_mm" not in pl.read_csv("t.csv").columns
    assert cli("mark", "t.csv", "--ruler", "0,0,0,100,50")[0] == 0
    assert list_calibrated_frames("t.csv") == list(range(4))


@pytest.mark.parametrize(
    ("inputs", "expected_depths_mm"),
    [
        (["valid", "video.npy"], [80]),
        (["valid", "invalid"], [80, DEPTH_MM]),
        (["valid"], [DEPTH_MM]),
    ],
)
def test_trace_depth_overrides_valid_ult_only_if_alone(cli, frames, inputs, expected_depths_mm):
    np.save("video.npy", frames[:4])
    for name, samples_per_mm in [("valid", "3.2"), ("invalid", "10")]:
        Path(name).mkdir()
        parameters = ULT_PARAMETERS.replace("PixelsPerMm=3.2", f"PixelsPerMm={samples_per_mm}")
        write_ult_phantom(Path(name), parameters=parameters)
    assert cli("trace", *inputs, "--depth-mm", DEPTH_MM, "-o", "t.csv")[0] == 0
    recordings = load_results("t.csv").record.recordings
    assert all(result.scale for result in recordings)
    depths_mm = [result.notes["depth_mm"] for result in recordings if result.is_raw_scan]
    assert depths_mm == expected_depths_mm


@pytest.mark.parametrize("has_recording", [True, False])
def test_load_results_with_wrong_stored_fan_scale_replaces_it(cli, frames, has_recording):
    np.save("a.npy", frames[:4])
    cli("trace", "a.npy", "--depth-mm", DEPTH_MM, "-o", "t.csv")
    record_path = Path("t.csv.daft/record.json")
    record = json.loads(record_path.read_text())
    (result,) = record["recordings"]
    del result["layouts"], result["calibration"]
    result["scale"]["mm_per_px"] = [0.6, 0.6]
    record_path.write_text(json.dumps(record))
    if not has_recording:
        shutil.move("a.npy", "moved.npy")
    status, stdout, stderr = cli("mark", "t.csv")
    assert (status, "recompute" in stderr) == (0, True)
    assert "recompute" not in cli("mark", "t.csv")[2]
    if has_recording:
        table = pl.read_csv("t.csv")
        np.testing.assert_allclose(table["x_mm"], table["x_px"] / 2, rtol=0.03)
    else:
        assert "the recording is missing" in stdout
        assert "x_mm" not in pl.read_csv("t.csv").columns
