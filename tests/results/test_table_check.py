"""A table file is replaced or bypassed only if its results directory holds all that it does."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from daft_jax import InputError, load_results
from daft_jax.results.journal import Correction
from daft_jax.results.publishing import refresh_table, reserve_tables
from input_pipeline.utils.provenance import METADATA_DIRECTORY
from tests.studies import make_recording, make_results

TABLE = Path("t.csv")
EDITS = {
    "deleted rows": lambda table: table[100:],
    "added row": lambda table: pl.concat([table, table[-1]]),
    "last digit": lambda table: table.with_columns(pl.col("x_px").replace("160.000", "160.001")),
    "millimetres": lambda table: table.with_columns(x_mm=pl.col("y_mm")),
    "text": lambda table: table.with_columns(speaker=pl.lit("bo")),
    "added column": lambda table: table.with_columns(note=pl.lit("x")),
}


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result, contours = make_recording("a", [50, 55, 60], [(0, 0.02, "=a")], speaker="ann")
    contours.points[0, 50, 0] = 160
    return make_results(tmp_path, (result, contours))


def remove_metadata():
    shutil.rmtree(METADATA_DIRECTORY)
    Path("t.csv.daft/record.contours.metadata").unlink()


def add_correction(results):
    correction = Correction(key="key", status="corrected", annotation=None)
    identity = results.get_identity(results.choose(None))
    results.journal.add_corrections([(identity, {1: correction})])


@pytest.mark.parametrize("has_metadata", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_table_is_neither_replaced_nor_ignored(edit, has_metadata):
    if not has_metadata:
        remove_metadata()
    EDITS[edit](pl.read_csv(TABLE, infer_schema=False)).write_csv(TABLE)
    with pytest.raises(InputError, match="write to another name"):
        reserve_tables(TABLE, "trace")
    with pytest.raises(InputError, match="has changed since daft-jax wrote it"):
        load_results(TABLE)
    TABLE.rename("edited.csv")
    assert load_results(TABLE).choose(None).frame_count == 3


def test_unedited_table_with_other_line_ends_and_no_metadata_is_updated(results):
    remove_metadata()
    TABLE.write_bytes(TABLE.read_bytes().replace(b"\n", b"\r\n"))
    add_correction(load_results(TABLE))
    refresh_table(TABLE)
    assert pl.read_csv(TABLE)["x_px"].null_count() == 100


@pytest.mark.parametrize(
    "lose_journal",
    [
        lambda: shutil.rmtree("t.csv.daft"),
        lambda: Path("t.csv.daft/edits.sqlite").write_bytes(b""),
        lambda: Path("t.csv.daft/edits.sqlite").unlink(),
    ],
)
def test_table_with_only_copy_of_correction_is_not_replaced(results, lose_journal):
    add_correction(results)
    refresh_table(TABLE)
    lose_journal()
    with pytest.raises(InputError, match="only copy"):
        reserve_tables(TABLE, "trace")
    with pytest.raises(InputError, match=r"only copy|t\.csv\.daft beside it"):
        load_results(TABLE)


def test_table_without_corrections_or_results_directory_may_be_replaced():
    shutil.rmtree("t.csv.daft")
    assert reserve_tables(TABLE, "trace")["contours"].path == TABLE
