"""Results of earlier releases are migrated at load.

In `fixtures/format-1-corrected`, release 0.2 traced `out.csv` and wrote `corrected.csv`, in which
frame 0 is moved and frame 2 has no tongue. While the recording was absent, release 0.3 made
`reviewed.csv` from that, with frame 1 corrected and a palate marked.
"""

import errno
import json
import os
import re
import shutil
from pathlib import Path

import chex
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from daft_jax import (
    InputError,
    Markings,
    TraceSettings,
    apply_corrections,
    load_results,
    read_table,
    trace,
)
from daft_jax.corpus.tracing import retrace_results
from daft_jax.results import migration
from daft_jax.results.journal import Correction
from daft_jax.results.publishing import refresh_table
from daft_jax.results.store import read_results
from input_pipeline.annotations.corrections import ContourAnnotation
from input_pipeline.recordings.sidecars import find_sidecar
from input_pipeline.recordings.ult import PARAMETER_SUFFIXES
from input_pipeline.utils.fingerprints import get_file_fingerprint
from tests.helpers import FIXTURE_DIRECTORY, make_tongue_frame, write_image
from tests.input_pipeline.helpers import ULT_PARAMETERS, write_ult_phantom

CORRECTED_FRAMES = {"out.csv": [], "corrected.csv": [0, 2], "reviewed.csv": [0, 1, 2]}
parametrize_tables = pytest.mark.parametrize("table", CORRECTED_FRAMES)


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "format-1-corrected", tmp_path / "study")
    monkeypatch.chdir(directory)
    return directory


def load_only_result(table, load=load_results):
    results = load(table)
    return results, results.choose(None)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def update_record(table, record_fields=None, **result_fields):
    path = Path(f"{table}.daft/record.json")
    record = json.loads(path.read_bytes())
    record["recordings"][0] |= result_fields
    path.write_text(json.dumps(record | (record_fields or {})))


def set_mtime_relative_to_rows(path, table, offset_s):
    (rows_path,) = Path(f"{table}.daft").glob("*.npy")
    os.utime(path, (rows_path.stat().st_mtime + offset_s,) * 2)


@parametrize_tables
@pytest.mark.parametrize("has_recording", [True, False])
def test_load_results_reproduces_stored_table(table, has_recording):
    if not has_recording:
        Path("clip.mp4").unlink()
    results, result = load_only_result(table)
    actual, expected = read_table(results), pl.read_csv(table)
    assert_frame_equal(actual[expected.columns], expected, check_dtypes=False, abs_tol=1e-3)
    assert actual["seen"].to_list() == actual["x_px"].is_not_null().to_list()
    assert results.corrected_frames(result) == CORRECTED_FRAMES[table]


@parametrize_tables
def test_load_results_modifies_no_stored_file(study_directory, table):
    original_files = read_files(study_directory)
    read_table(table)
    assert read_files(study_directory).items() >= original_files.items()


def test_load_results_read_only_directory_recovers_fingerprint(study_directory, monkeypatch):
    def raise_read_only(*_):  # permissions would not stop a test that runs as root
        raise OSError(errno.EROFS, "Read-only file system")

    original_files = read_files(study_directory)
    monkeypatch.setattr(Path, "touch", raise_read_only)
    _, result = load_only_result("corrected.csv")
    assert result.fingerprints == [get_file_fingerprint(Path("clip.mp4"))]
    assert read_files(study_directory) == original_files


def test_load_results_hashes_recording_only_once(monkeypatch):
    expected = load_only_result("out.csv")[1].fingerprints
    monkeypatch.delattr(migration, "get_file_fingerprint")
    assert load_only_result("out.csv")[1].fingerprints == expected


def test_load_results_keeps_name_of_removed_model_alias():
    update_record("out.csv", {"model": "accurate"})
    assert load_results("out.csv").record.model == "accurate"


@pytest.mark.parametrize("fields", [{"recordings": [1]}, {"recordings": 1}, {"model": []}])
def test_load_results_malformed_record_raises(fields):
    update_record("out.csv", fields)
    with pytest.raises(InputError, match="is damaged"):
        load_results("out.csv")


def test_open_recording_newer_than_rows_raises():
    update_record("out.csv", path=str(Path("clip.mp4").resolve()))
    set_mtime_relative_to_rows("clip.mp4", "out.csv", 10)
    results, result = load_only_result("out.csv")
    with pytest.raises(InputError, match="has changed since it was traced"):
        results.open_recording(result)
    set_mtime_relative_to_rows("clip.mp4", "out.csv", -10)
    results, result = load_only_result("out.csv")
    assert len(results.open_recording(result).read_times()) == 3


