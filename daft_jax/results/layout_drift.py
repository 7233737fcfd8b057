"""Detection of changes of layout that no abrupt frame marks: gradual ones, and those in gaps."""

import itertools
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from daft_jax.results.calibration_record import FrameRange, Layout, is_in_ranges, merge_ranges
from daft_jax.results.layout_segments import (
    MIN_SEGMENT_FRAMES,
    SampledRecording,
    Segment,
    TongueRows,
    group_segments,
    has_clear_fan,
    has_fan_changed,
    iter_segments,
    measure_layout,
)
from daft_jax.results.record import RecordingResult
from daft_jax.tracking.temporal_repair import CONTEXT_FRAMES

THUMBNAIL_SIZE = (80, 60)  # width and height
SUBSAMPLED_HEIGHT = 240  # larger frames are strided before they are averaged, which is faster
PATCH_KERNEL = np.ones((3, 3), np.uint8)  # the smallest area of background, in thumbnail pixels
MAX_BACKGROUND_RANGE = 2  # grey levels by which compression varies the background
MIN_LEVEL_CHANGE = 16  # grey levels
MIN_CHANGED_FRACTION = 0.006  # of a thumbnail's pixels
DRIFT_PART_COUNT = 4  # of the samples, whose fans are compared to detect a gradual change
DRIFT_SEGMENT_FRAMES = 8
MAX_DRIFT_SEGMENT_COUNT = 64


