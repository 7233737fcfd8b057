"""Locates a token in a tier that may have been edited since the token was excluded.

Each hypothesis, "it is now interval j" or "it was deleted before interval j", costs as much as the
cheapest edits that turn the token and its neighbours into the tier's intervals. The cheapest
hypothesis is accepted only if every other one costs clearly more, and the times corroborate it.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from input_pipeline.annotations.textgrid import Interval

NEIGHBOUR_COUNT = 5  # on each side; page/study.js has the same value
MAX_INSERTED_NEIGHBOURS = 5  # on each side
SEARCH_RADIUS = 24  # intervals around each estimate of the token's index
GAP_COST = 1.0  # of inserting or deleting an interval
RELABEL_COST = 0.7
SHIFT_COST = 0.6  # of moving the token and its neighbours by one offset, unless that is tiny
MAX_MOVE_COST = 2 * GAP_COST
MIN_COST_MARGIN = 0.45
MIN_DURATION_S = 0.04  # movements are relative to a duration, which is at least this
MIN_LONE_OVERLAP = 0.8  # the IoU that identifies a token whose neighbours are unknown
MIN_NAMESAKE_OVERLAP = 0.55  # the IoU that corroborates a match with the same label
MIN_SEQUENCE_OVERLAP = 0.25  # the same, if the neighbours' labels and count are unchanged too
TIME_TOLERANCE_S = 1e-5
MAX_CANDIDATE_COUNT = 4


class TokenContext(Struct):
    """The position of a token in its tier, and its nearest neighbours in temporal order."""

    index: int
    token_count: int
    before: list[Interval]
    after: list[Interval]


class TokenMatch(NamedTuple):
    """If certain, the token's interval, or none if it was deleted. Otherwise the candidates."""

    intervals: list[Interval]
    is_certain: bool


def build_context(intervals: Sequence[Interval], index: int) -> TokenContext:
    before = intervals[max(index - NEIGHBOUR_COUNT, 0) : index]
    after = intervals[index + 1 : index + 1 + NEIGHBOUR_COUNT]
    return TokenContext(index, len(intervals), list(before), list(after))


def compute_overlap_ratio(lhs: Interval, rhs: Interval) -> float:
    """Return the intersection over union, with short intervals padded to `MIN_DURATION_S`."""
    padding_s = max(MIN_DURATION_S - min(lhs.end - lhs.start, rhs.end - rhs.start), 0)
    intersection_s = min(lhs.end, rhs.end) - max(lhs.start, rhs.start) + padding_s
    return max(intersection_s, 0) / (max(lhs.end, rhs.end) - min(lhs.start, rhs.start) + padding_s)


def is_translation(old: Interval, new: Interval) -> bool:
    """Return True if the intervals have the same label and duration."""
    duration_change_s = (new.end - new.start) - (old.end - old.start)
    return old.label == new.label and abs(duration_change_s) < TIME_TOLERANCE_S


def is_match_corroborated(
    old: Interval, old_context: TokenContext, new: Interval, new_context: TokenContext
) -> bool:
    """Return True if the times show that `new` is `old`, and not a similar token in its stead."""
    neighbour_pairs = [
        *zip(old_context.before[::-1], new_context.before[::-1], strict=False),
        *zip(old_context.after, new_context.after, strict=False),
    ]
    offsets_s = [rhs.start - lhs.start for lhs, rhs in neighbour_pairs if is_translation(lhs, rhs)]
    overlap = max(
        compute_overlap_ratio(Interval(old.start + offset_s, old.end + offset_s, ""), new)
        for offset_s in [0, *offsets_s]
    )
    has_same_label = old.label == new.label
    if overlap >= (MIN_NAMESAKE_OVERLAP if has_same_label else MIN_LONE_OVERLAP):
        return True
    old_neighbours = [*old_context.before, *old_context.after]
    durations_s = np.array([neighbour.end - neighbour.start for neighbour in old_neighbours])
    has_unique_duration = (np.abs(durations_s - (old.end - old.start)) > TIME_TOLERANCE_S).all()
    if is_translation(old, new) and has_unique_duration and old.end > old.start:
        return True
    has_same_sequence = (
        has_same_label
        and old_context.index == new_context.index
        and old_context.token_count == new_context.token_count
        and all(lhs.label == rhs.label for lhs, rhs in neighbour_pairs)
    )
    return has_same_sequence and (overlap >= MIN_SEQUENCE_OVERLAP or is_translation(old, new))


