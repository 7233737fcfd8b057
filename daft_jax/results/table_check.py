"""Checks that a table file holds nothing that its results directory lacks.

Commands read the results directory, and regenerate the table from it. They would ignore, and then
overwrite, an edit of the table or a correction that the journal has lost.
"""

import contextlib
from pathlib import Path

from daft_jax.results.journal import Journal
from daft_jax.results.markings_file import MARKINGS_FILENAME
from daft_jax.results.revisions import is_table_stale, read_table_revision
from daft_jax.results.store import get_record_path, get_results_directory, read_results
from daft_jax.utils.files import write_json
from input_pipeline.errors import InputError
from input_pipeline.utils.fingerprints import get_file_fingerprint
from input_pipeline.utils.provenance import (
    OutputMetadata,
    find_matching_metadata,
    get_metadata_path,
    read_metadata_file,
)

LANDMARKS_WRITER = "trace, as landmarks"
CORRECTABLE_COLUMNS = {"x_px", "y_px", "confidence", "seen"}


def get_table_path(table: Path, table_type: str) -> Path:
    """Return `table` for "contours", and its companion file for "landmarks"."""
    return table if table_type == "contours" else table.with_suffix(f".landmarks{table.suffix}")


def get_metadata_copy_path(table: Path, table_type: str) -> Path:
    """Return the copy of a table's metadata in the results directory, which moves with it."""
    return get_record_path(table).with_suffix(f".{table_type}.metadata")


def find_table_metadata(table: Path, table_type: str = "contours") -> OutputMetadata | None:
    """Return the metadata whose fingerprint the table file has."""
    path = get_table_path(table, table_type)
    return find_matching_metadata(path, get_metadata_copy_path(table, table_type))


def has_metadata_file(table: Path, table_type: str) -> bool:
    metadata_path = get_metadata_path(get_table_path(table, table_type))
    return get_metadata_copy_path(table, table_type).exists() or metadata_path.exists()


def read_table_writer(table: Path) -> str:
    """Return "trace", "correct" or "import": the command that created the table."""
    metadata = read_metadata_file(get_metadata_copy_path(table, "contours"))
    if metadata := metadata or find_matching_metadata(table):
        return metadata.writer
    record = read_results(table).record
    if any(result.corrected for result in record.recordings):
        return "correct"
    return "trace" if record.model_digest else "import"


def find_edited_columns(table: Path, table_type: str = "contours") -> set[str]:
    """Return the columns in which a table file is not known to be the output of its results.

    A file that no metadata matches is compared with the results. If they are equal, metadata is
    written, so that the file may be replaced and is not compared again.
    """
    path = get_table_path(table, table_type)
    if not (path.is_file() and path.stat().st_size and get_record_path(table).exists()):
        return set()
    if find_table_metadata(table, table_type):
        return set()
    from daft_jax.results.table_comparison import find_differing_columns  # Polars is slow to import

    fingerprint = get_file_fingerprint(path)
    if not (columns := find_differing_columns(read_results(table), path, table_type)):
        writer = read_table_writer(table) if table_type == "contours" else LANDMARKS_WRITER
        with contextlib.suppress(OSError):  # the directory may be read-only
            metadata = OutputMetadata(writer, [fingerprint])
            write_json(get_metadata_copy_path(table, table_type), metadata)
    return columns


def check_table_unedited(table: Path) -> None:
    """Raise `InputError` if the table file was edited, as later commands would ignore the edit."""
    if not has_metadata_file(table, "landmarks"):
        find_edited_columns(table, "landmarks")  # prove it now, before a correction outdates it
    if (columns := find_edited_columns(table)) and not has_metadata_file(table, "contours"):
        # Without metadata, these differences may be due to a later marking or correction.
        if (get_results_directory(table) / MARKINGS_FILENAME).exists():
            columns = {name for name in columns if not name.endswith("_mm")}
        if is_table_stale(read_results(table)):
            columns -= CORRECTABLE_COLUMNS
    if columns:
        raise InputError(
            f"{table} has changed since daft-jax wrote it (in {', '.join(sorted(columns))}), and "
            f"the commands would ignore that, as they read {get_results_directory(table).name}. "
            "Rename the edited file to continue without it; no correction or marking is lost. To "
            "omit tokens, use daft-jax mark `exclude` or the manifest; to change contours, use "
            "`daft-jax review`"
        )


def check_corrections_stored(table: Path) -> None:
    """Raise `InputError` if the table file may be the only copy of corrections or markings."""
    if not table.is_file():
        return
    directory = get_results_directory(table)
    if get_record_path(table).exists():
        revision: str | None = read_table_revision(table)
    elif metadata := find_table_metadata(table):
        revision = metadata.revision
    else:
        return  # the file is not replaced in any case
    journal = Journal(directory)
    entry_count, _, markings_hash = (revision or "").partition(" ")
    if revision is None or (revision and not directory.exists()):
        lost_path = directory
    elif entry_count.isdecimal() and journal.read_revision() < int(entry_count):
        lost_path = journal.path
    elif markings_hash and not (directory / MARKINGS_FILENAME).exists():
        lost_path = directory / MARKINGS_FILENAME
    else:
        return
    raise InputError(
        f"{table} may be the only copy of its corrections or markings, as {lost_path} is missing "
        f"or incomplete; restore that, or rename {table.name} to continue without them"
    )
