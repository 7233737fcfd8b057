"""Comparison of a `.ult` recording's parameter file with the result that was traced with it."""

import contextlib
from pathlib import Path

import numpy as np

from daft_jax.results.input_files import resolve_relative_path
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from input_pipeline.errors import InputError
from input_pipeline.recordings.sidecars import find_sidecar
from input_pipeline.recordings.ult import (
    PARAMETER_SUFFIXES,
    PLAUSIBLE_DEPTH_RANGE_MM,
    ScanParameters,
    read_parameters,
)
from input_pipeline.utils.fingerprints import get_file_fingerprint

TIME_TOLERANCE_S = 1e-6


def find_parameter_file(recording_path: Path) -> Path | None:
    if recording_path.suffix.lower() == ".ult":
        with contextlib.suppress(OSError):  # the directory is missing
            return find_sidecar(recording_path, *PARAMETER_SUFFIXES)
    return None


def find_changed_parameter_file(results: Results, result: RecordingResult) -> Path | None:
    """Return the parameter file of `result`, if it exists and may have changed since tracing."""
    path = Path(result.path)
    if path.suffix.lower() == ".ult" and not path.exists():
        path = resolve_relative_path(result.relative_path, results.table.resolve().parent) or path
    parameter_file = find_parameter_file(path)
    if parameter_file and get_file_fingerprint(parameter_file) != result.parameter_fingerprint:
        return parameter_file
    return None


def has_depth_changed(results: Results, result: RecordingResult, parameter_file: Path) -> bool:
    """Return True if `parameter_file` may give `result` another scale.

    Raises:
        InputError: The file is invalid, or changes the fan or the frame times.
    """
    settings = results.get_settings(result)
    parameters = read_parameters(parameter_file, settings.depth_mm)
    if result.scan not in (None, parameters.geometry):
        raise InputError(f"the fan in {parameter_file} has changed since it was traced")
    if have_times_changed(results, result, parameters):
        raise InputError(f"the frame times in {parameter_file} have changed since it was traced")
    if settings.depth_mm:
        if result.parameter_fingerprint:  # whether `depth_mm` applies depends on all the inputs
            raise InputError(f"{parameter_file} has changed since it was traced with `depth_mm`")
        return False
    min_depth_mm, max_depth_mm = PLAUSIBLE_DEPTH_RANGE_MM
    if not min_depth_mm <= parameters.depth_mm <= max_depth_mm:
        return result.scale is not None
    return result.notes.get("depth_mm") != round(parameters.depth_mm, 2)


def have_times_changed(
    results: Results, result: RecordingResult, parameters: ScanParameters
) -> bool:
    results.check_rows(result)
    rows = np.load(results.get_rows_path(result), mmap_mode="r")
    rows = rows[[0, -1]] if len(rows) else rows
    start_s = parameters.first_time_s + results.get_settings(result).time_offset
    expected_times_s = start_s + rows["frame"] / parameters.frame_rate
    return not np.allclose(rows["time_s"], expected_times_s, rtol=0, atol=TIME_TOLERANCE_S)
