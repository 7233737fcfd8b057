"""An annotation changes only the values that the rater changed."""

import chex
import msgspec
import numpy as np
import pytest

from daft_jax.results.annotations import extract_traced_values
from daft_jax.results.journal import Correction, extract_annotation, overlay_corrections
from input_pipeline.annotations.corrections import ContourAnnotation
from input_pipeline.geometry.scanlines import ScanGeometry
from tests.studies import make_recording


@pytest.fixture
def contours():
    contours, rng = make_recording("a", [60])[1], np.random.default_rng(0)
    contours.confidence[:] = rng.uniform(size=100)
    contours.landmark_confidence[:] = rng.uniform(size=14)
    contours.seen[0, 33:37] = contours.landmark_seen[0, 12] = False
    return contours


@pytest.fixture
def annotation(contours):
    """The tracker's output, as the page holds it after a nudge and its reverse."""
    annotation = extract_annotation(contours, 0)
    annotation.traced = extract_traced_values(contours, 0)
    annotation.anchors = np.linspace(0, 99, 11).tolist()
    return msgspec.json.decode(msgspec.json.encode(annotation), type=ContourAnnotation)


def apply_annotation(contours, annotation):
    correction = Correction(key="k", status="corrected", annotation=annotation)
    return overlay_corrections(contours, {0: correction})


def test_overlay_unmoved_annotation_preserves_every_value(contours, annotation):
    np.testing.assert_equal(
        apply_annotation(contours, annotation).to_arrays(), contours.to_arrays()
    )


def test_overlay_moved_landmark_raises_confidence_only_up_to_its_neighbours(contours, annotation):
    annotation.landmarks[4] = (1, 2)
    actual = apply_annotation(contours, annotation)
    changed_points = np.flatnonzero(actual.confidence[0] != contours.confidence[0])
    assert changed_points.tolist() == [30, 31, 32, *range(37, 50)]
    assert actual.confidence[0, 40] > 0.95
    expected = np.where(np.arange(14) == 4, 1, contours.landmark_confidence[0])
    chex.assert_trees_all_equal(actual.landmark_confidence[0], expected)


def test_overlay_annotation_without_traced_confidence_is_certain_where_seen(contours, annotation):
    annotation.traced.confidence = annotation.traced.landmark_confidence = None
    np.testing.assert_array_equal(apply_annotation(contours, annotation).confidence, contours.seen)


def test_reverse_surface_reverses_confidence(contours, annotation):
    annotation.landmarks[4] = (1, 2)
    expected = apply_annotation(contours, annotation).confidence[:, ::-1]
    actual = apply_annotation(contours, annotation.reverse_surface()).confidence
    chex.assert_trees_all_close(actual, expected, atol=1e-3)


def test_moved_landmarks_are_unchanged_by_scan_geometry(annotation):
    annotation.landmarks[4], annotation.scan = (1, 2), ScanGeometry(63, 412, 50, 0.02)
    realigned = annotation.to_scan_geometry(ScanGeometry(63, 412, 90, 0.03))
    assert np.flatnonzero(realigned.find_moved_landmarks()).tolist() == [4]
