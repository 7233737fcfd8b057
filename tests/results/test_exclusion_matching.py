import random

import pytest

from daft_jax.results.exclusion_matching import TierMatcher, TokenMatch, build_context
from input_pipeline.annotations.textgrid import Interval

type Tier = dict[object, Interval]  # by the token's identity


def make_tier(rng: random.Random, *, is_periodic: bool) -> Tier:
    labels, pause_s = rng.choice(["a", "ai", "aiuktsn"]), rng.choice([0, 0, 0.3])
    tier, start = {}, 1.0
    for index in range(rng.choice([1, 2, 3, 5, 12, 80])):
        end = start + (0.1 if is_periodic else rng.uniform(0.04, 0.25))
        tier[index], start = Interval(start, end, rng.choice(labels)), end + pause_s
    return tier


def shift_boundaries(tier, rng, _target):
    offset_s = rng.choice([0.06, -0.06, rng.uniform(-0.9, 3)])
    return {key: Interval(a + offset_s, b + offset_s, label) for key, (a, b, label) in tier.items()}


def jitter_boundaries(tier, rng, _target):
    times = {
        time: time + rng.uniform(-0.012, 0.012) for a, b, _ in tier.values() for time in (a, b)
    }
    return {key: Interval(times[a], times[b], label) for key, (a, b, label) in tier.items()}


def relabel_tokens(tier, rng, target):
    keys = rng.choice([[target], [rng.choice(list(tier))], tier])
    return tier | {key: tier[key]._replace(label=tier[key].label.upper()) for key in keys}


def insert_token(tier, rng, target):
    """Add a token at either end of the tier, or split another token in half."""
    first, last, key = min(tier.values()), max(tier.values()), rng.choice(list(tier))
    start, end, label = tier[key]
    if key != target and rng.random() < 0.6:
        middle = (start + end) / 2
        return tier | {key: Interval(start, middle, label), "new": Interval(middle, end, "a")}
    start = rng.choice([first.start - 0.13, last.end])
    return tier | {"new": Interval(start, start + 0.13, "a")}


def delete_other_token(tier, rng, target):
    deleted_key = rng.choice(list(tier))
    return {key: interval for key, interval in tier.items() if key != deleted_key or key == target}


EDITS = [shift_boundaries, jitter_boundaries, relabel_tokens, insert_token, delete_other_token]


def locate_after_edits(seed, edit_count):
    """Return the match of a random token after random edits, and the token's true interval."""
    rng = random.Random(seed)
    tier = make_tier(rng, is_periodic=seed % 3 == 0)
    old_intervals, target = list(tier.values()), rng.choice(list(tier))
    for edit in rng.sample(EDITS, edit_count):
        tier = edit(tier, rng, target)
    matcher = TierMatcher(sorted(tier.values()))
    context = build_context(old_intervals, target)
    return matcher.locate_token(old_intervals[target], context), tier[target]


@pytest.mark.parametrize(("edit_count", "min_certain_fraction"), [(1, 0.98), (2, 0.8)])
def test_locate_token_after_random_edits_follows_it_or_is_uncertain(
    edit_count, min_certain_fraction
):
    outcomes = {seed: locate_after_edits(seed, edit_count) for seed in range(250)}
    certain = {seed: outcome for seed, outcome in outcomes.items() if outcome[0].is_certain}
    assert [seed for seed, (match, token) in certain.items() if match.intervals != [token]] == []
    assert len(certain) >= min_certain_fraction * len(outcomes)


OLD_INTERVALS = [Interval(1.0, 1.1, "k"), Interval(1.1, 1.3, "a"), Interval(1.3, 1.4, "t")]


@pytest.mark.parametrize(
    ("replacement", "is_certain"),
    [([], True), ([Interval(1.1, 1.2, "a"), Interval(1.2, 1.3, "a")], False)],
)
def test_locate_token_deleted_or_split_returns_nothing_or_both_parts(replacement, is_certain):
    matcher = TierMatcher([OLD_INTERVALS[0], *replacement, OLD_INTERVALS[2]])
    match = matcher.locate_token(OLD_INTERVALS[1], build_context(OLD_INTERVALS, 1))
    assert (sorted(match.intervals), match.is_certain) == (replacement, is_certain)


@pytest.mark.parametrize(
    ("intervals", "expected_indices"),
    [
        ([(1.0, 1.12, "k"), (1.12, 1.23, "a")], [1]),
        ([(1.0, 1.1, "a"), (1.1, 1.2, "ɑ")], [1]),
        ([(1.06, 1.16, "a"), (1.16, 1.26, "a")], [0, 1]),
    ],
)
def test_locate_token_without_context_is_certain_only_if_unambiguous(intervals, expected_indices):
    intervals = [Interval(*interval) for interval in intervals]
    expected = [intervals[index] for index in expected_indices]
    match = TierMatcher(intervals).locate_token(Interval(1.1, 1.2, "a"), None)
    assert match == TokenMatch(expected, is_certain=len(expected) == 1)


@pytest.mark.parametrize(
    ("old_intervals", "new_intervals"),
    [
        ([(1, 1.16, "a"), (1.46, 1.63, "a")], [(1, 1.16, "a"), (1.63, 1.73, "a")]),
        ([(1, 1.14, "k"), (1.14, 1.37, "a")], [(1.14, 1.37, "k"), (1.37, 1.47, "a")]),
        ([(1, 1.04, "i")], [(1.69, 1.79, "i")]),
    ],
)
def test_locate_token_replaced_by_namesake_is_uncertain(old_intervals, new_intervals):
    old_intervals = [*map(Interval._make, old_intervals)]
    context = build_context(old_intervals, len(old_intervals) - 1)
    matcher = TierMatcher([*map(Interval._make, new_intervals)])
    assert not matcher.locate_token(old_intervals[-1], context).is_certain
