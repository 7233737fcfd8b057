"""Corrections and markings after retracing with another tip side or scan geometry."""

import chex
import numpy as np
import pytest

from daft_jax.corpus.tracing import trace
from daft_jax.output.correcting import apply_corrections
from daft_jax.results.corrections import build_corrections_content
from daft_jax.results.journal import Correction, extract_annotation
from daft_jax.results.markings import Markings
from daft_jax.tracking.settings import TraceSettings
from daft_jax.utils.files import write_json
from input_pipeline.annotations.corrections import ContourAnnotation, array_to_points
from input_pipeline.annotations.labels import read_labelled_frames
from input_pipeline.errors import InputError
from tests.input_pipeline.helpers import ULT_PARAMETERS, write_ult_phantom
from tests.studies import make_recording, make_results

TIP_RIGHT = TraceSettings(tip="right")
WIDER_PARAMETERS = ULT_PARAMETERS.replace("0.038", "0.045").replace("Offset=32", "Offset=80")


def add_correction(results, frame_index, annotation):
    correction = Correction(key=f"k{frame_index}", status="corrected", annotation=annotation)
    identity = results.get_identity(results.choose(None))
    results.journal.add_corrections([(identity, {frame_index: correction})])


def read_contours(results):
    return results.contours(results.choose(None))


def write_corrections_file(results, path):
    result = results.choose(None)
    write_json(path, build_corrections_content(results, result, results.read_corrections(result)))
    return path


def make_results_with_tip(directory, tip, is_explicit=True):
    result, contours = make_recording("a", [50, 50, 50], tip_left=tip == "left")
    result.settings = TraceSettings(tip=tip if is_explicit else None)
    return make_results(directory, (result, contours))


def trace_phantom(directory, parameters):
    """Return the results of a disc phantom, and the disc's centre in pixels."""
    path = write_ult_phantom(directory, (-25, 40), parameters)
    results = trace(path, directory / "t.csv", settings=TIP_RIGHT)
    pixels = next(results.open_recording(results.choose(None)).iter_frames()).pixels
    return results, np.argwhere(pixels > 127)[:, ::-1].mean(axis=0)


@pytest.mark.parametrize("has_contour", [False, True])
def test_correction_with_opposite_tip_is_reversed(tmp_path, has_contour):
    contours = make_recording("a", [60], tip_left=True)[1]
    contours.seen[0, :10] = contours.landmark_seen[0, 0] = False
    annotation = extract_annotation(contours, 0)
    annotation.contour = annotation.contour if has_contour else None
    add_correction(results := make_results_with_tip(tmp_path, "left"), 1, annotation)
    original = read_contours(results)
    realigned = read_contours(make_results_with_tip(tmp_path, "right"))
    chex.assert_trees_all_close(realigned.points[1], original.points[1, ::-1], atol=0.01)
    chex.assert_trees_all_equal(realigned.seen[1], original.seen[1, ::-1])
    assert np.flatnonzero(~realigned.landmark_seen[1]).tolist() == [10, 11, 12, 13]
    chex.assert_trees_all_close(realigned.landmarks[1, 11:], realigned.landmarks[0, 11:], atol=0.01)
    restored = read_contours(make_results_with_tip(tmp_path, "left"))
    chex.assert_trees_all_equal(restored.landmarks, original.landmarks)


def test_reimported_reversed_correction_does_not_conflict(tmp_path):
    results = make_results_with_tip(tmp_path, "left")
    add_correction(results, 1, extract_annotation(read_contours(results), 1))
    results = make_results_with_tip(tmp_path, "right")
    path = write_corrections_file(results, tmp_path / "a.json")
    corrected_results = apply_corrections(results, [path], tmp_path / "c.csv")
    correction = corrected_results.read_corrections(corrected_results.choose(None))[1]
    assert correction.conflicting_correction is None
    chex.assert_trees_all_equal(
        read_contours(corrected_results).points, read_contours(results).points
    )


def test_inferred_tip_does_not_reverse_correction(tmp_path):
    results = make_results_with_tip(tmp_path, "left")
    add_correction(results, 1, extract_annotation(read_contours(results), 1))
    expected = read_contours(results)
    actual = read_contours(make_results_with_tip(tmp_path, "right", is_explicit=False))
    chex.assert_trees_all_close(actual.landmarks[1], expected.landmarks[1], atol=1e-3)


def test_annotations_follow_echoes_when_scan_geometry_changes(tmp_path):
    results, old_centre = trace_phantom(tmp_path, ULT_PARAMETERS)
    line = old_centre + np.arange(14)[:, None] * (5, 0)
    add_correction(results, 0, ContourAnnotation(landmarks=array_to_points(line)))
    Markings(results).mark(results.choose(None), "palate", line)
    path = write_corrections_file(results, tmp_path / "a.corrections.json")
    results, new_centre = trace_phantom(tmp_path, WIDER_PARAMETERS)
    assert np.linalg.norm(new_centre - old_centre) > 8
    for points in (
        read_contours(results).landmarks[0],
        Markings(results).find_marking(results.choose(None), "palate").points,
        read_labelled_frames(path)[0].landmarks,
    ):
        assert np.linalg.norm(points[0] - new_centre) < 1.5


def test_open_recording_with_changed_scan_geometry_raises(tmp_path):
    results, _ = trace_phantom(tmp_path, ULT_PARAMETERS)
    (tmp_path / "aUS.txt").write_text(ULT_PARAMETERS.replace("100.0", "99.0"))  # the frame rate
    results.open_recording(results.choose(None))
    (tmp_path / "aUS.txt").write_text(WIDER_PARAMETERS)
    with pytest.raises(InputError, match="the fan in the parameter file"):
        results.open_recording(results.choose(None))


def test_correction_is_suspended_while_frame_layout_differs(tmp_path):
    results, _ = trace_phantom(tmp_path, ULT_PARAMETERS)
    add_correction(results, 0, extract_annotation(make_recording("a", [50])[1], 0))
    for parameters, expected in [(ULT_PARAMETERS.replace("=63", "=21"), []), (ULT_PARAMETERS, [0])]:
        (tmp_path / "aUS.txt").write_text(parameters)
        results = trace(tmp_path / "a.ult", results.table, settings=TIP_RIGHT)
        assert results.corrected_frames(results.choose(None)) == expected
