import json
import shutil

import numpy as np
import pytest

from daft_jax.analysis.selection import Selection
from daft_jax.output.results import load_results
from daft_jax.results.markings import Markings
from input_pipeline.errors import InputError
from tests.studies import ORIGIN, make_arc, make_recording, make_results, to_pixels


def test_markings_with_two_concurrent_writers_stores_both_updates(tmp_path):
    results = make_results(tmp_path, make_recording("a", [55]))
    palate_writer, plane_writer, result = Markings(results), Markings(results), results.choose(None)
    palate_writer.mark(result, "palate", to_pixels(make_arc(70)))
    plane_writer.mark(result, "bite_plane", to_pixels([[0, 60], [40, 60]]))
    markings = Markings(load_results(results.table)).content.markings
    assert [marking.marking_type for marking in markings] == ["palate", "bite_plane"]


def make_directory_results(directory):
    """Return a table without a manifest, which has two recordings of ann and one of bob."""
    recordings = [make_recording(name, [55]) for name in ("a1", "a2", "b1")]
    for (result, _), parent in zip(recordings, ("ann", "ann", "bob"), strict=True):
        result.path = str(directory / parent / result.source)
    return make_results(directory, *recordings)


def list_marked(results, marking_type):
    markings = Markings(results)
    return [bool(markings.find_marking(r, marking_type)) for r in results.record.recordings]


@pytest.mark.parametrize("level", ["speaker", "block"])
def test_mark_without_speakers_applies_to_the_directory(tmp_path, level):
    results = make_directory_results(tmp_path / "old")
    Markings(results).mark(results.choose("a1"), "palate", to_pixels(make_arc(70)), level=level)
    assert list_marked(results, "palate") == [True, True, False]
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert list_marked(load_results(tmp_path / "new/t.csv"), "palate") == [True, True, False]


def test_stored_marking_of_unnamed_speaker_applies_to_its_directory(tmp_path):
    results = make_directory_results(tmp_path)
    key = Markings(results).get_keys(results.choose("a1"))[0]
    marking = {"kind": "palate", "level": "speaker", "scope": [""], "drawn_on": key}
    document = {"format_version": 1, "markings": [marking | {"points": [[0, 0], [9, 9]]}]}
    (results.directory / "markings.json").write_text(json.dumps(document))
    assert list_marked(results, "palate") == [True, True, False]
    Markings(results).mark(results.choose("b1"), "palate", to_pixels(make_arc(70)))
    palates = [Markings(results).find_marking(r, "palate") for r in results.record.recordings]
    assert [len(palate.points) for palate in palates] == [2, 2, 100]


@pytest.mark.parametrize("tip_left", [False, True])
@pytest.mark.parametrize("probe_up", [False, True])
def test_mark_without_scale_refuses_impossible_geometry(tmp_path, tip_left, probe_up):
    def to_image(points_mm):
        return to_pixels(np.multiply(points_mm, (1, -1 if probe_up else 1)), tip_left)

    result, contours = make_recording("a", [55] * 3, tip_left=tip_left)
    result.scale, contours.points[:], contours.probe_up[:] = None, to_image(make_arc(55)), probe_up
    markings = Markings(make_results(tmp_path, (result, contours)))
    for marking_type, points_mm, message in [
        ("origin", [0, 80], "px above the tongue"),
        ("origin", [150, 30], "to one side"),
        ("bite_plane", [[0, 40], [5, 80]], "83° from horizontal"),
        ("palate", make_arc(25), "below the tongue"),
    ]:
        with pytest.raises(InputError, match=message):
            markings.mark(result, marking_type, to_image(points_mm))
    assert not markings.content.markings
    markings.mark(result, "origin", ORIGIN)
    markings.mark(result, "bite_plane", to_image([[0, 60], [40, 35]]))
    markings.mark(result, "palate", to_image(make_arc(53)))  # the tongue may pass it slightly
    markings.mark(result, "scale", mm_per_px=0.5)
    assert len(markings.content.markings) == 4


def test_mark_origin_on_recording_without_tongue_is_checked_against_its_block(tmp_path):
    results = make_results(tmp_path, make_recording("plate", [np.nan]), make_recording("a", [55]))
    with pytest.raises(InputError, match="above the tongue"):
        Markings(results).mark(results.choose("plate"), "origin", (160, 9))


def test_stored_impossible_origin_is_refused_with_the_command_that_removes_it(cli, tmp_path):
    result, contours = make_recording("a", [55] * 3)
    result.scale = None
    results = make_results(tmp_path, (result, contours))
    origin = {"kind": "origin", "level": "table", "scope": [], "drawn_on": "", "points": [[160, 9]]}
    document = {"format_version": 1, "markings": [origin]}
    (results.directory / "markings.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="above the tongue"):
        Selection().select_tokens(results)
    message = cli("mark", results.table, "--mm-per-px", 0.5)[2]
    assert cli("mark", results.table, *message.split("mark TABLE")[1].split())[0] == 0
    assert cli("mark", results.table, "--mm-per-px", 0.5)[0] == 0
