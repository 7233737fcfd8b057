"""Tests of updating, importing and projecting markings and exclusions."""

import json

import numpy as np
import pytest

from daft_jax.results.marking_updates import MarkingUpdate, apply_update
from daft_jax.results.markings import Markings
from daft_jax.review.markings import build_study_payload
from daft_jax.review.snapshot import TableSnapshot
from input_pipeline.recordings.recording import Scale
from tests.studies import make_arc, make_recording, make_results, to_pixels

EXCLUSION = {"type": "exclusion", "tier": "phones", "interval": [0, 0.09, "a"], "reason": "a cough"}
PALATE_MM = make_arc(70, 5) + np.array([8, 0])  # off-centre, so that mirroring changes it


def make_scale_update(length_mm):
    """Return the JSON of a table-wide scale marking on a line of 100 pixels."""
    update = {"type": "marking", "kind": "scale", "level": "table", "points": [[0, 0], [0, 100]]}
    return update | {"length_mm": length_mm}


def read_mm_per_px(results):
    return Markings(results).get_scale(results.choose("talk")).mm_per_px


def test_scale_inverse_restores_previous_stretch(client, results):
    route, result = f"recordings/{client.recording_keys[0]}/study", results.choose("talk")
    Markings(results).mark(result, "scale", level="table", mm_per_px=0.5, stretch=1.25)
    inverse = client.request_json(route, make_scale_update(60))["change"]
    client.request_json(route, inverse)
    assert read_mm_per_px(results) == pytest.approx((0.4, 0.5))


def test_scale_update_is_validated_stored_and_undone(client, results):
    route = f"recordings/{client.recording_keys[0]}/study"
    client.request_json(route, make_scale_update(50))
    assert b"mm long" in client.send_request(route, make_scale_update(500))[1]
    inverse = client.request_json(route, make_scale_update(60))["change"]
    client.request_json(route, inverse)
    assert read_mm_per_px(results) == pytest.approx((0.5, 0.5))


def test_exclusion_removes_token_from_queue_until_undone(client):
    route = f"recordings/{client.recording_keys[0]}/study"
    inverse = client.request_json(route, EXCLUSION)["change"]
    assert (0, 2) not in client.fetch_queue("label")
    client.request_json(route, inverse)
    assert (0, 2) in client.fetch_queue("label")


def test_import_applies_study_updates_once_and_reports_replacements(client, results):
    def import_updates(*updates, **fields):
        content = client.request_json(f"recordings/{client.recording_keys[1]}/corrections")
        content |= {"study": updates} | fields
        upload = {"name": "x.json", "content": json.dumps(content), "modified_ms": 0}
        return client.send_request("corrections", upload)[1]

    response = json.loads(import_updates(make_scale_update(500), EXCLUSION, make_scale_update(50)))
    assert len(response["undoings"]) == 2
    assert "mm long" in response["notes"][0]
    assert {(0, 2), (1, 2)} - set(client.fetch_queue("label")) == {(1, 2)}
    assert json.loads(import_updates(EXCLUSION, make_scale_update(50)))["undoings"] == []
    assert b"replaces the table's scale" in import_updates(make_scale_update(60))
    assert b"not in these results" in import_updates(make_scale_update(70), fingerprint="another")
    assert b"damaged" in import_updates({"type": "marking"})
    assert read_mm_per_px(results) == pytest.approx((0.6, 0.6))


def project_palate(directory, target_recording):
    """Mark a speaker's palate in block 1, with the tip on the right, and project it."""
    results = make_results(directory, make_recording("a", [50], block="1"), target_recording)
    Markings(results).mark(results.choose("a"), "palate", to_pixels(PALATE_MM), level="speaker")
    return build_study_payload(TableSnapshot(results).recordings[1])["markings"]["palate"]


def test_palate_projection_within_block_keeps_pixels(tmp_path):
    projection = project_palate(tmp_path, make_recording("b", [52], block="1"))
    np.testing.assert_array_equal(projection.points, to_pixels(PALATE_MM))


def test_palate_projection_between_blocks_is_mirrored_and_translated(tmp_path):
    result, contours = make_recording("b", [50], tip_left=True, block="2")
    result.scale = Scale((0.25, 0.25), (300, 400), origin_is_probe=True)
    projection = project_palate(tmp_path, (result, contours))
    np.testing.assert_allclose(projection.points, (300, 400) - PALATE_MM / 0.25)


def test_palate_projection_onto_flipped_recording_in_block_fails(tmp_path):
    projection = project_palate(tmp_path, make_recording("b", [50], tip_left=True, block="1"))
    assert not projection.points
    assert "a block of its own" in projection.error_message


def test_study_payload_has_orientation_only_if_frames_differ(tmp_path):
    uniform_recording = make_recording("a", [50] * 3)
    result, contours = make_recording("b", [50] * 3, tip_left=True)
    contours.tip_left[2] = False
    snapshot = TableSnapshot(make_results(tmp_path, uniform_recording, (result, contours)))
    orientations = [build_study_payload(recording)["sides"] for recording in snapshot.recordings]
    assert orientations == [None, {"tipLeft": True, "probeUp": False}]


def test_study_payload_lists_marking_that_overrides_the_table(tmp_path):
    results = make_results(tmp_path, make_recording("a", [50]), make_recording("b", [50]))
    markings, (first, second) = Markings(results), TableSnapshot(results).recordings
    markings.mark(first.result, "bite_plane", to_pixels([[0, 60], [40, 70]]), level="recording")
    markings.mark(second.result, "bite_plane", to_pixels([[0, 60], [40, 60]]), level="table")
    for recording in first, second:
        (override,) = build_study_payload(recording)["overrides"]
        assert (override["recording"], override["level"]) == (first.key, "recording")
    apply_update(markings, first.result, MarkingUpdate("bite_plane", "recording", None))
    payload = build_study_payload(first)
    assert (payload["overrides"], payload["scopeTypes"]) == ([], {"bite_plane": "table"})