def create_thumbnail(frame: np.ndarray) -> np.ndarray:
    stride = max(len(frame) // SUBSAMPLED_HEIGHT, 1)
    return cv2.resize(frame[::stride, ::stride], THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)


def find_background(minimum: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    """Return a mask of the patches that are flat and static, given each pixel's temporal range."""
    patch_ranges = cv2.dilate(maximum, PATCH_KERNEL) - cv2.erode(minimum, PATCH_KERNEL)
    return cv2.erode(patch_ranges, PATCH_KERNEL) <= MAX_BACKGROUND_RANGE


def compute_changed_fraction(sample_groups: Sequence[Sequence[np.ndarray]]) -> float:
    """Return the fraction of pixels that are background in one group, and never in another."""
    stacks = [np.array(list(map(create_thumbnail, group)), np.int16) for group in sample_groups]
    minima = np.array([stack.min(axis=0) for stack in stacks])
    maxima = np.array([stack.max(axis=0) for stack in stacks])
    is_background = np.array(list(map(find_background, minima, maxima, strict=True)))
    level_changes = np.maximum(minima.max(axis=0) - maxima, minima - maxima.min(axis=0))
    return float((is_background & (level_changes >= MIN_LEVEL_CHANGE)).any(axis=0).mean())


def has_background_changed(sample_groups: Sequence[Sequence[np.ndarray]]) -> bool:
    """Return whether the static background differs between groups of frames.

    A fan that moves or changes its size covers or uncovers background. A moving shadow can do so
    too, so only a measurement of the fan confirms a change.
    """
    return compute_changed_fraction(sample_groups) >= MIN_CHANGED_FRACTION


def find_comparable_layouts(layouts: Sequence[Layout]) -> list[bool]:
    """Return a mask of the layouts with a clear fan, and with its far edge if any has that."""
    has_far_edge = [bool(layout.sector and layout.sector.far_radius) for layout in layouts]
    needs_far_edge = any(has_far_edge)
    return [
        has_clear_fan(layout) and is_visible == needs_far_edge
        for layout, is_visible in zip(layouts, has_far_edge, strict=True)
    ]


def may_fan_drift(
    recording: SampledRecording, rows: TongueRows, frame_ranges: Iterable[FrameRange]
) -> bool:
    """Return whether the fan may change within `frame_ranges`, gradually or in a gap."""
    frame_ranges = merge_ranges(frame_ranges)
    frame_indices = np.concatenate([rows.select_range(span).frame_indices for span in frame_ranges])
    # If frames are selected, most samples are their neighbours, which have no rows.
    sample_indices = np.array(list(recording.samples), int)
    lower_rows = np.searchsorted(frame_indices, sample_indices - CONTEXT_FRAMES)
    upper_rows = np.searchsorted(frame_indices, sample_indices + CONTEXT_FRAMES, "right")
    is_in_range = is_in_ranges(sample_indices, frame_ranges)
    sample_indices = sample_indices[is_in_range & (upper_rows > lower_rows)]
    part_count = min(len(sample_indices) // MIN_SEGMENT_FRAMES, DRIFT_PART_COUNT)
    if part_count < 2 or recording.has_still_images:
        return False
    parts = np.array_split(sample_indices, part_count)
    part_samples = [[recording.samples[index] for index in part] for part in parts]
    if not has_background_changed(part_samples):
        return False
    rows = rows.select_range((frame_indices[0], frame_indices[-1] + 1))
    layouts = [measure_layout(samples, rows, recording.pixel_aspect) for samples in part_samples]
    is_changed = any(itertools.starmap(has_fan_changed, itertools.combinations(layouts, 2)))
    return is_changed or not all(find_comparable_layouts(layouts))  # a change blurs the fan


def subdivide_segments(rows: TongueRows, starts: list[int]) -> list[int]:
    """Return `starts`, and those of short segments of equal length between them."""
    row_count = len(rows.frame_indices)
    step = max(min(row_count // 6, DRIFT_SEGMENT_FRAMES), MIN_SEGMENT_FRAMES)
    step = max(step, row_count // MAX_DRIFT_SEGMENT_COUNT)
    runs = np.split(rows.frame_indices, np.searchsorted(rows.frame_indices, sorted(starts)))
    parts = (part for run in runs for part in np.array_split(run, len(run) // step or 1)[1:])
    return starts + [int(part[0]) for part in parts]


def group_stable_segments(segments: list[Segment]) -> list[list[Segment]] | None:
    """Group the segments by fan, or return None if there are not two different fans.

    Each segment within which the fan may be changing forms a group of its own, after the others.
    """
    is_comparable = find_comparable_layouts([segment.layout for segment in segments])
    comparable_segments = list(itertools.compress(segments, is_comparable))
    groups = group_segments(iter(comparable_segments))
    if len(groups) < 2:
        return None
    group_indices = {
        segment.frame_range: index for index, group in enumerate(groups) for segment in group
    }
    stable_ranges = set(group_indices)
    for lhs, rhs in itertools.pairwise(comparable_segments):
        if group_indices[lhs.frame_range] != group_indices[rhs.frame_range] and not rhs.follows_cut:
            stable_ranges -= {lhs.frame_range, rhs.frame_range}
    stable_groups = (
        [segment for segment in group if segment.frame_range in stable_ranges] for group in groups
    )
    return [
        *filter(None, stable_groups),
        *([segment] for segment in segments if segment.frame_range not in stable_ranges),
    ]


def group_drifting_segments(
    recording: SampledRecording,
    result: RecordingResult,
    rows: TongueRows,
    starts: list[int],
    cuts: list[int],
) -> list[list[Segment]] | None:
    """Split a recording into short segments, and apply `group_stable_segments` to them."""
    gaps = recording.find_gaps()
    # A gap can hide a cut, but a segment needs enough frames for a measurement.
    run_lengths = np.diff([*np.searchsorted(rows.frame_indices, [0, *gaps]), len(rows.views)])
    is_measurable = np.minimum(run_lengths[:-1], run_lengths[1:]) >= MIN_SEGMENT_FRAMES
    gaps = list(itertools.compress(gaps, is_measurable))
    starts = subdivide_segments(rows, starts + gaps)
    segments = iter_segments(recording, result, rows, starts, sorted(cuts + gaps))
    return group_stable_segments(list(segments))
