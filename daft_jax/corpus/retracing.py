"""Preservation of raters' work when a table is traced again."""

from pathlib import Path

from daft_jax.results.journal import MAIN_LAYER, Journal
from daft_jax.results.markings import Markings
from daft_jax.results.record import RecordingResult
from daft_jax.results.recording_keys import compute_path_key
from daft_jax.results.store import Results, get_record_path, read_results
from input_pipeline.errors import InputError


def read_previous_results(table: Path) -> Results | None:
    """Return the results that tracing to `table` would replace, if there are any."""
    if not get_record_path(table).exists():
        return None
    try:
        return read_results(table)
    except InputError as error:
        if not table.exists():
            return None
        raise InputError(
            f"{table} may hold corrections, so write to another name, or delete it first: {error}"
        ) from error


def persist_rater_work(results: Results) -> None:
    """Store by fingerprint the corrections and markings that only the old results identify.

    Raises:
        InputError: A recording that has some cannot be identified, so they would be lost.
    """
    recordings = results.record.recordings
    if all(result.hashed_when_traced and not result.overwritten_frames for result in recordings):
        return
    from daft_jax.results.corrections import persist_corrections  # rarely needed, so not preloaded

    markings = Markings(results)
    for result in recordings:
        if not result.fingerprints and results.table.exists() and has_rater_work(markings, result):
            raise InputError(
                f"{result.path} is missing, or is newer than its contours in {results.table}, so "
                "tracing would lose its corrections or markings; restore the file with its "
                "modification time, or trace to another name"
            )
    try:
        persist_corrections(results)
    except InputError:
        if results.table.exists():  # deleting the table is consent to losing them
            raise
    markings.rekey_entries()


def has_rater_work(markings: Markings, result: RecordingResult) -> bool:
    results, content = markings.results, markings.content
    identity = results.get_identity(result)
    marked_keys = {marking.source_key for marking in content.markings}
    marked_keys |= {exclusion.recording for exclusion in content.exclusions}
    return compute_path_key(result) in marked_keys or any(
        Journal(results.directory, layer).read_latest([identity])[0]
        for layer in (MAIN_LAYER, *results.journal.list_second_raters())
    )
