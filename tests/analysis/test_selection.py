import pytest

from daft_jax.analysis.selection import Selection
from input_pipeline.errors import InputError


@pytest.mark.parametrize(
    ("selection", "expected_names"),
    [
        (Selection(labels=["a", "t"]), ["a:1", "a:2"]),
        (Selection(pattern="a.?"), ["a:1", "a:3"]),
        (Selection(previous=["k"]), ["a:1"]),
        (Selection(pattern="a.*", next=["#"]), ["a:1", "a:3"]),
        (Selection(labels=["V"], previous=["t"], merge={"a": "V", "aː": "V"}), ["a:3"]),
    ],
)
def test_select_tokens_with_criteria_returns_matches(ramp_results, selection, expected_names):
    assert [token.name for token in selection.select_tokens(ramp_results)] == expected_names


def test_select_tokens_with_unknown_label_lists_available_labels(ramp_results):
    with pytest.raises(InputError, match="there are: a aː k t"):
        Selection(labels=["e"]).select_tokens(ramp_results)
