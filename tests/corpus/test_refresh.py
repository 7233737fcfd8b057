"""Later commands apply edits of a table's inputs, or ask for tracing."""

import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from daft_jax import (
    InputError,
    Markings,
    Study,
    TraceSettings,
    apply_corrections,
    load_results,
    read_table,
    trace,
    trace_study,
)
from daft_jax.corpus.tracing import retrace_results
from daft_jax.results.publishing import lock_table
from input_pipeline.recordings.sidecars import find_sidecar
from input_pipeline.recordings.ult import PARAMETER_SUFFIXES
from tests.helpers import make_tongue_frame, write_textgrid
from tests.input_pipeline.helpers import write_ult_phantom

MANIFEST = """file,speaker,mm_per_px,tier,textgrid,tip
a.npy,ann,0.5,phones,,
b.npy,bo,0.5,phones,grids/x.TextGrid,
"""
SETTINGS = TraceSettings(frame_rate=10)


@pytest.fixture(scope="module")
def original_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    (directory / "grids").mkdir()
    for name, textgrid in (("a", "a"), ("b", "grids/x")):
        frames = [make_tongue_frame(index / 9, seed=ord(name))[0] for index in range(3)]
        np.save(directory / f"{name}.npy", frames)
        write_textgrid(directory / f"{textgrid}.TextGrid", [(0, 0.15, "t"), (0.15, 1, "a")])
    (directory / "study.csv").write_text(MANIFEST)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        trace_study("study.csv", "t.csv", settings=SETTINGS)
    return directory


@pytest.fixture(autouse=True)
def study(original_study, tmp_path, monkeypatch):
    """A copy of the traced study, as the working directory. The original still exists."""
    monkeypatch.chdir(shutil.copytree(original_study, tmp_path / "study"))
    return tmp_path / "study"


def edit_file(path, pattern, replacement):
    Path(path).write_text(re.sub(pattern, replacement, Path(path).read_text()))


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        ("ann", "Ann B."),
        ("ann,0.5", "ann,0.4"),
        ("ann,0.5", "ann,"),
        ("tip\n", "tip,dose\n"),
        ("a.npy.*\n", ""),
        ("(a.npy.*\n)(b.npy.*\n)", r"\2\1"),
        ("grids/x", "u"),
        ("phones,,", "phones,u.TextGrid,"),
        ("phones,,", ",,"),
    ],
)
def test_load_results_edited_manifest_equals_tracing_again(pattern, replacement):
    write_textgrid(Path("u.TextGrid"), [(0, 1, "u")])
    edit_file("study.csv", pattern, replacement)
    actual, actual_file = read_table("t.csv"), Path("t.csv").read_bytes()
    assert_frame_equal(actual, read_table(trace_study("study.csv", "t.csv", settings=SETTINGS)))
    assert actual_file == Path("t.csv").read_bytes()


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("phones,,", "phones,,left", "another tip"),
        (r"\Z", "c.npy,cy\n", "now also lists c.npy"),
        ("ann,0.5", "ann,5", "implausible"),
        ("ann,0.5", "ann,half", "not a number"),
        ("phones,,", "words,,", "words"),
    ],
)
def test_load_results_unusable_manifest_edit_raises(pattern, replacement, message):
    expected = Path("t.csv").read_bytes()
    edit_file("study.csv", pattern, replacement)
    with pytest.raises(InputError, match=f"(?s)out of date.*{message}.*trace"):
        load_results("t.csv")
    assert Path("t.csv").read_bytes() == expected


def test_load_results_restored_manifest_row_returns_without_tracing():
    expected = read_table("t.csv")
    edit_file("study.csv", "a.npy.*\n", "")
    assert set(read_table("t.csv")["speaker"]) == {"bo"}
    Path("study.csv").write_text(MANIFEST)
    assert_frame_equal(read_table("t.csv"), expected)


def test_study_of_loaded_results_follows_later_edits(study, tmp_path, monkeypatch):
    results = load_results(study / "t.csv")
    edit_file("study.csv", "ann", "amy")
    write_textgrid(Path("grids/x.TextGrid"), [(0, 1, "u")])
    monkeypatch.chdir(tmp_path)
    first, second = Study(results).recordings
    assert (first.speaker, second.tiers["phones"]) == ("amy", [(0, 1, "u")])


