"""Recording, in a result, of the manifest row and the TextGrid that it came from."""

import contextlib
from copy import replace
from pathlib import Path

from daft_jax.corpus.manifest import ManifestEntry
from daft_jax.results.input_files import InputFile, to_absolute_path
from daft_jax.results.record import Record, RecordingResult
from daft_jax.results.store import Results
from input_pipeline.annotations.textgrid import read_tiers
from input_pipeline.errors import InputError, escape_invalid_utf8, wrap_decode_errors
from input_pipeline.recordings.images import ImageSequencePath


def record_manifest(path: str | Path) -> InputFile | None:
    """Return a reference to a manifest, or None if it is a pipe, which can be read only once."""
    with wrap_decode_errors(Path(path), "cannot be read"):
        return InputFile.from_path(Path(path)) if Path(path).is_file() else None


def record_entry(result: RecordingResult, entry: ManifestEntry) -> None:
    """Set the columns, settings, tiers and TextGrid of a new `result` from `entry`."""
    result.file_columns = {
        name: text for name, text in result.columns.items() if not entry.columns.get(name)
    }
    result.columns = merge_columns(result, entry)
    result.settings, result.manifest_file = entry.settings, entry.manifest_file
    if textgrid_path := entry.settings.find_textgrid(entry.path):
        result.textgrid = InputFile.from_path(textgrid_path)
        result.tiers = read_tiers(textgrid_path, entry.settings.tiers)


def merge_columns(result: RecordingResult, entry: ManifestEntry) -> dict[str, str]:
    """Return the entry's columns. For imported contours, empty cells leave the file's values."""
    if result.has_recording:
        return entry.columns
    return result.file_columns | {name: text for name, text in entry.columns.items() if text}


def add_failed_result(record: Record, entry: ManifestEntry) -> None:
    """Add a result without rows for `entry`, so that its tokens can be reported as lost."""
    result = RecordingResult(
        source=escape_invalid_utf8(entry.path),
        path=escape_invalid_utf8(to_absolute_path(entry.path)),
        file_stem="",
    )
    with contextlib.suppress(InputError, OSError):  # the TextGrid may be the cause of the failure
        record_entry(result, entry)
    if not result.tiers or result.source != str(entry.path):
        result.textgrid = None
    record.failed_results.append(result)


def rebuild_entry(results: Results, result: RecordingResult) -> ManifestEntry:
    """Return the entry that `result` was traced from, with the current paths of its files."""
    settings, source = results.get_settings(result), Path(result.source)
    if settings.textgrid and result.textgrid:
        settings = replace(settings, textgrid=result.textgrid.path)
    is_source_valid = source.exists() and to_absolute_path(source) == Path(result.path)
    path = source if is_source_valid else Path(result.path)
    if result.images:
        path = ImageSequencePath(path, [path / file.name for file in result.list_files()])
    return ManifestEntry(
        path, settings, result.columns, result.has_embedded_scale, result.manifest_file
    )
