"""Later commands notice new files in a manifest's directories, and edits of imported files."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from daft_jax import (
    InputError,
    apply_corrections,
    export,
    import_contours,
    load_results,
    trace_study,
)
from tests.helpers import make_tongue_frame


def write_recording(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    frame = make_tongue_frame(seed / 9, seed=seed)[0]
    if path.endswith(".png"):
        Image.fromarray(frame).save(path)
    else:
        np.save(path, [frame] * 2)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trace_row(cell, suffix):
    for seed in (1, 2):
        write_recording(f"ann/{seed}{suffix}", seed)
    Path("study.csv").write_text(f"file,speaker\n{cell},ann\n")
    return trace_study("study.csv", "t.csv")


@pytest.mark.parametrize("is_manifest_recorded", [True, False])
@pytest.mark.parametrize(
    ("cell", "suffix"), [("ann", ".npy"), ("ann/*.npy", ".npy"), ("ann", ".png")]
)
def test_load_results_new_file_of_row_raises_until_traced(cell, suffix, is_manifest_recorded):
    record_path = trace_row(cell, suffix).directory / "record.json"
    if not is_manifest_recorded:
        record = json.loads(record_path.read_bytes())
        record_path.write_text(json.dumps(record | {"manifest": None}))
    Path("ann/notes.txt").write_text("not a recording")
    load_results("t.csv")
    write_recording(f"ann/3{suffix}", 3)
    with pytest.raises(InputError, match="out of date"):
        load_results("t.csv")
    trace_study("study.csv", "t.csv")
    assert sum(len(result.list_files()) for result in load_results("t.csv").record.recordings) == 3


def test_load_results_corrected_copy_reports_new_file_once():
    apply_corrections(trace_row("ann", ".npy"), [], "c.csv")
    write_recording("ann/3.npy", 3)
    for _ in range(2):
        (lost_result,) = load_results("c.csv").record.failed_results
        assert (Path(lost_result.path).name, lost_result.speaker) == ("3.npy", "ann")


def test_load_results_edited_imported_file_raises_unless_absent():
    export(trace_row("ann", ".npy"), "edgetrak", "splines")
    import_contours(path := Path("splines/1.con"), "i.csv")
    load_results("i.csv")
    path.write_text(path.read_text().replace("1", "2", 1))
    with pytest.raises(InputError, match=r"(?s)1\.con has changed.*daft-jax import"):
        load_results("i.csv")
    path.unlink()
    assert len(load_results("i.csv").record.recordings) == 1