def test_load_results_locked_table_is_refreshed_in_memory():
    expected = Path("t.csv").read_bytes()
    edit_file("study.csv", "ann", "amy")
    with lock_table(Path("t.csv")):
        assert load_results("t.csv").choose("a").speaker == "amy"
    assert Path("t.csv").read_bytes() == expected


def test_load_results_without_inputs_keeps_refreshed_values(original_study, tmp_path):
    hidden_directory = original_study.rename(tmp_path / "hidden")
    try:
        for path in Path().glob("*.npy"):
            path.unlink()
        shutil.rmtree("grids")
        edit_file("study.csv", "bo", "bea")
        write_textgrid(Path("a.TextGrid"), [(0, 1, "u")])
        expected = [("ann", "u"), ("bea", "t"), ("bea", "a")]
        for path in ("study.csv", "a.TextGrid", "t.csv"):
            table = read_table("t.csv").select("speaker", "phones")
            assert table.unique(maintain_order=True).rows() == expected
            Path(path).unlink()
    finally:
        hidden_directory.rename(original_study)


def test_load_results_corrected_copy_follows_manifest_and_reports_new_row():
    apply_corrections(load_results("t.csv"), [], "c.csv")
    edit_file("study.csv", r"bo(.*\n)", r"bea\1c.npy,cy\n")
    record = load_results("c.csv").record
    assert [result.speaker for result in record.list_all_results()] == ["ann", "bea", "cy"]


def test_load_results_selected_frames_raise_only_if_others_are_needed():
    settings = TraceSettings(frame_rate=10, tiers=("phones",), labels=("t",))
    trace("a.npy", "s.csv", settings=settings)
    write_textgrid(Path("a.TextGrid"), [(0, 0.16, "t"), (0.16, 1, "i")])
    assert load_results("s.csv").choose(None).tiers["phones"][0].end == 0.16
    write_textgrid(Path("a.TextGrid"), [(0, 1, "t")])
    with pytest.raises(InputError, match="only the frames of its old intervals"):
        load_results("s.csv")


def test_emptied_recording_is_refused_and_then_reported_as_lost(cli):
    Path("b.npy").write_bytes(b"")
    with pytest.raises(InputError, match=r"b\.npy has changed"):
        load_results("t.csv")
    retrace_results(trace_study("study.csv", "t.csv", settings=SETTINGS), "daft-tracker")
    edit_file("study.csv", "bo", "bea")
    assert cli("tokens", "t.csv", "-o", "tokens.csv")[0] == 0
    losses = pl.read_csv("tokens.lost.csv").filter(source="b.npy")
    assert losses.select("speaker", "label").rows() == [("bea", "t"), ("bea", "a")]


def test_load_results_edited_parameter_file_rescales_or_raises(study):
    ult_path = write_ult_phantom(study)
    parameter_file = find_sidecar(ult_path, *PARAMETER_SUFFIXES)
    old_scale = trace(ult_path, "u.csv").choose(None).scale
    edit_file(parameter_file, r"(PixelsPerMm=)(.*)", lambda m: f"{m[1]}{float(m[2]) / 1.25}")
    new_scale = load_results("u.csv").choose(None).scale
    assert new_scale.mm_per_px[1] == pytest.approx(1.25 * old_scale.mm_per_px[1])
    edit_file(parameter_file, "(TimeInSecsOfFirstFrame=).*", r"\g<1>7")
    with pytest.raises(InputError, match="frame times"):
        load_results("u.csv")


def test_load_results_after_marking_scale_rewrites_millimetres():
    results = load_results("t.csv")
    Markings(results).mark(results.choose("a"), "scale", mm_per_px=0.4)
    load_results("t.csv")
    rows = pl.read_csv("t.csv").filter(speaker="ann")
    assert np.ptp(rows["x_mm"].to_numpy()) == pytest.approx(
        0.4 * np.ptp(rows["x_px"].to_numpy()), 1e-3
    )