class TierMatcher:
    """Locates tokens in the current `intervals` of one tier, which are sorted by start."""

    def __init__(self, intervals: Sequence[Interval]) -> None:
        self.intervals = intervals

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([interval[:2] for interval in self.intervals], float)

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        return np.array([interval.label for interval in self.intervals], object)

    def locate_token(self, token: Interval, context: TokenContext | None) -> TokenMatch:
        """Find the interval that `token` has become. `context` is None if it is unknown."""
        if not self.intervals:
            return TokenMatch([], is_certain=True)
        if context is None:
            return self._locate_by_time(token)
        if context == build_context(self.intervals, context.index) and (
            token in self.intervals[context.index : context.index + 1]
        ):
            return TokenMatch([token], is_certain=True)
        return self._locate_by_context(token, context)

    def _list_nearby_indices(self, token: Interval, *estimates: int) -> np.ndarray:
        centres = [int(np.searchsorted(self._bounds[:, 0], token.start)), *estimates]
        indices = np.add.outer(centres, np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1))
        return np.unique(indices.clip(0, len(self.intervals) - 1))

    def _locate_by_time(self, token: Interval) -> TokenMatch:
        """Accept an interval that has barely moved, or that is the only one of its label nearby."""
        nearby = [self.intervals[index] for index in self._list_nearby_indices(token)]
        nearby.sort(key=lambda other: abs(other.start + other.end - token.start - token.end))
        reach_s = 2 * max(token.end - token.start, MIN_DURATION_S)
        namesakes = [
            other
            for other in nearby
            if other.label == token.label
            and max(other.start - token.end, token.start - other.end) < reach_s
        ]
        if unmoved := [other for other in nearby if other[:2] == token[:2]]:
            return TokenMatch([token if token in unmoved else unmoved[0]], is_certain=True)
        best = (namesakes or nearby)[0]
        overlap = compute_overlap_ratio(token, best)
        keeps_boundary = best.start == token.start or best.end == token.end
        if (len(namesakes) == 1 and overlap > 0) or (
            overlap >= MIN_LONE_OVERLAP and (keeps_boundary or not namesakes)
        ):
            return TokenMatch([best], is_certain=True)
        candidates = list(dict.fromkeys([*namesakes, *nearby[:2]]))
        return TokenMatch(candidates[:MAX_CANDIDATE_COUNT], is_certain=False)

    def _locate_by_context(self, token: Interval, context: TokenContext) -> TokenMatch:
        count_change = len(self.intervals) - context.token_count
        indices = self._list_nearby_indices(token, context.index, context.index + count_change)
        match_costs = self._compute_costs(token, context, indices, is_deleted=False)[0]
        positions = np.r_[indices, len(self.intervals)]
        deletion_costs, offsets_s = self._compute_costs(token, context, positions, is_deleted=True)
        ranking = np.argsort(match_costs, kind="stable")[:MAX_CANDIDATE_COUNT]
        max_cost = min(match_costs.min(), deletion_costs.min()) + MIN_COST_MARGIN
        nearby = [self.intervals[index] for index in indices]
        plausible = [nearby[index] for index in ranking if match_costs[index] < max_cost]

        if deletion_costs.min() < max_cost:
            # Its span may now belong to other intervals, as after merging or splitting.
            offset_s = offsets_s[deletion_costs.argmin()]
            span = Interval(token.start + offset_s, token.end + offset_s, token.label)
            plausible += [other for other in nearby if compute_overlap_ratio(span, other) > 0.1]
            if count_change >= 0:  # it may instead have moved far
                plausible.append(nearby[ranking[0]])
            candidates = list(dict.fromkeys(plausible))[:MAX_CANDIDATE_COUNT]
            return TokenMatch(candidates, is_certain=not candidates)
        # Equally spaced tokens that moved by their spacing look as if they had not moved.
        if plausible[0][:2] != token[:2]:
            plausible += [other for other in nearby if other[:2] == token[:2]]
        candidates = list(dict.fromkeys(plausible))
        new_context = build_context(self.intervals, int(indices[ranking[0]]))
        if not is_match_corroborated(token, context, candidates[0], new_context):
            overlapping = [other for other in nearby if compute_overlap_ratio(token, other) > 0.1]
            candidates = list(dict.fromkeys(candidates + overlapping))[:MAX_CANDIDATE_COUNT]
            return TokenMatch(candidates, is_certain=False)
        return TokenMatch(candidates, is_certain=len(candidates) == 1)

    def _compute_costs(
        self, token: Interval, context: TokenContext, indices: np.ndarray, *, is_deleted: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cost and time offset of `token` being at, or deleted before, each index."""
        previous_indices, next_indices = indices - 1, indices + (not is_deleted)
        anchors = [(token, indices, 0), (token, indices, 1)] * (not is_deleted)
        anchors += [(neighbour, previous_indices, 0) for neighbour in context.before[-1:]]
        anchors += [(neighbour, next_indices, 1) for neighbour in context.after[:1]]
        offsets_s = np.array(  # [offsets, hypotheses]
            [np.zeros(len(indices))]
            + [
                self._bounds[:, side].take(anchor_indices, mode="clip") - anchor[:2][side]
                for anchor, anchor_indices, side in anchors
            ]
        )
        costs = SHIFT_COST * np.minimum(np.abs(offsets_s) / MIN_DURATION_S, 1)
        costs += GAP_COST if is_deleted else self._compute_pair_costs(token, indices, offsets_s)
        costs += self._compute_side_costs(
            context.before[::-1], context.index, previous_indices, -1, offsets_s
        )
        following_count = context.token_count - context.index - 1
        costs += self._compute_side_costs(
            context.after, following_count, next_indices, 1, offsets_s
        )
        return costs.min(axis=0), offsets_s[costs.argmin(axis=0), np.arange(len(indices))]

    def _compute_pair_costs(
        self, old: Interval, indices: np.ndarray, offsets_s: np.ndarray
    ) -> np.ndarray:
        """Return the cost of `old`, moved by `offsets_s`, becoming the intervals at `indices`."""
        starts, ends = np.moveaxis(self._bounds[indices], -1, 0)
        moves_s = np.abs(starts - old.start - offsets_s) + np.abs(ends - old.end - offsets_s)
        durations_s = np.maximum(ends - starts + old.end - old.start, 2 * MIN_DURATION_S)
        move_costs = np.minimum(np.sqrt(moves_s / durations_s), MAX_MOVE_COST)
        return move_costs + RELABEL_COST * (self._labels[indices] != old.label)

    def _compute_side_costs(
        self,
        neighbours: list[Interval],
        old_count: int,
        first_indices: np.ndarray,
        step: int,
        offsets_s: np.ndarray,
    ) -> np.ndarray:
        """Return the edit distance from one side's `neighbours`, nearest first, to the tier.

        The tier is read from `first_indices` in the direction `step`. That side used to have
        `old_count` tokens, and a change in the number beyond the neighbours has a bounded cost.
        The first row of `offsets_s` is zero.
        """
        lengths = np.arange(len(neighbours) + MAX_INSERTED_NEIGHBOURS + 1)
        indices = (first_indices[:, None] + step * lengths[:-1]).clip(0, len(self.intervals) - 1)
        insertion_costs = GAP_COST * lengths
        costs = np.tile(insertion_costs, (*offsets_s.shape, 1))  # by length of the tier's prefix
        for neighbour in neighbours:
            pair_costs = self._compute_pair_costs(neighbour, indices, offsets_s[..., None])
            substitution_costs = costs[..., :-1] + pair_costs
            costs += GAP_COST
            costs[..., 1:] = np.minimum(costs[..., 1:], substitution_costs)
            costs = np.minimum.accumulate(costs - insertion_costs, axis=-1) + insertion_costs
        new_counts = first_indices + 1 if step < 0 else len(self.intervals) - first_indices
        remaining_counts = new_counts[:, None] - lengths
        count_changes = np.abs(remaining_counts - (old_count - len(neighbours)))
        costs += GAP_COST * count_changes.clip(max=1 if old_count > len(neighbours) else 2)
        side_costs = np.where(remaining_counts >= 0, costs, np.inf).min(axis=-1)
        return np.minimum(side_costs, side_costs[0] + SHIFT_COST)  # this side may not have moved
