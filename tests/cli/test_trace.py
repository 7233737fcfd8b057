import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import polars as pl
import pytest
from filelock import FileLock

from daft_jax.corpus import recordings
from daft_jax.output.results import load_results
from tests.helpers import make_tongue_frame, write_textgrid

COLUMNS = ["source", "frame", "time_s", "point", "x_px", "y_px", "confidence", "seen"]
INTERVALS = [(0, 0.11, "t"), (0.11, 0.29, "a"), (0.29, 0.41, "=1+1"), (0.41, 5, ""), (5, 10, "a")]


@pytest.fixture(autouse=True)
def working_directory(clip, tmp_path, monkeypatch):
    """A working directory with two recordings and their TextGrids in `lab`."""
    monkeypatch.chdir(tmp_path)
    Path("lab").mkdir()
    for name in "ab":
        shutil.copy(clip, f"lab/{name}.mp4")
        write_textgrid(Path(f"lab/{name}.TextGrid"), INTERVALS)


def test_demo_writes_table_and_plot(cli):
    status, stdout, _ = cli("demo", "-o", "new")
    table = pl.read_csv("new/synthetic.csv")
    assert (status, "synthetic" in stdout) == (0, True)
    assert (len(table), table["x_px"].null_count()) == (12_000, 0)
    assert cv2.imread("new/synthetic.png").ndim == 3


def test_trace_writes_tables_and_record(cli, tracker):
    assert cli("trace", "lab/a.mp4", "-o", "out.csv", "--landmarks")[:2] == (0, "")
    table, record = pl.read_csv("out.csv"), load_results("out.csv").record
    assert table.columns == COLUMNS
    assert table["point"].to_list() == list(range(100)) * 40
    np.testing.assert_allclose(table["time_s"], table["frame"] / 60, atol=1e-6)
    np.testing.assert_allclose(
        table["x_px", "y_px"], tracker.trace("lab/a.mp4").points.reshape(-1, 2), atol=1e-3
    )
    landmark_names = pl.read_csv("out.landmarks.csv")["landmark"][10:14].to_list()
    assert landmark_names == ["tongueTip2", "hyoid", "mandible", "shortTendon"]
    assert (record.model_digest, record.recordings[0].tip) == (tracker.model.digest, "right")


def test_trace_frame_without_tongue_keeps_empty_rows(cli):
    cv2.imwrite("blank.png", np.zeros((240, 320), np.uint8))
    assert "1 with no tongue" in cli("trace", "blank.png", "-o", "out.csv")[2]
    assert Path("out.csv").read_text().splitlines()[1:] == [
        f"blank.png,0,,{point},,,0.000,0" for point in range(100)
    ]


def test_trace_warns_of_view_change_on_every_run_but_not_of_blank_frames(cli):
    frames = np.array([make_tongue_frame(index / 60, index)[0] for index in range(4)])
    np.save("paused.npy", np.concatenate([0 * frames, frames[:, :, ::-1], 0 * frames]))
    np.save("flipped.npy", np.concatenate([frames, frames[:, ::-1]]))
    for _ in range(2):
        stderr = cli("trace", "paused.npy", "flipped.npy", "-o", "out.csv")[2]
        assert "paused.npy: 12 frames, 8 with no tongue, tip on the left" in stderr
        assert "flipped.npy: frames 4 to 7 have another depth or screen layout" in stderr
        assert "warning: paused.npy" not in stderr


def test_trace_midpoints_match_full_trace_in_millimetres(cli):
    options = ["--mm-per-px", 0.5, "--origin", "160,222", "--tier", "phones", "--smooth"]
    cli("trace", "lab", "-o", "all.parquet", *options)
    status, _, stderr = cli(
        "trace", "lab", "-o", "mid.csv", *options, "--label", "a", "--at", "midpoint"
    )
    table = pl.read_csv("mid.csv")
    assert (status, "1 selected intervals have no frame" in stderr) == (0, True)
    assert table["frame", "phones", "phones_position"].unique().rows() == [(12, "a", 0.5)]
    np.testing.assert_allclose(table["y_mm"], (222 - table["y_px"]) / 2, atol=2e-3)
    np.testing.assert_allclose(
        table["x_mm"], pl.read_parquet("all.parquet").filter(frame=12)["x_mm"], atol=2e-3
    )


def test_trace_unknown_label_is_reported(cli):
    command = ["trace", "lab", "-o", "out.csv", "--tier", "phones", "--label", "A"]
    status, _, stderr = cli(*command)
    assert (status, "its labels are: =1+1 a t" in stderr) == (1, True)
    assert not Path("out.csv").exists()
    status, _, stderr = cli(*command, "--label", "t")
    assert (status, "is labelled A;" in stderr) == (0, True)


