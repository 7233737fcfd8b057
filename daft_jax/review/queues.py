"""Builds review queues: ordered lists of frames to check, from all of a table's recordings."""

import collections
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, field

from daft_jax.analysis.tokens import Token, find_nearest_index, list_tokens
from daft_jax.results.journal import MAIN_LAYER, overlay_corrections
from daft_jax.review.recordings import ReviewRecording
from daft_jax.review.snapshot import TableSnapshot, get_checked_frames
from input_pipeline.annotations.textgrid import find_interval_frames
from input_pipeline.geometry.curves import compute_arc_length
from input_pipeline.utils.fingerprints import compute_short_hash

MAX_QUEUE_LENGTH = 5000
MIN_TOKENS_PER_GROUP = 3  # for ranking a speaker's tokens of one label as outliers

type QueueType = Literal["confidence", "label", "outliers", "blank", "checked", "clashes", "sample"]
type CheckedFrames = dict[ReviewRecording, set[int]]


class QueueRequest(Struct):
    """The parameters of a queue.

    Attributes:
        queue_type: The frames to select, and their order.
        tier: For "label", the tier of the tokens, or "" for each recording's first tier.
        label: For "label", the label of the tokens, or None for every label.
        sample_fraction: For "sample", the fraction of the main layer's checked frames.
        layer: The journal layer that determines which frames are already checked.
    """

    queue_type: QueueType = field(name="kind")
    tier: str = ""
    label: str | None = None
    sample_fraction: float = field(default=0.1, name="share")
    layer: str = MAIN_LAYER


class QueueItem(NamedTuple):
    recording_key: str
    frame_index: int


def build_queue(snapshot: TableSnapshot, request: QueueRequest) -> list[QueueItem]:
    """Return the requested queue. Only "checked" and "clashes" include frames already checked."""
    corrections = snapshot.read_corrections(request.layer)
    checked_frames = {
        recording: get_checked_frames(recording, corrections[recording], request.layer)
        for recording in corrections
    }
    match request.queue_type:
        case "checked":
            return [
                QueueItem(recording.key, frame_index)
                for recording in checked_frames
                for frame_index in sorted(checked_frames[recording])
            ]
        case "clashes":
            return [
                QueueItem(recording.key, frame_index)
                for recording in corrections
                for frame_index in sorted(corrections[recording])
                if corrections[recording][frame_index].conflicting_correction
            ]
        case "confidence":
            return list_lowest_confidence_frames(checked_frames)
        case "blank":
            items = list(iter_blank_interval_midpoints(snapshot))
        case "label":
            midpoints = iter_token_midpoints(snapshot, request.tier or None)
            items = [item for token, item in midpoints if request.label in (None, token.label)]
        case "outliers":
            items = rank_outlier_tokens(snapshot)
        case "sample":
            items = sample_checked_frames(snapshot, request.sample_fraction)
    unchecked_items = (
        item
        for item in items
        if item.frame_index not in checked_frames[snapshot[item.recording_key]]
    )
    return list(dict.fromkeys(unchecked_items))[:MAX_QUEUE_LENGTH]


def list_lowest_confidence_frames(checked_frames: CheckedFrames) -> list[QueueItem]:
    """Return the unchecked frames that have a tongue, in ascending order of confidence."""
    scored_items: list[tuple[float, QueueItem]] = []
    cutoff = math.inf  # frames at or above this confidence can no longer enter the queue
    for recording, checked_indices in checked_frames.items():
        frame_indices, _, confidence = recording.timeline
        is_checked = np.isin(frame_indices, list(checked_indices))
        is_candidate = (confidence >= 0) & (confidence < cutoff) & ~is_checked
        order = np.argsort(confidence[is_candidate], kind="stable")[:MAX_QUEUE_LENGTH]
        rows = np.flatnonzero(is_candidate)[order]
        pairs = zip(confidence[rows].tolist(), frame_indices[rows].tolist(), strict=True)
        scored_items += [(score, QueueItem(recording.key, index)) for score, index in pairs]
        if len(scored_items) > 2 * MAX_QUEUE_LENGTH:
            scored_items = sorted(scored_items)[:MAX_QUEUE_LENGTH]
            cutoff = scored_items[-1][0]
    return [item for _, item in sorted(scored_items)[:MAX_QUEUE_LENGTH]]


