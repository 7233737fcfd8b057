"""Division of a recording into segments, and measurement and comparison of their fans."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, override

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daft_jax.results.calibration_record import FrameRange, Layout
from daft_jax.results.frame_differences import MonitoredRecording, find_repeats
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from input_pipeline.geometry.curves import resample_curves
from input_pipeline.geometry.sector import is_same_geometry
from input_pipeline.geometry.sector_detection import SECTOR_SAMPLE_COUNT, find_sector
from input_pipeline.geometry.view import View
from input_pipeline.recordings.recording import (
    Frame,
    FrameFilter,
    Recording,
    UniformFrameSampler,
    accept_all_frames,
)

CUT_RATIO = 1.5  # of a frame's difference to the third largest of its neighbours' differences
CUT_NEIGHBOUR_COUNT = 6  # on each side
MIN_SEGMENT_FRAMES = 3  # for measuring a segment's fan
MIN_REUSED_SAMPLES = 6  # a segment with fewer samples from tracing is read again
SAME_VIEW_IOU = 0.8  # the views of one layout differ by less than this, even if one is mirrored
CONTOUR_STRIDE = 11  # a coarse contour is enough to select the fan
MAX_STORED_ERROR = 1e9  # JSON has no infinity


class SampledRecording(MonitoredRecording):
    """Keeps evenly spaced frames of the latest pass, so that the fan needs no second pass."""

    def __init__(self, recording: Recording, *, keep_differences: bool = False) -> None:
        super().__init__(recording, keep_differences=keep_differences)
        self.samples: dict[int, np.ndarray] = {}  # by frame index
        self.resize_frame_indices: list[int] = []

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        sampler, frame_indices = UniformFrameSampler(SECTOR_SAMPLE_COUNT), list[int]()
        resize_indices, shape = [], None
        for frame in super().iter_frames(frame_filter):
            sampler.add_frame(frame._replace(frame_index=len(frame_indices)))
            if shape != (shape := frame.raw_pixels.shape[:2]) and frame_indices:
                resize_indices.append(frame.frame_index)
            frame_indices.append(frame.frame_index)
            yield frame
        self.samples = dict(zip(frame_indices[:: sampler.stride], sampler.samples, strict=True))
        self.resize_frame_indices = resize_indices

    def iter_segment_samples(self, segments: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Yield evenly spaced frames for each array of frame indices, reading few of them again."""
        reused_samples = [
            [self.samples[index] for index in self.samples if indices[0] <= index <= indices[-1]]
            for indices in segments
        ]
        missing_indices = [
            indices[:: len(indices) // SECTOR_SAMPLE_COUNT + 1]
            if len(samples) < min(MIN_REUSED_SAMPLES, len(indices))
            else indices[:0]
            for indices, samples in zip(segments, reused_samples, strict=True)
        ]
        frame_filter = set(np.concatenate(missing_indices).tolist()).__contains__
        frames = self._inner.iter_frames(frame_filter)
        for indices, samples in zip(missing_indices, reused_samples, strict=True):
            yield [frame.pixels for frame in itertools.islice(frames, len(indices))] or samples

    def find_cuts(self) -> list[int]:
        """Return the index of each frame that differs abruptly from the previous frame."""
        differences = self._row_differences.to_array()
        frame_indices = np.flatnonzero(~np.isnan(differences) & ~find_repeats(differences))
        if self.has_still_images or not len(frame_indices):
            return []
        differences = differences[frame_indices]
        padded_differences = np.pad(differences, CUT_NEIGHBOUR_COUNT)
        windows = sliding_window_view(padded_differences, 2 * CUT_NEIGHBOUR_COUNT + 1)
        # A scanner may blank the screen for a frame, so up to three cuts can be neighbours.
        baselines = np.sort(windows, axis=1)[:, -4]
        return frame_indices[differences > CUT_RATIO * baselines].tolist()

    def find_gaps(self) -> list[int]:
        """Return the index of each frame that follows frames that were not read."""
        is_compared = ~np.isnan(self._row_differences.to_array())
        return np.flatnonzero(~is_compared[:-1] & is_compared[1:])[1:].tolist()


class TongueRows(NamedTuple):
    """The frames of a recording that have a contour."""

    frame_indices: np.ndarray
    views: np.ndarray
    probe_up: np.ndarray
    points: np.ndarray  # [frames, 10, 2]

    @classmethod
    def read(cls, results: Results, result: RecordingResult) -> TongueRows:
        chunks = (chunk[chunk.found] for chunk in results.uncorrected_chunks(result))
        arrays = [
            (chunk.frame, chunk.view, chunk.probe_up, chunk.points[:, ::CONTOUR_STRIDE].copy())
            for chunk in chunks
        ]
        return cls(*map(np.concatenate, zip(*arrays, strict=True)))

    def select_range(self, frame_range: FrameRange) -> TongueRows:
        rows = slice(*np.searchsorted(self.frame_indices, frame_range))
        return TongueRows(*(array[rows] for array in self))

    def find_view_changes(self) -> list[int]:
        has_changed = (self.views[1:] != self.views[:-1]).any(axis=1)
        return self.frame_indices[1:][has_changed | np.diff(self.probe_up)].tolist()


class Segment(NamedTuple):
    """Consecutive frames within which the layout does not change."""

    frame_range: FrameRange
    tongue_count: int  # frames with a contour, at least 1
    view: View  # of the first of them
    probe_up: bool
    layout: Layout
    follows_cut: bool


def measure_layout(frames: Sequence[np.ndarray], rows: TongueRows, pixel_aspect: float) -> Layout:
    """Measure the fan around the contours of `rows` in `frames`, which may be RGB."""
    frames = [
        frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        for frame in frames
        if frame.shape == frames[0].shape
    ]
    contour = resample_curves(np.median(rows.points, axis=0))
    sector = find_sector(frames, contour, pixel_aspect, probe_up=bool(rows.probe_up.mean() > 0.5))
    if sector:
        sector = sector._replace(
            apex_error=min(sector.apex_error, MAX_STORED_ERROR),
            depth_error=min(sector.depth_error, MAX_STORED_ERROR),
            stretch_error=min(sector.stretch_error, MAX_STORED_ERROR),
        )
    return Layout(frames[0].shape[:2], sector)


def has_fan_changed(lhs: Layout, rhs: Layout) -> bool:
    """Return whether two layouts are known to differ."""
    if lhs.frame_size != rhs.frame_size:
        return True
    return bool(lhs.sector and rhs.sector and not is_same_geometry(lhs.sector, rhs.sector))


def has_clear_fan(layout: Layout) -> bool:
    return bool(layout.sector and layout.sector.get_origin())


def is_same_layout(lhs: Segment, rhs: Segment) -> bool:
    """Return whether two segments have the same fan or, if either is unclear, the same view."""
    if lhs.probe_up != rhs.probe_up or has_fan_changed(lhs.layout, rhs.layout):
        return False
    are_clear = has_clear_fan(lhs.layout) and has_clear_fan(rhs.layout)
    return are_clear or lhs.view.compute_iou(rhs.view) > SAME_VIEW_IOU


def iter_segments(
    recording: SampledRecording | None,
    result: RecordingResult,
    rows: TongueRows,
    starts: list[int],
    cuts: list[int],
) -> Iterator[Segment]:
    """Yield each segment that has a tongue. Without `recording`, no fan is measured."""
    stop = max(result.total_frame_count, int(rows.frame_indices[-1]) + 1)
    selections = [
        (frame_range, selection)
        for frame_range in itertools.pairwise(sorted({0, *starts, stop}))
        if len((selection := rows.select_range(frame_range)).frame_indices)
    ]
    frame_indices = [selection.frame_indices for _, selection in selections]
    segment_samples: Iterator[list[np.ndarray]] = itertools.repeat([])
    if recording:
        segment_samples = recording.iter_segment_samples(frame_indices)
    previous_index = 0
    for (frame_range, selection), samples in zip(selections, segment_samples, strict=False):
        layout = Layout(samples[0].shape[:2] if samples else result.frame_size)
        if len(samples) >= MIN_SEGMENT_FRAMES:
            layout = measure_layout(samples, selection, result.pixel_aspect)
        indices, view = selection.frame_indices, View(*selection.views[0].tolist())
        lower, upper = np.searchsorted(cuts, [previous_index, indices[0]], "right")
        yield Segment(frame_range, len(indices), view, selection.probe_up[0], layout, upper > lower)
        previous_index = indices[-1]


def group_segments(segments: Iterator[Segment]) -> list[list[Segment]]:
    """Group the segments by layout. The first segment of a group is one with a fan, if any."""
    groups: list[list[Segment]] = []
    group: list[Segment] = []
    for segment in segments:
        # The view also moves while the tracker searches a faint image, so that needs a cut too.
        if not group or segment.follows_cut or has_fan_changed(group[0].layout, segment.layout):
            matches = (other for other in groups if is_same_layout(other[0], segment))
            if not (group := next(matches, [])):
                groups.append(group)
        group.insert(len(group) if group and group[0].layout.sector else 0, segment)
    return groups
