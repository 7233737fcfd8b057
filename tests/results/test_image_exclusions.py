import numpy as np
import pytest

from daft_jax import InputError, Study, sample
from tests.studies import make_recording, make_results


def write_table(directory, fingerprints_by_name):
    result, contours = make_recording("a", [50] * len(fingerprints_by_name))
    contours.time_s[:], result.frame_step_s = np.nan, 0
    result.total_frame_count = len(contours)
    result.images = [f"a/{name}.png" for name in fingerprints_by_name]
    result.fingerprints = list(fingerprints_by_name.values())
    return make_results(directory, (result, contours))


def list_lost_names(results):
    return [loss.token.name for loss in sample(Study(results)).losses]


@pytest.fixture
def results(cli, tmp_path):
    """Three images, of which the first is excluded."""
    results = write_table(tmp_path, {"b": "1", "c": "2", "d": "3"})
    assert cli("mark", results.table, "--exclude", "a:0", "--reason", "blurred")[0] == 0
    return results


def test_mark_image_token_changes_only_that_image(cli, results):
    assert list_lost_names(results) == ["a:0"]
    options = ["--exclude", "a:2", "--reason", "dark", "--include", "a:0"]
    assert "excluded the image 'd'" in cli("mark", results.table, *options)[1]
    assert list_lost_names(results) == ["a:2"]
    assert cli("mark", results.table, "--exclude", "a", "--reason", "dark")[0] == 0
    with pytest.raises(InputError, match="none of the 3 tokens"):
        list_lost_names(results)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ({"a": "0", "b": "1", "c": "2"}, ["a:1"]),
        ({"c": "2", "d": "3", "z": "1"}, ["a:2"]),
        ({"a": "1", "b": "1", "c": "2"}, ["a:1"]),
        ({"c": "2", "d": "3"}, []),
    ],
)
def test_image_exclusion_after_directory_changes_follows_its_image(results, images, expected):
    assert list_lost_names(write_table(results.table.parent, images)) == expected


def test_image_exclusion_after_image_is_replaced_is_unsettled(cli, results):
    results = write_table(results.table.parent, {"a": "0", "b": "9"})
    with pytest.raises(InputError, match=r"may now be a:1 \(the image 'b'\)"):
        list_lost_names(results)
    assert cli("mark", results.table, "--include", "a:1")[0] == 0
    assert list_lost_names(results) == []
