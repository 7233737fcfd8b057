import itertools

import numpy as np
import polars as pl
import pytest

from daft_jax.config import load_config
from daft_jax.features.recognition import error_rates, recognise
from daft_jax.training.run import train
from input_pipeline.annotations.clips import read_clips
from input_pipeline.errors import InputError

LABELS_AND_REPETITIONS = list(itertools.product("ab", "12"))


@pytest.fixture
def clip_table(tmp_path, random_frames):
    """A table of four clips, with a spreadsheet's BOM, title row, semicolons and number formats."""
    for label, repetition in LABELS_AND_REPETITIONS:
        np.save(tmp_path / f"{label}{repetition}.npy", random_frames[:4] // (1 + (label == "a")))
    (path := tmp_path / "labels.csv").write_text(
        "\ufeffClips;;\n\nLabel;File;Repetition\n"
        "a;a1.npy;1\n;;\na;a2.npy;2,0\nb;.\\b1.npy;01\nb;b2.npy;2\n"
    )
    return path


def test_recognise_copy_of_training_clip_raises(tmp_path, random_frames):
    (copy_directory := tmp_path / "copy").mkdir()
    np.save(tmp_path / "a1.npy", random_frames)
    rows = ["file,label,repetition"]
    for label, repetition in LABELS_AND_REPETITIONS:
        name = f"{label}{repetition}.npy"
        np.save(copy_directory / name, random_frames if name == "a1.npy" else random_frames[::-1])
        rows.append(f"{name},{label},{repetition}")
    (copy_directory / "labels.csv").write_text("\n".join(rows))
    train(load_config("dct"), tmp_path / "a1.npy", tmp_path / "run")
    with pytest.raises(InputError, match="trained on 1 of these"):
        recognise(copy_directory, [tmp_path / "run"])


def test_recognise_command_spreadsheet_table_labels_every_clip(cli, clip_table, tmp_path):
    assert [clip[1:] for clip in read_clips(clip_table)] == LABELS_AND_REPETITIONS
    options = ["--model", "dct", "--roi", "0,0,60,50", "-o", tmp_path / "out.csv"]
    assert cli("recognise", clip_table.parent, *options)[0] == 0
    assert "".join(pl.read_csv(tmp_path / "out.csv")["recognised"]) == "aabb" * 2


def test_recognise_command_output_is_input_fails(cli, clip_table):
    assert "one of the inputs" in cli("recognise", clip_table, "-o", clip_table)[2]


def test_read_clips_invalid_rows_reports_every_line(clip_table):
    clip_table.write_text("file,label,repetition\na1.npy,a,1\na1.npy,a,2\nc.npy,c,1\nb1.npy,,1\n")
    with pytest.raises(InputError, match=r"(?s)line 3.*twice.*line 4.*c.npy.*line 5"):
        read_clips(clip_table)


def test_error_rates_two_models_gives_wilson_interval_and_mcnemar_p():
    predictions = {"x": "a" * 54 + "b" * 6, "y": "a" * 60}
    rows = [(model, 0.0, "a", label) for model, labels in predictions.items() for label in labels]
    rates = error_rates(
        pl.DataFrame(rows, ["model", "speckle", "label", "recognised"], orient="row")
    )
    actual = rates.select("error", "low_95", "high_95").row(0)
    assert actual == pytest.approx((0.1, 0.0466, 0.2015), abs=1e-4)
    assert rates["p_against_first"].to_list() == [1, 2 / 2**6]
