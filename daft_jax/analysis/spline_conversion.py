"""Conversion of other programs' splines to contours in a recording's pixels."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from daft_jax.analysis.coordinates import Study
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import CHUNK_FRAMES
from daft_jax.tracking.contours import Contours
from input_pipeline.annotations.aaa_splines import FAN_LINE_COUNT
from input_pipeline.annotations.spline_rows import Splines
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import (
    CONTOUR_POINTS,
    compute_arc_length,
    compute_equidistant_indices,
    resample_curves,
    sample_natural_spline,
)
from input_pipeline.recordings.recording import Scale

MIN_SEEN_CONFIDENCE = 0.5


def map_to_recording(
    path: Path,
    splines: Splines,
    study: Study,
    result: RecordingResult,
    origin_mm: np.ndarray | None,
) -> Splines:
    """Convert `splines` from millimetres to pixels, mapping `origin_mm` to the probe's origin.

    If `origin_mm` is None, the millimetres are those of the recording's contour table.
    """
    if splines.is_rotated and result.has_recording:
        raise InputError(f"{path} is rotated to a bite plane; export it again without rotation")
    if not result.scale:
        raise InputError(f"{path} is in millimetres, so {result.source} needs a scale")
    if origin_mm is None:
        return convert_to_pixels(splines, result.scale, np.zeros(2))
    if (apex := study.get_origin(result)) is None:
        raise InputError(f"{path} is relative to the probe, so {result.source} needs an `origin`")
    return convert_to_pixels(splines, Scale(result.scale.mm_per_px, (apex[0], apex[1])), origin_mm)


def convert_to_pixels(splines: Splines, scale: Scale, origin_mm: np.ndarray) -> Splines:
    def to_pixels(points_mm: np.ndarray) -> np.ndarray:
        return (points_mm - origin_mm) / scale.mm_per_px * (1, -1) + scale.origin_px

    landmarks = None if splines.landmarks is None else to_pixels(splines.landmarks)
    return dataclasses.replace(splines, knots=to_pixels(splines.knots), landmarks=landmarks)


def interpolate_knots(
    knots: np.ndarray, knot_indices: np.ndarray, knot_confidence: np.ndarray
) -> np.ndarray:
    """Return `[frames, 100, 3]` x, y and confidence through the knots at `knot_indices`."""
    valid_knots = knots[:, knot_indices]
    is_dense = len(knot_indices) > FAN_LINE_COUNT
    points = resample_curves(valid_knots if is_dense else sample_natural_spline(valid_knots, 400))
    # A missing knot between two valid ones has zero confidence, so the curve there is not seen.
    flat_indices = (knot_indices + knots.shape[1] * np.arange(len(knots))[:, None]).ravel()
    knot_positions = np.interp(
        compute_equidistant_indices(compute_arc_length(valid_knots), CONTOUR_POINTS),
        np.arange(len(flat_indices)),
        flat_indices,
    )
    confidence = np.interp(knot_positions, np.arange(knot_confidence.size), knot_confidence.ravel())
    return np.dstack([points, confidence.clip(0, 1)])


def build_contours(
    splines: Splines, frame_indices: np.ndarray, times: np.ndarray, tip: str | None
) -> Contours:
    """Return a root-to-tip contour for each row of `splines`."""
    knots = splines.knots
    contours = dataclasses.replace(
        Contours.create_blank(len(knots)), frame=frame_indices, time_s=times
    )
    is_valid = ~np.isnan(knots).any(axis=-1)
    knot_confidence = is_valid * (1.0 if splines.confidence is None else splines.confidence)

    batches = collections.defaultdict(list)  # frames with the same valid knots are fitted together
    for row, valid_indices in enumerate(map(np.flatnonzero, is_valid)):
        if len(valid_indices) > 1:
            is_left_to_right = knots[row, valid_indices[0], 0] < knots[row, valid_indices[-1], 0]
            is_reversed = splines.landmarks is None and is_left_to_right == (tip == "left")
            root_to_tip = valid_indices[:: -1 if is_reversed else 1]
            batches[row // CHUNK_FRAMES, *root_to_tip.tolist()].append(row)
    for (_, *knot_indices), batch in batches.items():
        curves = interpolate_knots(
            knots[batch], np.array(knot_indices), np.nan_to_num(knot_confidence[batch])
        )
        contours.points[batch], contours.confidence[batch] = curves[..., :2], curves[..., 2]
    contours.seen[:] = contours.confidence >= MIN_SEEN_CONFIDENCE

    if splines.landmarks is not None:
        contours.landmarks[:] = splines.landmarks
        confidence = 1 if splines.landmark_confidence is None else splines.landmark_confidence
        contours.landmark_confidence[:] = confidence * ~np.isnan(contours.landmarks).any(axis=-1)
        contours.landmark_seen[:] = contours.landmark_confidence >= MIN_SEEN_CONFIDENCE
    if len(points := contours.points[contours.found]):
        contours.tip_left[:] = np.median(points[:, -1, 0] - points[:, 0, 0]) < 0
        lower, upper = points.min(axis=(0, 1)), points.max(axis=(0, 1))
        extent = (upper - lower).max() + 1
        contours.view[:] = [*((lower + upper) / 2 - extent), 2 * extent, 2 * extent]
    return contours
