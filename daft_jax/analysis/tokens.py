"""Tokens: the labelled intervals of recordings that a study counts and compares."""

import logging
import math
from collections.abc import Iterator
from copy import replace
from typing import NamedTuple

import numpy as np

from daft_jax.results.markings import Markings
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.results.voice_activity import SpeechInterval, is_clip, load_speech_intervals
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.errors import InputError

logger = logging.getLogger(__name__)

MAX_NEIGHBOUR_GAP_S = 0.002  # a longer gap between two intervals is a pause
MISSING_AUDIO_REASON = "its recording is missing or has changed"
FULL_CLIP_INTERVAL = (-1e9, 1e9)  # the start and end of a token that spans its entire recording


class Token(NamedTuple):
    """One labelled interval of a tier, or a recording that has no tier."""

    result: RecordingResult
    name: str  # RECORDING:INDEX, where INDEX counts the tier's labelled intervals from 0
    tier: str  # empty if the recording has no tier
    interval: Interval
    previous_label: str = ""  # empty after a pause
    next_label: str = ""  # empty before a pause
    excluded: str | None = None  # the reason for the exclusion
    merged_label: str | None = None  # assigned by `Selection.merge`
    loss_reason: str | None = None  # why none of its recording's tokens can be measured
    is_label_known: bool = True  # False if it stands for tokens that could not be listed
    image_exclusions: tuple[tuple[int, str], ...] = ()  # frame indices and reasons, if untimed

    @property
    def label(self) -> str:
        return self.merged_label or self.interval.label

    @property
    def recording_name(self) -> str:
        return self.name.rpartition(":")[0]

    @property
    def is_full_clip(self) -> bool:
        return self.interval[:2] == FULL_CLIP_INTERVAL

    @property
    def duration_s(self) -> float:
        return math.nan if self.is_full_clip else self.interval.end - self.interval.start


def find_nearest_index(times: np.ndarray, time_s: float) -> int:
    """Return the index of the time nearest `time_s`.

    Ties go to the earlier time, so that the review queue and the measures use the same frame.
    """
    return int(np.abs(times - time_s).round(9).argmin())


def list_tokens(results: Results, tier: str | None = None) -> list[Token]:
    """Return every token of `tier`, or of each recording's first tier, including excluded ones.

    A recording with no tier is one token with the manifest's label. It spans the recording's
    speech interval or, if there is no audio, the entire recording.
    """
    recordings, markings = results.record.recordings, Markings(results)
    if tier is not None and not any(tier in result.tiers for result in recordings):
        raise InputError(f"these results have no tier '{tier}'; trace with `tiers={tier!r}`")
    speech_intervals = load_speech_intervals(results)
    missing_paths = {
        result.file_stem: result.path
        for result in filter(is_clip, recordings)
        if result.file_stem not in speech_intervals
    }
    # A table with no manifest can still be plotted when none of its recordings is available.
    if missing_paths and not speech_intervals and not any(result.columns for result in recordings):
        logger.warning(
            "warning: %s is missing or has changed, so its token is the whole clip "
            "(recordings affected: %d)",
            next(iter(missing_paths.values())),
            len(missing_paths),
        )
        missing_paths = {}
    return [
        token._replace(
            excluded=markings.get_exclusion_reason(result, token.tier, token.interval),
            image_exclusions=tuple(markings.locate_exclusions(result).get_image_reasons().items())
            if result.has_untimed_frames
            else (),
            loss_reason=MISSING_AUDIO_REASON if result.file_stem in missing_paths else None,
        )
        for result, name in zip(recordings, results.list_names(), strict=True)
        for token in iter_recording_tokens(
            result, name, tier, speech_intervals.get(result.file_stem)
        )
    ]


def iter_unavailable_tokens(results: Results, tier: str | None) -> Iterator[Token]:
    """Yield lost tokens for the recordings that `list_tokens` has none of.

    A recording that could not be traced has the tokens of its TextGrid, if that is readable.
    Any other has one token that stands for the whole recording.
    """
    record = results.record
    names = results.list_names()
    if record.failed_results:
        all_results = [*record.recordings, *record.failed_results]
        names += replace(results, record=replace(record, recordings=all_results)).list_names()[
            len(names) :
        ]
    for index, result in enumerate([*record.recordings, *record.failed_results]):
        tier_name = tier or next(iter(result.tiers), "")
        is_failed, is_empty = index >= len(record.recordings), result.tiers.get(tier_name) == []
        if is_failed:
            reason = f"not traced: {record.failed[result.source]}"
        elif is_empty:
            reason = f"the tier '{tier_name}' has no labelled interval"
        elif result.tiers and tier_name not in result.tiers:
            reason = f"not traced with the tier '{tier_name}'"
        else:
            continue
        if result.tiers.get(tier_name):
            tokens = iter_recording_tokens(result, names[index], tier_name, None)
            yield from (token._replace(loss_reason=reason) for token in tokens)
            continue
        has_tiers = bool(result.tiers or results.get_settings(result).tiers)
        label = "" if has_tiers else result.columns.get("label", "")
        yield Token(
            result,
            f"{names[index]}:0",
            tier_name if result.tiers else "",
            Interval(*FULL_CLIP_INTERVAL, label),
            loss_reason=reason,
            is_label_known=is_empty or bool(label),
        )


def iter_recording_tokens(
    result: RecordingResult, name: str, tier: str | None, speech_interval: SpeechInterval | None
) -> Iterator[Token]:
    """Yield one recording's tokens. `speech_interval` is used only if it has no tier."""
    if not result.tiers:
        label = result.columns.get("label", "")
        start, end = speech_interval or FULL_CLIP_INTERVAL
        yield Token(result, f"{name}:0", "", Interval(start, end, label))
        return
    tier = tier or next(iter(result.tiers))
    intervals = result.tiers.get(tier, [])
    pause = Interval(math.inf, -math.inf, "")
    padded_intervals = [pause, *intervals, pause]
    for index, interval in enumerate(intervals):
        predecessor, successor = padded_intervals[index], padded_intervals[index + 2]
        is_point = interval.start == interval.end  # a point tier has no pauses
        touches_predecessor = is_point or interval.start - predecessor.end <= MAX_NEIGHBOUR_GAP_S
        touches_successor = is_point or successor.start - interval.end <= MAX_NEIGHBOUR_GAP_S
        yield Token(
            result,
            f"{name}:{index}",
            tier,
            interval,
            previous_label=predecessor.label if touches_predecessor else "",
            next_label=successor.label if touches_successor else "",
        )
