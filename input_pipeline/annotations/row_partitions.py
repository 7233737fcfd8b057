"""Grouping of an imported file's rows into annotations, and of those into disjoint sequences.

A table stores one contour for each time, and a tier one label. Files from other programs can have
several of either, so their rows are partitioned into sequences that each satisfy both constraints.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from input_pipeline.annotations.textgrid import Interval

# Consecutive rows of one annotation are at most this far apart, in seconds and in frame steps.
MAX_ROW_GAP_S, MAX_ROW_GAP_STEPS = 0.1, 2.5
REGULAR_GAP_TOLERANCE = 0.25  # the relative difference of two gaps in an evenly spaced run
TIME_TOLERANCE_S = 1e-3


class TimedRows(NamedTuple):
    """The rows of one recording, in file order.

    Attributes:
        frame_indices: `[rows]`.
        times: `[rows]`, in seconds.
        labels: The label of each row, or "".
        annotation_starts: `[rows]`, the start time of each row's annotation, NaN if unknown.
    """

    frame_indices: np.ndarray
    times: np.ndarray
    labels: Sequence[str]
    annotation_starts: np.ndarray


class Partition(NamedTuple):
    """Row indices with increasing frames and times, and the disjoint intervals that label them."""

    row_indices: list[int]
    intervals: list[Interval]


def partition_timed_rows(rows: TimedRows) -> tuple[list[Partition], float]:
    """Assign every row to one partition, in which only its own annotation's interval contains it.

    Returns:
        The partitions, and the time between frames in seconds, which is 0 for a single time.
    """
    step_s = estimate_annotation_step(rows)
    annotations = group_annotations(rows, min(MAX_ROW_GAP_STEPS * step_s, MAX_ROW_GAP_S))
    if len(annotations) == len(rows.times):
        gaps_s = np.diff(np.unique(rows.times))
        step_s = float(np.percentile(gaps_s, 0 if any(rows.labels) else 25)) if len(gaps_s) else 0.0
    point_radius_s = max(step_s, TIME_TOLERANCE_S) / 2 + 1e-6  # the times that a point contains

    def can_follow(previous: list[int], annotation: list[int]) -> bool:
        has_point = any(len(run) == 1 and rows.labels[run[0]] for run in (previous, annotation))
        gap_s = rows.times[annotation[0]] - rows.times[previous[-1]]
        is_later_frame = rows.frame_indices[annotation[0]] > rows.frame_indices[previous[-1]]
        return bool(is_later_frame and gap_s > has_point * point_radius_s)

    sequences: list[list[list[int]]] = []
    for annotation in annotations:
        if sequence := next((runs for runs in sequences if can_follow(runs[-1], annotation)), None):
            sequence.append(annotation)
        else:
            sequences.append([annotation])
    partitions = [
        Partition(list(itertools.chain(*sequence)), build_intervals(rows, sequence, step_s))
        for sequence in sequences
    ]
    return partitions, step_s


def partition_untimed_rows(frame_indices: np.ndarray, labels: Sequence[str]) -> list[Partition]:
    """Assign every row to one partition, which has a single label and no repeated frame."""
    keys = list(zip(labels, frame_indices.tolist(), strict=True))
    occurrences, partitions = count_earlier_occurrences(keys), collections.defaultdict(list)
    for row in np.argsort(frame_indices, kind="stable").tolist():
        partitions[labels[row], occurrences[row]].append(row)
    return [Partition(row_indices, []) for row_indices in partitions.values()]


def count_earlier_occurrences(keys: Sequence[object]) -> list[int]:
    """Return, for each of `keys`, the number of equal keys before it."""
    counters = collections.defaultdict[object, Iterator[int]](itertools.count)
    return [next(counters[key]) for key in keys]


def estimate_annotation_step(rows: TimedRows) -> float:
    """Return the typical gap between nearby rows with the same label, or 0 if there are none."""
    label_ids = np.unique(rows.labels, return_inverse=True)[1]
    order = np.lexsort([rows.times, label_ids])
    gaps_s = np.diff(rows.times[order])[np.diff(label_ids[order]) == 0]
    gaps_s = gaps_s[(gaps_s > 0) & (gaps_s <= MAX_ROW_GAP_S)]
    return float(np.percentile(gaps_s, 25)) if len(gaps_s) else 0.0


def find_regular_rows(rows: TimedRows) -> np.ndarray:
    """Return a mask of the rows that continue a run of three evenly spaced rows with one label."""
    labels, gaps_s = np.array(rows.labels), np.diff(rows.times)
    gaps_s[labels[1:] != labels[:-1]] = np.nan
    is_regular = np.abs(np.diff(gaps_s)) < REGULAR_GAP_TOLERANCE * gaps_s[1:]
    return (np.r_[False, is_regular, False] | np.r_[False, False, is_regular])[: len(labels)]


def group_annotations(rows: TimedRows, max_gap_s: float) -> list[list[int]]:
    """Return the row indices of each annotation, in order of time.

    A row continues an annotation with its label that ended at most `max_gap_s` earlier, if their
    start times agree. If those are unknown, no other row may lie between them, except in a run of
    evenly spaced rows, which another annotation may overlap.
    """
    frame_indices, times = rows.frame_indices.tolist(), rows.times.tolist()
    starts, is_regular = rows.annotation_starts.tolist(), find_regular_rows(rows)
    time_ranks = np.unique(rows.times, return_inverse=True)[1].tolist()

    def is_continuation(previous: int, row: int) -> bool:
        if frame_indices[row] <= frame_indices[previous]:
            return False
        if not np.isnan(start_shift_s := abs(starts[row] - starts[previous])):
            return start_shift_s < (times[row] - times[previous]) / 2
        is_next_time = time_ranks[row] == time_ranks[previous] + 1
        return is_next_time or (row == previous + 1 and is_regular[row])

    annotations: list[list[int]] = []
    open_annotations = collections.defaultdict[str, list[list[int]]](list)
    order = sorted(range(len(times)), key=lambda row: (times[row], rows.labels[row]))
    for (time_s, label), group in itertools.groupby(
        order, lambda row: (times[row], rows.labels[row])
    ):
        candidates = [
            run for run in open_annotations[label] if time_s - times[run[-1]] <= max_gap_s
        ]
        extended_annotations = []
        for row in group:
            matches = [run for run in candidates if is_continuation(run[-1], row)]
            if matches:  # prefers the annotation that precedes the row in the file
                candidates.remove(annotation := min(matches, key=lambda run: run[-1] != row - 1))
            else:
                annotations.append(annotation := [])
            annotation.append(row)
            extended_annotations.append(annotation)
        open_annotations[label] = extended_annotations + candidates
    return sorted(annotations, key=lambda run: (times[run[0]], run[0]))


def build_intervals(rows: TimedRows, annotations: list[list[int]], step_s: float) -> list[Interval]:
    """Return an interval for each labelled annotation of a partition. One row gives a point."""
    starts, previous_end_s = [], -np.inf
    for annotation in annotations:
        start_s = first_s = rows.times[annotation[0]]
        if len(annotation) > 1 and rows.labels[annotation[0]]:
            start_s = np.fmin(rows.annotation_starts[annotation[0]], first_s)
        starts.append(start_s if start_s > previous_end_s else (previous_end_s + first_s) / 2)
        previous_end_s = rows.times[annotation[-1]]
    intervals = []
    for annotation, start_s, next_start_s in zip(
        annotations, starts, [*starts[1:], np.inf], strict=True
    ):
        end_s = rows.times[annotation[-1]]
        if len(annotation) > 1:
            is_contiguous = next_start_s - end_s <= step_s + TIME_TOLERANCE_S
            end_s = next_start_s if is_contiguous else end_s + step_s / 2
        if label := rows.labels[annotation[0]]:
            intervals.append(Interval(float(start_s), float(end_s), label))
    return intervals
