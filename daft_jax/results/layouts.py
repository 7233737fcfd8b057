"""Measurement of a recording's fan, separately for each screen layout that the recording has.

A new depth or zoom makes a frame differ abruptly from the previous one, or moves the tracker's
view. The recording is split at such frames, and the fans of the segments are compared. If the fan
changes without such a frame, the recording is split at regular intervals too.
"""

import contextlib
import itertools

import msgspec
import numpy as np

from daft_jax.results.calibration_record import Layout, merge_ranges
from daft_jax.results.layout_drift import group_drifting_segments, may_fan_drift
from daft_jax.results.layout_segments import (
    MIN_SEGMENT_FRAMES,
    SampledRecording,
    Segment,
    TongueRows,
    group_segments,
    iter_segments,
    measure_layout,
)
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.utils.files import write_json
from daft_jax.utils.streams import iter_with_progress, map_in_parallel
from input_pipeline.errors import InputError
from input_pipeline.geometry.scanlines import FAN_RADIUS_PX
from input_pipeline.geometry.sector import Sector, share_sectors

MIN_FIRST_LAYOUT_FRACTION = 0.2  # of the contours; a shorter start shows the scanner being set up


def build_layouts(groups: list[list[Segment]], result: RecordingResult) -> list[Layout]:
    """Return each group's layout. The first is the earliest or, if that is brief, the longest."""
    starts = sorted(segment.frame_range[0] for group in groups for segment in group)
    # Frames without a tongue belong to the preceding segment.
    boundaries = [0, *starts[1:], max(result.total_frame_count, starts[-1] + 1)]
    frame_ranges = dict(zip(starts, itertools.pairwise(boundaries), strict=True))
    layouts = [
        Layout(
            group[0].layout.frame_size,
            share_sectors([segment.layout.sector for segment in group])[0],
            merge_ranges(frame_ranges[segment.frame_range[0]] for segment in group),
        )
        for group in groups
    ]
    tongue_counts = [sum(segment.tongue_count for segment in group) for group in groups]
    if tongue_counts[0] < MIN_FIRST_LAYOUT_FRACTION * sum(tongue_counts):
        layouts.insert(0, layouts.pop(int(np.argmax(tongue_counts))))
    return layouts


def find_layouts(
    results: Results, result: RecordingResult, recording: SampledRecording | None
) -> list[Layout]:
    """Return the layouts of a recording whose rows are stored, the preferred one first.

    Args:
        results: The table.
        result: The recording's result.
        recording: The recording, after a pass over its frames. If it is None, the fans are not
            measured, and each change of the view counts as a cut.
    """
    if (layouts := get_known_layouts(result)) is not None:
        return layouts
    rows = TongueRows.read(results, result)
    if not len(rows.frame_indices):
        return [Layout(result.frame_size)]
    starts = rows.find_view_changes()
    cuts = recording.find_cuts() if recording else [] if result.images else list(starts)
    if recording:
        # Alone, a cut matters only if the fan is measurable on both sides of it.
        row_indices = np.searchsorted(rows.frame_indices, cuts)
        side_counts = np.minimum(row_indices, len(rows.frame_indices) - row_indices)
        starts += itertools.compress(cuts, side_counts >= MIN_SEGMENT_FRAMES)
        starts += recording.resize_frame_indices
    groups = group_segments(iter_segments(recording, result, rows, starts, cuts)) if starts else []
    group_ranges = [[segment.frame_range for segment in group] for group in groups]
    if recording and any(
        may_fan_drift(recording, rows, frame_ranges)
        for frame_ranges in group_ranges or [[(0, result.total_frame_count)]]
    ):
        groups = group_drifting_segments(recording, result, rows, starts, cuts) or groups
    if len(groups) > 1:
        return build_layouts(groups, result)
    if groups:
        longest = max(groups[0], key=lambda segment: segment.tongue_count)
        if longest.layout.sector and 4 * longest.tongue_count > 3 * len(rows.frame_indices):
            return [longest.layout]  # saves a third measurement
    if recording is None:
        return [Layout(result.frame_size)]
    return [measure_layout(list(recording.samples.values()), rows, result.pixel_aspect)]


def get_known_layouts(result: RecordingResult) -> list[Layout] | None:
    """Return the layouts, unless they have to be measured in the frames."""
    if scan := result.scan:
        face_radius = scan.zero_offset / scan.samples_per_px
        return [Layout(result.frame_size, Sector(scan.apex, face_radius, FAN_RADIUS_PX))]
    if result.is_raw_scan or not (result.has_recording and result.frame_count):
        return [Layout(result.frame_size)]
    return result.layouts


def measure_stored_result(results: Results, result: RecordingResult) -> list[Layout]:
    """Return the layouts of a result that was stored without them, and cache them beside it."""
    cache_path = results.get_rows_path(result).with_suffix(".layouts")
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cache_path.read_bytes(), type=list[Layout])
    try:
        recording = SampledRecording(results.open_recording(result))
        for _ in recording.iter_frames():
            pass
    except InputError:  # the recording is missing or has changed
        layouts = find_layouts(results, result, None)
        return [msgspec.structs.replace(layout, is_measured=False) for layout in layouts]
    layouts = find_layouts(results, result, recording)
    with contextlib.suppress(OSError):  # the directory may be read-only
        write_json(cache_path, layouts)
    return layouts


def load_layouts(results: Results, *, measure: bool) -> dict[str, list[Layout]]:
    """Return each recording's layouts by file stem. `measure` finds those that were not stored."""
    recordings = results.record.recordings
    layouts_by_stem = {
        result.file_stem: get_known_layouts(result) or [Layout(result.frame_size)]
        for result in recordings
    }
    pending = [result for result in recordings if measure and get_known_layouts(result) is None]
    if pending:
        measurements = map_in_parallel(
            lambda result: (result.file_stem, measure_stored_result(results, result)), pending
        )
        layouts_by_stem.update(iter_with_progress(measurements, len(pending)))
    return layouts_by_stem
