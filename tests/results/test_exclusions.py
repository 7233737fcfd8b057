import json

import pytest

from daft_jax.analysis.selection import Selection
from daft_jax.analysis.tokens import list_tokens
from daft_jax.results.exclusion_matching import build_context
from daft_jax.results.marking_updates import ExclusionUpdate, apply_update
from daft_jax.results.markings import Markings
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.errors import InputError
from tests.studies import make_recording, make_results

PHONES = [(1.0, 1.1, "a"), (1.1, 1.2, "a")]
SHIFTED_PHONES = [(1.06, 1.16, "a"), (1.16, 1.26, "a")]
SPLIT_PHONES = [(1.0, 1.1, "a"), (1.1, 1.15, "i"), (1.15, 1.2, "u")]


def write_table(directory, fingerprint="a", **tiers):
    result, contours = make_recording("a", [50] * 140)
    result.fingerprints = [fingerprint]
    result.tiers = {name: [Interval(*entry) for entry in tier] for name, tier in tiers.items()}
    return make_results(directory, (result, contours))


def exclude_last_token(results, tier=None):
    token = list_tokens(results, tier)[-1]
    Markings(results).exclude(token.result, token.tier, token.interval, "a cough")


def list_excluded(results, tier=None):
    return [bool(token.excluded) for token in Selection(tier=tier).select_tokens(results)]


@pytest.mark.parametrize(
    ("old_intervals", "new_intervals", "expected"),
    [
        (PHONES, SHIFTED_PHONES, [False, True]),
        (PHONES, [(0.5, 0.7, "a"), *SHIFTED_PHONES], [False, False, True]),
        (PHONES, PHONES[:1], [False]),
        ([(0.1, 0.3, "a")], [(0, 0.12, "k"), (0.12, 0.3, "ɑ")], [False, True]),
        ([(0.1, 0.1, "a")], [(0.11, 0.11, "a"), (0.3, 0.3, "a")], [True, False]),
        ([], PHONES, [True, True]),
    ],
)
def test_exclusion_after_tier_is_edited_follows_its_token(
    tmp_path, old_intervals, new_intervals, expected
):
    exclude_last_token(write_table(tmp_path, **{"phones": old_intervals} if old_intervals else {}))
    assert list_excluded(write_table(tmp_path, phones=new_intervals)) == expected


def test_exclusion_applies_to_its_own_tier_even_if_renamed(tmp_path):
    words = [(1.0, 1.2, "aa")]
    exclude_last_token(results := write_table(tmp_path, words=words, phones=PHONES), "phones")
    assert (list_excluded(results), list_excluded(results, "phones")) == ([False], [False, True])
    assert list_excluded(write_table(tmp_path, words=words)) == [False]
    assert list_excluded(write_table(tmp_path, segments=SHIFTED_PHONES)) == [False, True]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--exclude", "a:2", "--reason", "a cough"], [False, False, True]),
        (["--include", "a:1"], [False, False, False]),
    ],
)
def test_ambiguous_exclusion_is_refused_until_it_is_settled(cli, tmp_path, options, expected):
    exclude_last_token(write_table(tmp_path, phones=PHONES))
    results = write_table(tmp_path, phones=SPLIT_PHONES)
    status, _, message = cli("tokens", results.table, "-o", tmp_path / "o.csv")
    assert status == 1
    for text in ["'a' at 1.100 s (a cough)", "a:1 ('i'", "a:2 ('u'", "--exclude", "--include"]:
        assert text in message
    assert "unsettled" in cli("mark", results.table)[1]
    assert cli("mark", results.table, *options)[0] == 0
    assert list_excluded(results) == expected


def test_exclusion_after_file_is_replaced_is_unsettled(tmp_path):
    exclude_last_token(write_table(tmp_path, phones=PHONES))
    results = write_table(tmp_path, fingerprint="converted", phones=PHONES)
    with pytest.raises(InputError, match="file has been replaced"):
        list_excluded(results)
    exclude_last_token(results)
    assert list_excluded(results) == [False, True]


def test_exclusion_of_format_1_follows_its_token(tmp_path):
    results = write_table(tmp_path, phones=PHONES)
    key = Markings(results).get_keys(results.choose(None))[0]
    exclusion = {"recording": key, "tier": "phones", "interval": PHONES[1], "reason": "a cough"}
    document = {"format_version": 1, "exclusions": [exclusion]}
    (results.directory / "markings.json").write_text(json.dumps(document))
    assert list_excluded(write_table(tmp_path, phones=SHIFTED_PHONES)) == [False, True]


def test_update_from_page_of_older_tier_follows_its_token(tmp_path):
    results, old_intervals = (
        write_table(tmp_path, phones=SHIFTED_PHONES),
        [*map(Interval._make, PHONES)],
    )
    update = ExclusionUpdate(
        "phones", old_intervals[1], "a cough", context=build_context(old_intervals, 1)
    )
    apply_update(Markings(results), results.choose(None), update)
    assert list_excluded(results) == [False, True]


@pytest.mark.parametrize("reason", [None, "another reason"])
@pytest.mark.parametrize("old_tiers", [{}, {"phones": PHONES}, {"phones": SPLIT_PHONES}])
def test_update_inverse_restores_exclusions_exactly(tmp_path, old_tiers, reason):
    exclude_last_token(write_table(tmp_path, **old_tiers))
    markings = Markings(results := write_table(tmp_path, phones=SPLIT_PHONES))
    states = [markings.content.exclusions]
    update = ExclusionUpdate("phones", Interval(*SPLIT_PHONES[-1]), reason)
    for _ in range(4):  # the update, then undo, redo and undo
        update = apply_update(markings, results.choose(None), update).update
        states.append(markings.content.exclusions)
    assert states[0] == states[2] == states[4] != states[1] == states[3]
