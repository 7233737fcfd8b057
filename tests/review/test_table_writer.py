"""Tests that the table's file follows the journal, through `TableWriter` and its watchdog."""

import queue
import shutil
import subprocess
import sys
import time

import polars as pl
import pytest

from daft_jax.results import publishing
from daft_jax.results.journal import Correction
from daft_jax.review.server import serve
from input_pipeline.errors import InputError
from tests.helpers import FIXTURE_DIRECTORY, wait_until


def read_table_y(path, frame_index):
    """Return the y coordinate of a frame's first point in a CSV file."""
    return pl.read_csv(path).filter(frame=frame_index)["y_px"][0]


def test_table_files_follow_correction_and_revert(results, create_client):
    original_bytes = results.table.read_bytes()
    with serve(results.table) as url:
        create_client(url).post_correction(3, 100)
    assert read_table_y(results.table, 3) == 100
    assert read_table_y(results.table.with_suffix(".landmarks.csv"), 3) == 100
    with serve(results.table) as url:
        create_client(url).post_correction(3, None, verdict="reverted")
    assert results.table.read_bytes() == original_bytes


def test_table_modified_by_user_is_not_overwritten(results, create_client):
    with serve(results.table) as url:
        results.table.write_text("user's notes")
        create_client(url).post_correction(3, 100)
    assert results.table.read_text() == "user's notes"
    assert results.contours(results.choose("talk")).points[3, 50, 1] == 100


def test_watchdog_updates_table_after_app_is_killed(results, create_client):
    command = [sys.executable, "-m", "daft_jax", "review", results.table, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            create_client(process.stdout.readline().strip()).post_correction(3, 100)
        finally:
            process.kill()
    assert results.contours(results.choose("talk")).points[3, 50, 1] == 100
    wait_until(lambda: read_table_y(results.table, 3) == 100)


def test_stale_table_is_updated_by_next_session(results):
    correction = Correction(key="k", status="corrected", annotation=None)
    identity = results.get_identity(results.choose("talk"))
    results.journal.add_corrections([(identity, {3: correction})])
    with serve(results.table):
        pass
    assert read_table_y(results.table, 3) is None


def test_table_lock_waits_for_refresh_but_fails_on_other_writer(client, results, monkeypatch):
    events = queue.SimpleQueue()

    def write_tables_slowly(*_):
        events.put("started")
        time.sleep(0.2)
        events.put("finished")

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "write_tables", write_tables_slowly)
        client.post_correction(3, 100)
        assert events.get(timeout=60) == "started"
        with publishing.lock_table(results.table):
            assert events.get_nowait() == "finished"
            with pytest.raises(InputError, match="another process is writing"):
                publishing.refresh_table(results.table)


def test_format_1_table_is_updated_with_correction(tmp_path, create_client):
    table = shutil.copytree(FIXTURE_DIRECTORY / "format-1", tmp_path / "stored") / "out.csv"
    with serve(table) as url:
        create_client(url).post_correction(1, 100)
    assert read_table_y(table, 1) == 100
