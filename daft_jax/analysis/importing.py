"""Import of other programs' contours as a table of results that every command accepts."""

import collections
import functools
from pathlib import Path

import numpy as np

from daft_jax import __version__
from daft_jax.analysis.imported_results import build_paired_result, iter_standalone_results
from daft_jax.analysis.pairing import RecordingMatcher
from daft_jax.corpus.inputs import record_manifest
from daft_jax.corpus.manifest import ManifestEntry, read_manifest
from daft_jax.corpus.refresh import refresh_results
from daft_jax.results.calibration_check import check_calibration
from daft_jax.results.frame_differences import get_differences_path
from daft_jax.results.input_files import InputFile, to_absolute_path
from daft_jax.results.markings import Markings
from daft_jax.results.publishing import (
    lock_table,
    publish_results,
    remove_unused_files,
    reserve_tables,
)
from daft_jax.results.record import Record, RecordingResult
from daft_jax.results.rows import write_rows
from daft_jax.results.store import Results, build_file_stem
from daft_jax.results.table_io import TABLE_SUFFIXES
from daft_jax.results.voice_activity import copy_speech_intervals
from daft_jax.tracking.contours import Contours
from daft_jax.tracking.settings import TraceSettings
from daft_jax.utils.files import check_suffix, write_bytes
from daft_jax.utils.streams import iter_with_progress
from input_pipeline.annotations.spline_rows import DEFAULT_SPLINE_NAME
from input_pipeline.annotations.splines import read_splines
from input_pipeline.errors import InputError
from input_pipeline.recordings.inputs import Inputs, as_input_iterable, expand_glob
from input_pipeline.utils.fingerprints import compute_short_hash, get_file_fingerprint


def import_contours(
    files: Inputs,
    output: str | Path,
    like: Results | None = None,
    settings: TraceSettings | None = None,
    *,
    manifest: str | Path | None = None,
    first_frame: int | None = None,
    con_scale: float = 1.0,
    spline: str = DEFAULT_SPLINE_NAME,
) -> Results:
    """Import contours from AAA, EdgeTrak, GetContours, DeepEdge or DeepLabCut as a table.

    Args:
        files: One or more paths or glob patterns. Must be empty if `manifest` is specified.
        output: The table to write, ending in `.csv` or `.parquet`.
        like: Results of the same recordings. The contours inherit their frames, scale, tiers,
            manifest and markings, and can then be compared with them by `agreement`.
        settings: Supplies `mm_per_px`, `origin`, `frame_rate`, `tip` and `tiers` where neither
            the files nor `like` do. For a file in millimetres, `origin` is in millimetres too.
        manifest: A manifest with a row for each file, as an alternative to `files` and `like`.
        first_frame: The zero-based index in the recording of the files' first frame.
        con_scale: The factor by which EdgeTrak multiplied pixel coordinates when it saved them.
        spline: A substring of the name of the AAA spline, MATLAB variable or DeepLabCut individual
            to read. For DeepLabCut's body parts, it may be a comma-separated list.

    Returns:
        The results that were written to `output`.

    Raises:
        InputError: If the arguments conflict, or a file is unreadable, has no contour, or matches
            no recording of `like`. With `like` or `tiers`, also if a frame has two contours.
    """
    table_path, settings = Path(output), (settings or TraceSettings()).validate()
    check_suffix(table_path, TABLE_SUFFIXES)
    outputs = reserve_tables(table_path, "import")
    if like and (settings.mm_per_px or settings.frame_rate or settings.tiers or manifest):
        raise InputError("`like` supplies the scale, times, tiers and manifest, so omit those")
    patterns = map(Path, as_input_iterable(files))
    paths = dict.fromkeys(
        path for pattern in patterns for path in expand_glob(pattern) or [pattern]
    )
    if bool(paths) == bool(manifest):
        raise InputError("name the files, or give `manifest`, but not both")
    entries = [ManifestEntry(path, settings, {}, False) for path in paths]
    like = like and refresh_results(like)
    manifest_file = like.record.manifest if like else None
    if manifest:
        manifest_file = record_manifest(manifest)
        entries = read_manifest(manifest, settings, lists_contour_files=True)
    if not 0 < con_scale < np.inf:
        raise InputError("`con_scale` must be above 0")

    inputs = [
        (entry, splines)
        for entry in iter_with_progress(entries)
        for splines in read_splines(entry.path, [spline])
    ]
    record = Record(daft_jax=__version__, model="imported", model_digest="", settings=settings)
    record.manifest = manifest_file
    results, matcher = Results(table_path, record), RecordingMatcher(like) if like else None
    if like:
        record.settings = like.record.settings
    labelled_paths = collections.Counter(entry.path for entry, _ in inputs if entry.settings.tiers)
    for path, recording_count in labelled_paths.items():
        if recording_count > 1:
            raise InputError(
                f"{path} contains {recording_count} recordings, so one TextGrid cannot label it"
            )

    get_fingerprint = functools.cache(get_file_fingerprint)
    results_by_path = collections.defaultdict[Path, list[RecordingResult]](list)
    with lock_table(table_path):
        for entry, splines in iter_with_progress(inputs):
            if (path := entry.path).suffix.lower() == ".con":
                splines.knots /= con_scale
            if matcher:
                reference = matcher.match_recording(path, splines, is_only_input=len(inputs) == 1)
                imported = [
                    build_paired_result(path, splines, matcher, reference, settings, first_frame)
                ]
            else:
                imported = list(
                    iter_standalone_results(entry, splines, first_frame or 0, get_fingerprint(path))
                )
            for result, contours in imported:
                result.imported_file = InputFile(
                    str(to_absolute_path(path)), fingerprint=get_fingerprint(path)
                )
                add_result(results, result, contours)
                results_by_path[path].append(result)
            if matcher and (source := get_differences_path(matcher.results, reference)).exists():
                write_bytes(get_differences_path(results, result), source.read_bytes())
        for path, file_results in results_by_path.items():
            check_file_results(results, path, file_results, is_paired=bool(like))
        if like:
            Markings(like).copy_to(results)
            copy_speech_intervals(like, results)
        publish_results(results, outputs)
        remove_unused_files(results)
    return results


def add_result(results: Results, result: RecordingResult, contours: Contours) -> None:
    """Write `contours` as the rows of `result`, and append that to the record of `results`."""
    content_hash = compute_short_hash(contours.points.tobytes() + contours.time_s.tobytes())
    key = [result.path, result.fingerprints, content_hash]
    result.file_stem = build_file_stem(Path(result.path), key)
    result.frame_count, result.declined_count = len(contours), int((~contours.found).sum())
    write_rows([contours], results.get_rows_path(result))
    results.record.recordings.append(result)


def check_file_results(
    results: Results, path: Path, file_results: list[RecordingResult], *, is_paired: bool
) -> None:
    """Raise `InputError` if the file `path` gave no contour, or has an implausible scale.

    Unless `is_paired`, the file has one scale, so one short curve must not cause a refusal.
    """
    found_results = [
        result for result in file_results if result.declined_count < result.frame_count
    ]
    if not found_results:
        raise InputError(f"{path} has no contour")
    errors = []
    for result in found_results:
        try:
            check_calibration(results, result, result.scale)
        except InputError as error:
            errors.append(error)
    if errors and (is_paired or 2 * len(errors) > len(found_results)):
        hint = ", and `con_scale`" if path.suffix.lower() == ".con" else ""
        raise InputError(f"{errors[0]}{hint}") from errors[0]
