"""Tracing of only the frames that `labels` and `at` select, and validation of those labels."""

import logging
from collections.abc import Iterator

import numpy as np

from daft_jax.results.record import Record, RecordingResult
from daft_jax.tracking.contours import Contours
from daft_jax.tracking.settings import TraceSettings
from daft_jax.tracking.smoothing import TRUNCATE_SIGMAS, smooth_stream
from daft_jax.tracking.tracker import Tracker
from input_pipeline.annotations.textgrid import normalize_label, select_frames
from input_pipeline.errors import InputError
from input_pipeline.recordings.recording import Recording

logger = logging.getLogger(__name__)


def trace_selected_frames(
    tracker: Tracker, recording: Recording, settings: TraceSettings, result: RecordingResult
) -> Iterator[Contours]:
    """Return the contours of the selected frames, and set the selection's counts in `result`."""
    if (settings.tiers or settings.smooth_ms) and np.isnan(next(recording.iter_frames()).time_s):
        raise InputError(
            f"{result.source} has no times for `tiers` or `smooth_ms`; give `frame_rate`"
        )
    if not settings.selects_frames:
        chunks = tracker.stream(recording)
        return smooth_stream(chunks, settings.smooth_ms) if settings.smooth_ms else chunks
    times = recording.read_times()
    result.total_frame_count = len(times)
    result.frame_step_s = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    intervals = result.tiers[settings.tiers[0]]
    selected_indices, result.empty_interval_count = select_frames(
        intervals, times, settings.labels, settings.at or "all"
    )
    if not len(selected_indices):
        return iter(())
    # Smoothing also needs every frame within `radius_s` of a selected frame.
    radius_s = TRUNCATE_SIGMAS * (settings.smooth_ms or 0) / 1000
    is_needed = np.searchsorted(times[selected_indices], times - radius_s) < np.searchsorted(
        times[selected_indices], times + radius_s, "right"
    )
    chunks = tracker.stream(recording, set(np.flatnonzero(is_needed).tolist()).__contains__)
    if settings.smooth_ms:
        chunks = smooth_stream(chunks, settings.smooth_ms)
    return (chunk[np.isin(chunk.frame, selected_indices)] for chunk in chunks)


def check_labels_occur(record: Record) -> None:
    """Warn of requested labels that no interval has, or raise `InputError` if that is all of them.

    Otherwise, a mistyped label would look like a phone that was never spoken.
    """
    if not (requested_labels := set(map(normalize_label, record.settings.labels))):
        return
    first_tiers = [next(iter(result.tiers.items())) for result in record.recordings]
    tier_names = "' or '".join(sorted({name for name, _ in first_tiers}))
    actual_labels = {interval.label for _, intervals in first_tiers for interval in intervals}
    if missing_labels := requested_labels - actual_labels:
        message = (
            f"no interval of '{tier_names}' is labelled {' or '.join(sorted(missing_labels))}; "
            f"its labels are: {' '.join(sorted(actual_labels)[:80])}"
        )
        if missing_labels == requested_labels:
            raise InputError(message)
        logger.warning("warning: %s", message)
