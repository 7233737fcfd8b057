"""Successive corrections files of one offline page, with markings and exclusions."""

import json

import pytest

from daft_jax.output.correcting import apply_corrections
from daft_jax.results.markings import Markings

EXCLUSION = {"type": "exclusion", "tier": "phones", "interval": [0, 0.09, "a"], "reason": "cough"}


def make_palate(y):
    points = [[120, y], [160, y - 10], [200, y]]
    return {"type": "marking", "kind": "palate", "level": "recording", "points": points}


def read_state(results):
    """Return the y of the palate's first point, or None, and the number of exclusions."""
    markings = Markings(results)
    palate = markings.find_marking(results.choose("talk"), "palate")
    return palate and palate.points[0][1], len(markings.content.exclusions)


@pytest.fixture
def write_file(client, tmp_path):
    """Write a file of one page, whose `version` orders it in time."""

    def write_version(version, y=70, **fields):
        content = client.request_json(f"recordings/{client.recording_keys[0]}/corrections")
        study = [make_palate(y) | {"id": "palate"} | fields, EXCLUSION | {"id": "token"} | fields]
        path = tmp_path / f"{version}.corrections.json"
        path.write_text(json.dumps(content | {"saved_ms": version, "study": study}))
        return path

    return write_version


def load_file(client, path):
    upload = {"name": path.name, "content": path.read_text(), "modified_ms": 0}
    return client.request_json("corrections", upload)


def update_study(client, update):
    client.request_json(f"recordings/{client.recording_keys[0]}/study", update)


def test_import_withdrawal_restores_state_before_all_versions(client, results, write_file):
    update_study(client, make_palate(50))
    load_file(client, first_path := write_file(1))
    load_file(client, write_file(2, y=75))
    assert read_state(results) == (75, 1)
    response = load_file(client, write_file(3, y=75, isWithdrawn=True))
    assert read_state(results) == (50, 0)
    assert "newer file" in load_file(client, first_path)["notes"][0]
    assert read_state(results) == (50, 0)
    for inverse in reversed(response["undoings"]):
        update_study(client, inverse["change"])
    assert read_state(results) == (75, 1)


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_import_next_file_keeps_later_changes(client, results, write_file, is_withdrawn):
    load_file(client, write_file(1))
    update_study(client, make_palate(50))
    update_study(client, EXCLUSION | {"reason": None})
    assert not load_file(client, write_file(2, isWithdrawn=is_withdrawn))["undoings"]
    assert read_state(results) == (50, 0)


def test_import_after_undo_applies_updates_again(client, results, write_file):
    for inverse in load_file(client, write_file(1))["undoings"]:
        update_study(client, inverse["change"])
    assert read_state(results) == (None, 0)
    load_file(client, write_file(2))
    assert read_state(results) == (70, 1)


def test_apply_corrections_withdrawal_applies_to_earlier_output(results, write_file, tmp_path):
    paths, output = [write_file(1), write_file(2, isWithdrawn=True)], tmp_path / "checked.csv"
    checked = apply_corrections(results, paths[:1], output)
    assert read_state(checked) == (70, 1)
    for _ in range(2):
        assert read_state(apply_corrections(checked, paths[1:], tmp_path / "next.csv")) == (None, 0)
    assert read_state(apply_corrections(results, paths, output)) == (None, 0)
    assert read_state(apply_corrections(results, paths[:1], output)) == (70, 1)