def test_load_results_recording_replaced_after_first_load_raises():
    load_results("out.csv")
    Path("clip.mp4").write_bytes(b"other content")
    with pytest.raises(InputError, match="has changed since it was traced"):
        load_results("out.csv")


@parametrize_tables
def test_commands_accept_migrated_table(cli, table):
    for command in (
        f"export {table} --format measures -o measures.csv",
        f"review {table} -o review.html",
        f"overlay {table} -o overlay.mp4",
        f"mark {table} --mm-per-px 0.45",
    ):
        status, _, stderr = cli(*command.split())
        assert status == 0, stderr


def test_apply_corrections_matches_output_of_0_2():
    results = apply_corrections(load_results("out.csv"), ["clip.corrections.json"], "new.csv")
    expected = pl.read_csv("corrected.csv")
    actual = read_table(results.table)[expected.columns]
    assert_frame_equal(actual, expected, check_dtypes=False, abs_tol=1e-3)
    assert results.choose(None).overwritten_frames == []


def test_apply_corrections_keeps_overwritten_frames():
    apply_corrections(load_results("reviewed.csv"), [], "new.csv")
    assert_frame_equal(read_table("new.csv"), read_table("reviewed.csv"))
    assert load_only_result("new.csv")[1].overwritten_frames == [0, 2]


def test_apply_corrections_over_corrected_table_requires_its_corrections():
    with pytest.raises(InputError, match="holds corrections"):
        apply_corrections(load_results("out.csv"), [], "corrected.csv")
    apply_corrections(load_results("out.csv"), ["clip.corrections.json"], "corrected.csv")


def test_refresh_table_without_metadata_adds_new_correction():
    results, result = load_only_result("out.csv")
    correction = Correction(key="key", status="corrected", annotation=None)
    results.journal.add_corrections([(results.get_identity(result), {1: correction})])
    refresh_table(results.table)
    assert pl.read_csv("out.csv").filter(frame=1)["x_px"].null_count() == 100


def test_trace_keeps_correction_and_marking_added_after_migration():
    results, result = load_only_result("out.csv")
    correction = Correction(key="key", status="corrected", annotation=None)
    results.journal.add_corrections([(results.get_identity(result), {1: correction})])
    Markings(results).mark(result, "palate", [(100, 60), (200, 60)], level="recording")
    results = trace("clip.mp4", "out.csv")
    result = results.choose(None)
    assert results.corrected_frames(result) == [1]
    assert Markings(results).find_marking(result, "palate")
    assert {path.stem for path in results.directory.glob("clip-*")} == {result.file_stem}


@pytest.mark.parametrize("is_identifiable", [True, False])
def test_trace_keeps_correction_added_while_recording_was_absent(is_identifiable):
    update_record("out.csv", path=str(Path("clip.mp4").resolve()))
    Path("clip.mp4").rename("absent")
    results, result = load_only_result("out.csv")
    correction = Correction(key="key", status="corrected", annotation=None)
    results.journal.add_corrections([(results.get_identity(result), {1: correction})])
    Path("absent").rename("clip.mp4")
    set_mtime_relative_to_rows("clip.mp4", "out.csv", -10 if is_identifiable else 10)
    if is_identifiable:
        trace("clip.mp4", "out.csv")
    else:
        with pytest.raises(InputError, match="would lose its corrections"):
            trace("clip.mp4", "out.csv")
    results, result = load_only_result("out.csv")
    assert results.corrected_frames(result) == [1]


def test_load_results_format_1_derives_tuned_model_failures_and_textgrid():
    update_record(
        "out.csv",
        {"model": "/lab/out.csv.daft/tuned-2", "failed": {"b.mp4": "b.mp4 is empty"}},
        source="study/clip.mp4",
        settings={"tiers": ["phones"], "textgrid": "study/grids/x.TextGrid"},
    )
    textgrid = Path("grids/x.TextGrid").resolve()
    textgrid.parent.mkdir()
    textgrid.touch()
    record = read_results("out.csv").record
    assert (record.tuned_model, record.failed_results[0].source) == ("tuned-2", "b.mp4")
    assert record.recordings[0].textgrid.path == str(textgrid)


