"""Detection of recordings that were added to a directory or pattern that a manifest names."""

import collections
import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from daft_jax.corpus.manifest import ManifestEntry, resolve_manifest_path
from daft_jax.results.input_files import to_absolute_path
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from input_pipeline.errors import escape_invalid_utf8
from input_pipeline.recordings import inputs
from input_pipeline.recordings.images import list_images


def iter_new_entries(results: Results) -> Iterator[ManifestEntry]:
    """Yield an entry for each file that a row of the manifest covers, and `results` lack."""
    record = results.record
    if not (record.manifest and record.model_digest) or results.is_shard:
        return
    if not (manifest_path := Path(record.manifest.path)).is_file():
        return
    results_by_row = collections.defaultdict[str, list[RecordingResult]](list)
    for result in (*record.recordings, *record.failed_results):
        results_by_row[result.manifest_file].append(result)
    for manifest_file, row_results in results_by_row.items():
        row_path = resolve_manifest_path(manifest_file, manifest_path.parent)
        if manifest_file and not row_path.is_file():
            settings, columns = results.get_settings(row_results[0]), row_results[0].columns
            for path in list_new_files([row_path], row_results):
                yield ManifestEntry(path, settings, columns, True, manifest_file)


def list_new_files(row_paths: list[Path], row_results: list[RecordingResult]) -> list[Path]:
    """Return the recordings and images that match `row_paths`, and are not in `row_results`."""
    if not row_paths:
        return []
    known_paths = {Path(result.path) for result in row_results if not result.images}
    known_paths |= {file for result in row_results for file in result.list_files()}
    known_ids = set(map(inputs.get_file_id, known_paths))

    def is_new(path: Path) -> bool:
        return (
            inputs.get_file_id(path) not in known_ids
            and Path(escape_invalid_utf8(to_absolute_path(path))) not in known_paths
        )

    new_files: list[Path] = []
    with suppress_messages(inputs.logger), contextlib.suppress(OSError):
        paths = (path for row_path in row_paths for path in inputs.expand_input(row_path))
        for path in filter(is_new, paths):
            new_files += filter(is_new, list_images(path)) if path.is_dir() else [path]
    return new_files


@contextlib.contextmanager
def suppress_messages(logger: logging.Logger) -> Iterator[None]:
    """Discard the messages of `logger`, which tracing has already shown."""

    def reject_record(_record: logging.LogRecord) -> bool:
        return False

    logger.addFilter(reject_record)
    try:
        yield
    finally:
        logger.removeFilter(reject_record)
