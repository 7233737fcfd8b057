"""Undo restores a frame's earlier correction exactly, in the app and through an offline page."""

import json

import pytest

from daft_jax.output.correcting import apply_corrections

FRAME_INDEX = 3


def make_landmarks(y):
    return [[60 + 15 * index, y] for index in range(14)]


@pytest.fixture
def make_file(results):
    """Return a function that builds an offline page's file with one entry, at height `y`."""
    result = results.choose("talk")

    def build_content(y, **details):
        frames = {FRAME_INDEX: make_landmarks(y)} if y else {}
        content = {"format_version": 3, "recording": result.path, "series": "page", "saved_ms": 99}
        content |= {"fingerprint": result.fingerprints[0], "details": {FRAME_INDEX: details}}
        return json.dumps(content | {"frames": frames})

    return build_content


def load_file(client, content):
    upload = {"name": "talk.corrections.json", "content": content, "modified_ms": 0}
    return client.request_json("corrections", upload)["frames"]


def undo_replacement(client, replacement, saved_ms):
    """Send the correction with which the page undoes one frame of a loaded file."""
    before = replacement["before"]
    fields = {"verdict": "reverted"}
    if before:
        fields = before | {"undo": {"author": "tab", "saved_ms": saved_ms}, "settles": True}
    return client.post_correction(
        FRAME_INDEX, None, **fields | {"basis": replacement["after"]["key"]}
    )


def read_state(results):
    """Return the frame's height, rater and time, and whether it has a conflict."""
    correction = results.read_corrections(results.choose("talk")).get(FRAME_INDEX)
    if not (correction and correction.is_active):
        return None
    has_conflict = bool(correction.conflicting_correction)
    return (
        correction.annotation.landmarks[0][1],
        correction.rater,
        correction.saved_ms,
        has_conflict,
    )


@pytest.mark.parametrize("owner_ms", [None, 1, 9])  # the file's correction is at 5 ms
def test_load_after_undo_has_same_effect_as_first_load(client, results, make_file, owner_ms):
    if owner_ms:
        client.post_correction(FRAME_INDEX, 100, rater="Ann", saved_ms=owner_ms)
    content, states = make_file(120, key="bo", rater="Bo", saved_ms=5), [read_state(results)]
    for undo_ms in (20, 30):
        (replacement,) = load_file(client, content)
        states.append(read_state(results))
        assert load_file(client, content) == []
        undo_replacement(client, replacement, undo_ms)
        states.append(read_state(results))
    assert states[0] == states[2] == states[4] != states[1] == states[3]


def test_load_again_after_owner_refines_frame_is_skipped(client, results, make_file):
    load_file(client, content := make_file(120, key="bo", saved_ms=5))
    client.post_correction(FRAME_INDEX, 121, rater="Ann", basis="bo", saved_ms=9)
    assert load_file(client, content) == []
    assert read_state(results) == (121, "Ann", 9, False)


def test_undo_does_not_displace_unseen_correction(client, results):
    original = client.post_correction(FRAME_INDEX, 100, author="other", saved_ms=1)
    mistake = client.post_correction(FRAME_INDEX, 110, basis=original["key"], saved_ms=2)
    client.post_correction(FRAME_INDEX, 120, author="other", basis=mistake["key"], saved_ms=3)
    undo_replacement(client, {"before": original, "after": mistake}, saved_ms=4)
    assert read_state(results) == (120, "", 3, True)


@pytest.mark.parametrize("is_mistake_loaded", [False, True])
@pytest.mark.parametrize("newer_ms", [None, 3, 7])  # the mistake is at 5 ms
@pytest.mark.parametrize("has_embedded", [False, True])
def test_withdrawal_leaves_owner_latest_correction(
    client, results, make_file, tmp_path, has_embedded, newer_ms, is_mistake_loaded
):
    details = {"key": "none", "verdict": "reverted"}
    if has_embedded:
        details = {"key": "old", "rater": "Ann", "saved_ms": 1}
        client.post_correction(FRAME_INDEX, 100, **details)
        details |= {"landmarks": make_landmarks(100), "basis": "old"}
    if newer_ms:
        client.post_correction(FRAME_INDEX, 110, rater="Ann", saved_ms=newer_ms)
    expected = read_state(results)
    if is_mistake_loaded:
        load_file(client, make_file(120, key="mistake", basis=details.get("basis", ""), saved_ms=5))
    path = tmp_path / "talk.corrections.json"
    path.write_text(make_file(None, **details, undo={"saved_ms": 8, "withdraws": True}))
    assert read_state(apply_corrections(results, [path], tmp_path / "c.csv")) == expected
    load_file(client, path.read_text())
    assert read_state(results) == expected
