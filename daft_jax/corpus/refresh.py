"""Loading of results that reflect their inputs as they are now. All later commands start here."""

import contextlib
import logging
from pathlib import Path

from daft_jax.corpus.calibration import update_stored_scales
from daft_jax.corpus.input_changes import apply_input_changes
from daft_jax.corpus.manifest_changes import check_unrecorded_manifest
from daft_jax.results.markings import apply_calibration
from daft_jax.results.revisions import has_stale_calibration
from daft_jax.results.store import Results, read_results
from daft_jax.results.table_check import (
    check_corrections_stored,
    check_table_unedited,
    read_table_writer,
)
from input_pipeline.errors import InputError

logger = logging.getLogger(__name__)

REMEDIES = {
    "trace": "run the same `daft-jax trace` command again, which keeps all corrections",
    "correct": "trace the original table again and repeat `daft-jax correct`",
    "import": "run the same `daft-jax import` command again",
}


def load_current_results(table: str | Path) -> Results:
    """Read the results of `table`, and apply and save any changes of its inputs.

    Raises:
        InputError: The results are unreadable, the table file holds something that they lack, or
            a change of an input cannot be applied without tracing.
    """
    results = read_results(table)
    check_table_file(results.table)
    try:
        check_unrecorded_manifest(results)
        current_results, is_changed = apply_input_changes(results)
    except (InputError, OSError) as error:
        remedy = REMEDIES.get(read_table_writer(results.table), REMEDIES["trace"])
        raise InputError(
            f"{table} is out of date: {error}\nUndo that change, or {remedy}"
        ) from error
    if update_stored_scales(current_results) or is_changed or has_stale_calibration(results):
        save_refreshed_results(results, current_results)
    return apply_calibration(current_results)


def refresh_results(results: Results | str | Path) -> Results:
    """Return `results` itself if it reflects its inputs, or else the table's current results."""
    if not isinstance(results, Results):
        return load_current_results(results)
    check_table_file(results.table)
    with contextlib.suppress(InputError, OSError):  # the table may have been traced again since
        if not (apply_input_changes(results)[1] or has_stale_calibration(results)):
            return results
    return load_current_results(results.table)


def check_table_file(table: Path) -> None:
    check_corrections_stored(table)
    check_table_unedited(table)


def save_refreshed_results(old_results: Results, results: Results) -> None:
    """Rewrite the table and its record. If that is impossible, each load repeats the refresh."""
    from daft_jax.results import publishing  # Polars is slow to import

    table = results.table
    try:
        with publishing.get_refresh_lock(table), publishing.lock_table(table):
            if read_results(table).record == old_results.record:  # no concurrent trace replaced it
                publishing.publish_results(results, publishing.reserve_existing_tables(results))
                logger.info("updated %s to its current inputs and scales", table)
    except (InputError, OSError) as error:
        logger.warning(
            "warning: the current inputs and scales are used, but %s keeps the old ones: %s",
            table,
            error,
        )