def test_results_locate_recordings_moved_with_table(cli):
    cli("trace", "lab/a.mp4", "-o", "lab/out.csv")
    Path("lab").rename("moved")
    assert cli("plot", "moved/out.csv", "--kind", "frames", "-o", "frames.png")[0] == 0


def test_plot_with_different_frame_sizes_fails(cli):
    cv2.imwrite("large.png", cv2.resize(make_tongue_frame()[0], (1280, 960)))
    cli("trace", "lab/a.mp4", "large.png", "-o", "out.csv")
    assert "would mislead" in cli("plot", "out.csv", "-o", "means.png")[2]


def test_trace_truncated_video_warns(cli):
    with av.open("complete.avi", "w") as container:
        stream = container.add_stream("mjpeg", 50, width=320, height=240, pix_fmt="yuvj420p")
        for _ in range(40):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_tongue_frame()[0], "gray")))
    content = Path("complete.avi").read_bytes()
    Path("half.avi").write_bytes(content[: len(content) // 2])
    assert "truncated" not in cli("trace", "complete.avi", "-o", "out.csv")[2]
    for _ in range(2):  # the second run reuses the result, and repeats its warning
        assert "of the 40 frames" in cli("trace", "half.avi", "-o", "out.csv")[2]
    assert "truncated" in load_results("out.csv").choose(None).warnings[0]


def test_formula_labels_are_escaped_in_csv_but_not_parquet(cli):
    cli("trace", "lab/a.mp4", "-o", "out.csv", "--tier", "phones")
    cli("export", "out.csv", "--format", "contours", "-o", "out.parquet")
    assert set(pl.read_csv("out.csv")["phones"]) == {"t", "a", "'=1+1", None}
    assert "=1+1" in pl.read_parquet("out.parquet")["phones"]
    assert "model_digest" in pl.read_parquet_metadata("out.parquet")["daft-jax"]


def test_trace_reports_invalid_file_and_rerun_traces_only_changes(cli):
    Path("lab/aa.avi").write_text("broken")
    status, _, stderr = cli("trace", "lab", "-o", "out.csv")
    assert (status, "aa.avi" in stderr, pl.read_csv("out.csv")["source"].n_unique()) == (1, True, 2)
    Path("lab/aa.avi").write_bytes(Path("lab/a.mp4").read_bytes() + bytes(8))
    assert cli("trace", "lab", "-o", "out.csv")[2].count("already traced") == 2
    assert cli("trace", "lab", "-o", "out.csv", "--tip", "right")[2].count("already traced") == 0
    assert len(list(Path().glob("out.csv.daft/*.npy"))) == 3


def test_trace_shards_concatenate_to_full_table(cli):
    for index in (1, 2, 3):
        assert cli("trace", "lab", "-o", "out.csv", "--shard", f"{index}/3")[0] == 0
    assert cli("trace", "lab", "-o", "out.csv")[2].count("already traced") == 2
    shards = [pl.read_csv(f"out.shard-{index}-of-3.csv") for index in (1, 2)]
    assert pl.concat(shards).equals(pl.read_csv("out.csv"))


def test_trace_interrupt_keeps_previous_table(cli, monkeypatch):
    cli("trace", "lab/a.mp4", "-o", "out.csv")
    expected, expected_paths = Path("out.csv").read_bytes(), set(Path().glob("out.csv.daft/*"))

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(recordings, "update_frame_statistics", raise_interrupt)
    assert cli("trace", "lab", "--smooth", "-o", "out.csv")[0] == 130
    assert Path("out.csv").read_bytes() == expected
    assert set(Path().glob("out.csv.daft/*")) == expected_paths


def test_trace_locked_table_fails(cli, tmp_path):
    with FileLock(tmp_path / "out.csv.daft/record.lock"):
        assert "another process" in cli("trace", "lab", "-o", "out.csv")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.avi"], "no such file"),
        (["lab/a.TextGrid"], "a.TextGrid"),
        (["lab", "--model", "daft-traker"], "Did you mean"),
        (["lab", "--label", "a"], "--tier"),
        (["lab", "--tier", "words"], "its tiers are: phones"),
        (["lab", "--mm-per-px", "-1"], "--mm-per-px"),
        (["lab", "--origin", "1,2"], "--mm-per-px"),
        (["lab", "--shard", "0/2"], "from 1"),
    ],
)
def test_trace_invalid_arguments_fail_without_output(cli, arguments, message):
    status, stdout, stderr = cli("trace", *arguments, "-o", "out.csv")
    assert (status, stdout, message in stderr) == (1, "", True)
    assert [path.name for path in Path().iterdir()] == ["lab"]


def test_trace_updates_existing_landmarks_table(cli):
    assert cli("trace", "lab/a.mp4", "-o", "t.csv", "--landmarks")[0] == 0
    assert cli("trace", "lab/b.mp4", "-o", "t.csv")[0] == 0
    assert set(pl.read_csv("t.landmarks.csv")["source"]) == {"lab/b.mp4"}