def iter_blank_interval_midpoints(snapshot: TableSnapshot) -> Iterator[QueueItem]:
    """Yield the middle frame of each interval in which the tracker found no tongue."""
    for recording in snapshot.recordings:
        frame_indices, _, confidence = recording.timeline
        edges = np.flatnonzero(np.diff(confidence < 0, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2):
            yield QueueItem(recording.key, int(frame_indices[(start + end - 1) // 2]))


def iter_token_midpoints(
    snapshot: TableSnapshot, tier: str | None = None
) -> Iterator[tuple[Token, QueueItem]]:
    """Yield each token that is not excluded, with the traced frame nearest to its midpoint."""
    recordings_by_stem = {
        recording.result.file_stem: recording for recording in snapshot.recordings
    }
    for token in list_tokens(snapshot.get_filtered_results(), tier):
        if token.excluded or not token.result.frame_count:
            continue
        recording = recordings_by_stem[token.result.file_stem]
        frame_indices, times, _ = recording.timeline
        start, end = times[[0, -1]] if token.is_full_clip else token.interval[:2]
        if np.isnan(times[0]):
            yield token, QueueItem(recording.key, int(frame_indices[len(frame_indices) // 2]))
        elif len(rows := find_interval_frames(token.interval, times, "all")):
            row_index = rows[find_nearest_index(times[rows], (start + end) / 2)]
            yield token, QueueItem(recording.key, int(frame_indices[row_index]))


def rank_outlier_tokens(snapshot: TableSnapshot) -> list[QueueItem]:
    """Return token midpoints in descending order of distance from their group's mean contour.

    A group is one speaker's tokens of one label. The mean leaves out the token itself, and the
    distance is relative to the mean's arc length. Without a manifest, each directory is a speaker.
    """
    groups = collections.defaultdict(list)
    corrections = snapshot.read_corrections()
    for token, item in iter_token_midpoints(snapshot):
        recording = snapshot[item.recording_key]
        row_index = recording.get_row_index(item.frame_index)
        uncorrected = recording.read_uncorrected_contours([row_index])
        contours = overlay_corrections(uncorrected, corrections[recording])
        if contours.found[0]:
            speaker = recording.result.speaker or Path(recording.result.path).parent
            groups[speaker, token.label].append((item, contours.points[0]))
    scored_items: list[tuple[float, QueueItem]] = []
    for members in groups.values():
        if len(members) >= MIN_TOKENS_PER_GROUP:
            items, curves = zip(*members, strict=True)
            points = np.array(curves, float)
            leave_one_out_means = (points.sum(axis=0) - points) / (len(points) - 1)
            distances = np.linalg.norm(points - leave_one_out_means, axis=-1).mean(axis=1)
            lengths = compute_arc_length(leave_one_out_means)[:, -1]
            scored_items += zip((-distances / lengths).tolist(), items, strict=True)
    return [item for _, item in sorted(scored_items)]


def sample_checked_frames(snapshot: TableSnapshot, fraction: float) -> list[QueueItem]:
    """Return a pseudorandom `fraction` of the main layer's checked frames.

    Frames are ordered by a hash, so every rater gets the same sample on every visit.
    """
    items = [
        QueueItem(recording.key, frame_index)
        for recording, corrections in snapshot.read_corrections().items()
        for frame_index in get_checked_frames(recording, corrections, MAIN_LAYER)
    ]
    items.sort(key=lambda item: compute_short_hash(repr(tuple(item)).encode()))
    return items[: math.ceil(round(fraction * len(items), 6))]