def test_trace_over_corrected_table_raises():
    with pytest.raises(InputError, match="holds corrections"):
        trace("clip.mp4", "corrected.csv")


@pytest.mark.parametrize("table", ["corrected.csv", "reviewed.csv"])
def test_retrace_results_keeps_corrections(table):
    results, result = load_only_result(table)
    frame_indices = CORRECTED_FRAMES[table]
    expected = results.contours(result).points[frame_indices]
    retrace_results(results, "daft-tracker")
    results, result = load_only_result(table)
    np.testing.assert_allclose(results.contours(result).points[frame_indices], expected, atol=1e-3)
    assert results.corrected_frames(result) == frame_indices
    assert result.overwritten_frames == []
    assert next(results.uncorrected_chunks(result)).found.all()


def test_retrace_results_unidentified_recording_with_overwritten_frames_raises():
    update_record("corrected.csv", path=str(Path("clip.mp4").resolve()))
    set_mtime_relative_to_rows("clip.mp4", "corrected.csv", 10)
    with pytest.raises(InputError, match="would lose its corrections"):
        retrace_results(load_results("corrected.csv"), "daft-tracker")


@pytest.mark.parametrize("is_retraced", [False, True])
def test_marking_stored_under_path_is_found_once_recording_is_present(is_retraced):
    if is_retraced:
        retrace_results(load_results("reviewed.csv"), "daft-tracker")
    results, result = load_only_result("reviewed.csv")
    assert Markings(results).find_marking(result, "palate").points == [(100, 60), (200, 60)]


@pytest.mark.parametrize(
    "parameters",
    [
        ULT_PARAMETERS.replace("Offset=32", "Offset=80"),
        re.sub(r"PixPerVector=\d+", "PixPerVector=103", ULT_PARAMETERS),
        "invalid",
    ],
    ids=["offset", "frame layout", "invalid"],
)
def test_modified_ult_parameters_leave_correction_and_fingerprint_unchanged(
    study_directory, parameters
):
    ult_path = write_ult_phantom(study_directory)
    results = trace(ult_path, "t.csv", settings=TraceSettings(tip="right"))
    traced_result = results.choose(None)
    landmarks = [(100.0 + 10 * index, 100.0) for index in range(14)]
    correction = Correction(
        key="key", status="corrected", annotation=ContourAnnotation(landmarks=landmarks)
    )
    results.journal.add_corrections([(results.get_identity(traced_result), {0: correction})])
    update_record("t.csv", fingerprints=[], scan=None)
    results, result = load_only_result("t.csv")
    assert (result.scan, results.get_identity(result).scan) == (None, traced_result.scan)
    next(Path("t.csv.daft").glob("*.identity")).unlink()
    find_sidecar(ult_path, *PARAMETER_SUFFIXES).write_text(parameters)
    results, result = load_only_result("t.csv", read_results)
    assert result.fingerprints == traced_result.fingerprints
    np.testing.assert_allclose(results.contours(result).landmarks[0], landmarks)


def test_apply_corrections_by_path_ignores_image_added_after_tracing():
    for seed in (7, 9):
        write_image(Path(f"images/{seed}.png"), make_tongue_frame(seed=seed)[0])
    trace("images", "t.csv")
    update_record("t.csv", fingerprints=[])
    write_image(Path("images/1.png"), make_tongue_frame()[0])
    document = {"format_version": 1, "recording": str(Path("images").resolve())}
    Path("c.json").write_text(json.dumps(document | {"frames": {"1": None}}))
    set_mtime_relative_to_rows("c.json", "t.csv", 10)
    results = apply_corrections(load_results("t.csv"), ["c.json"], "c.csv")
    chex.assert_trees_all_equal(
        results.contours(results.choose(None)).found, np.array([True, False])
    )


def test_trace_reuses_result_with_null_overwritten_key(cli):
    cli("trace", "clip.mp4", "-o", "t.csv")
    (path,) = Path("t.csv.daft").glob("clip-*.json")
    document = json.loads(path.read_bytes()) | {"overwritten": None}
    del document["hashed_when_traced"]
    path.write_text(json.dumps(document))
    assert "already traced" in cli("trace", "clip.mp4", "-o", "t.csv")[2]


def test_migrate_comparison_record_fills_only_missing_contents():
    assert migration.migrate_comparison_record({}, ["a"]) == {"contents": ["a"]}
    assert migration.migrate_comparison_record({"contents": ["b"]}, ["a"]) == {"contents": ["b"]}
