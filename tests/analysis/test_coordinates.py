import functools

import chex
import numpy as np
import pytest

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.geometry import build_rotation, build_translation, transform_points
from daft_jax.results.markings import Markings
from input_pipeline.errors import InputError
from tests.studies import ORIGIN, SCALE, make_arc, make_recording, make_results, to_pixels

BITE_PLANE = np.array([[0.0, 60], [40, 60]])
PALATE_X = np.linspace(-30, 35, 40)
PALATE = np.c_[PALATE_X, 72 - PALATE_X**2 / 150 - 8 / (1 + np.exp(-(PALATE_X - 22) / 3))]


def read_first_contours(study):
    return np.array([next(study.iter_chunks(result)).points[0] for result in study.recordings])


def tilt_points(points_mm):
    return transform_points(points_mm, build_rotation(0.2))


def make_slipped_blocks(directory, slip):
    """Return two blocks of one contour, the second transformed by `slip`, and that transform."""
    apply_slip = functools.partial(transform_points, matrix=slip)
    results = make_results(
        directory,
        make_recording("a", [55], block="1"),
        make_recording("b", [55], transform=apply_slip, block="2"),
    )
    return results, apply_slip


def test_study_with_mirrored_or_inverted_screen_has_tip_right_and_y_up(tmp_path):
    mirrored_recording = make_recording("a", [55], tip_left=True)
    result, inverted_contours = make_recording("b", [55])
    inverted_contours.points[..., 1] = 2 * ORIGIN[1] - inverted_contours.points[..., 1]
    inverted_contours.probe_up[:] = True
    study = Study(make_results(tmp_path, mirrored_recording, (result, inverted_contours)))
    chex.assert_trees_all_close(read_first_contours(study), make_arc([55, 55]), atol=1e-3)


def test_bite_plane_alignment_with_every_block_marked_undoes_probe_slip(tmp_path):
    slip = build_translation(0, 3) @ build_rotation(0.2)
    results, apply_slip = make_slipped_blocks(tmp_path, slip)
    reference_result, slipped_result = results.record.recordings
    Markings(results).mark(reference_result, "bite_plane", to_pixels(BITE_PLANE), level="block")
    with pytest.raises(InputError, match=r"b\.avi has no bite plane"):
        read_first_contours(Study(results))

    slipped_plane = to_pixels(apply_slip(BITE_PLANE))[::-1]
    Markings(results).mark(slipped_result, "bite_plane", slipped_plane, level="block")
    # Only y is compared, because a plane does not constrain translation along itself.
    chex.assert_trees_all_close(
        read_first_contours(Study(results))[..., 1], make_arc([55, 55])[..., 1], atol=1e-3
    )


@pytest.mark.parametrize("plate_scale", [SCALE, None])
def test_marking_on_recording_without_tongue_uses_block_orientation(tmp_path, plate_scale):
    plate_result, plate_contours = make_recording("plate", [np.nan])
    plate_result.scale = plate_scale
    speech_recording = make_recording("a", [55], transform=tilt_points, tip_left=True)
    results = make_results(tmp_path, (plate_result, plate_contours), speech_recording)
    for marking_type, points_mm in [("bite_plane", BITE_PLANE), ("palate", PALATE)]:
        pixels = to_pixels(tilt_points(points_mm), tip_left=True)
        Markings(results).mark(plate_result, marking_type, pixels)
    study = Study(results)
    chex.assert_trees_all_close(read_first_contours(study)[1], make_arc(55), atol=1e-3)
    chex.assert_trees_all_close(study.get_palate(study.recordings[1]), PALATE, atol=1e-3)


def test_marking_on_recording_with_opposite_tip_raises(tmp_path):
    plate_recording = make_recording("plate", [55], tip_left=True)
    results = make_results(tmp_path, plate_recording, make_recording("a", [55]))
    Markings(results).mark(plate_recording[0], "bite_plane", to_pixels(BITE_PLANE))
    with pytest.raises(InputError, match="on the other side"):
        read_first_contours(Study(results))


@pytest.mark.parametrize("new_names", [("s1", "s2"), ("bo", "ann")])
def test_bite_plane_after_speaker_rename_still_applies(tmp_path, new_names):
    ann = make_recording("a", [55], transform=tilt_points, speaker="ann")
    bo = make_recording("b", [55], speaker="bo")
    results = make_results(tmp_path, ann, bo)
    Markings(results).mark(ann[0], "bite_plane", to_pixels(tilt_points(BITE_PLANE)))
    Markings(results).mark(bo[0], "bite_plane", to_pixels(BITE_PLANE))
    ann[0].columns["speaker"], bo[0].columns["speaker"] = new_names
    chex.assert_trees_all_close(read_first_contours(Study(results)), make_arc([55, 55]), atol=1e-3)


def test_palate_alignment_with_truncated_palate_undoes_probe_slip(tmp_path):
    slip = build_translation(2, -3) @ build_rotation(0.08)
    results, apply_slip = make_slipped_blocks(tmp_path, slip)
    palates = [PALATE, apply_slip(PALATE[4:])]
    for result, palate in zip(results.record.recordings, palates, strict=True):
        Markings(results).mark(result, "palate", to_pixels(palate), level="block")
    actual = read_first_contours(Study(results, align="palate"))
    chex.assert_trees_all_close(actual, make_arc([55, 55]), atol=0.2)


def test_normalise_with_swallow_recording_equalises_sizes_from_speech_only(tmp_path):
    child = make_recording("a", [40], speaker="child")
    adult = make_recording("b", [60], speaker="adult")
    swallow = make_recording("swallow", [70], speaker="adult")
    results = make_results(tmp_path, child, adult, swallow)
    Markings(results).mark(swallow[0], "palate", to_pixels(PALATE))
    actual = read_first_contours(Study(results, normalise=True))[:2]
    chex.assert_trees_all_close(actual, make_arc([50, 50]), atol=1e-3)


def test_get_palate_after_removing_marked_recording_requires_same_block(tmp_path):
    speech = make_recording("a", [55], speaker="ann", block="1")
    swallow, swallow_sibling = (
        make_recording(name, [55], tip_left=True, speaker="ann", block="2") for name in "bc"
    )
    results = make_results(tmp_path, speech, swallow, swallow_sibling)
    Markings(results).mark(swallow[0], "palate", to_pixels(PALATE, tip_left=True))
    del results.record.recordings[1]
    chex.assert_trees_all_close(Study(results).get_palate(speech[0]), PALATE, atol=1e-4)
    del results.record.recordings[1]
    with pytest.raises(InputError, match="no longer in the table"):
        Study(results).get_palate(speech[0])
