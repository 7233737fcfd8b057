"""Checks that a marking is anatomically possible. None of them needs a scale."""

import itertools
from pathlib import Path

import numpy as np

from daft_jax.results.markings_file import MarkingType
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import compute_arc_length, compute_unit_normals

MAX_BITE_PLANE_DEGREES = 50  # a probe under the chin is seldom tilted by more than 35°
ORIGIN_DEPTH_RANGE = (0.1, 4)  # below the contour's centroid, relative to the contour's length
MAX_ORIGIN_SLOPE = 1.5  # the origin's lateral offset from the centroid, relative to its depth
MAX_PALATE_DEPTH = 0.15  # below the contour, relative to the contour's length
SAMPLE_COUNT = 32


def get_screen_key(result: RecordingResult) -> object:
    """Return a value that is equal for recordings which are expected to share their pixels."""
    return result.speaker, result.block, result.frame_size, Path(result.path).parent


def get_geometry_error(
    results: Results, result: RecordingResult, marking_type: MarkingType, points: np.ndarray
) -> str | None:
    """Return why `[count, 2]` pixels cannot be a `marking_type` of `result`, or None."""
    if marking_type == "bite_plane":
        dx, dy = np.abs(points[1] - points[0]) * (result.pixel_aspect, 1)
        if (degrees := np.degrees(np.arctan2(dy, dx))) > MAX_BITE_PLANE_DEGREES:
            return (
                f"the bite plane is {degrees:.0f}° from horizontal, expected at most "
                f"{MAX_BITE_PLANE_DEGREES}°"
            )
    if marking_type not in ("origin", "palate"):
        return None
    # A recording with no tongue, such as that of a bite plate, is checked against its block.
    block = (
        other
        for other in results.record.recordings
        if get_screen_key(other) == get_screen_key(result)
    )
    chunks = (
        chunk[chunk.found]
        for member in itertools.chain([result], block)
        for chunk in results.iter_chunks(member)
    )
    if (chunk := next(filter(len, chunks), None)) is None:
        return None
    chunk = chunk[:: len(chunk) // SAMPLE_COUNT + 1]
    # In these axes, y points away from the probe and each contour runs from left to right.
    axis_scale = np.array([result.pixel_aspect, 1 if chunk.probe_up.mean() > 0.5 else -1])
    contours, points = chunk.points * axis_scale, points * axis_scale
    is_reversed = contours[:, :1, :1] > contours[:, -1:, :1]
    contour = np.median(np.where(is_reversed, contours[:, ::-1], contours), axis=0)
    length = compute_arc_length(contour)[-1]
    if marking_type == "origin":
        offset, depth = (contour.mean(axis=0) - points[0]) / length
        min_depth, max_depth = ORIGIN_DEPTH_RANGE
        if not min_depth <= depth <= max_depth or abs(offset) > MAX_ORIGIN_SLOPE * depth:
            return (
                f"the origin is {abs(depth * length):.0f} px {'below' if depth > 0 else 'above'} "
                f"the tongue and {abs(offset * length):.0f} px to one side, expected the fan's "
                "apex, below the tongue"
            )
        return None
    nearest = np.linalg.norm(points[:, None] - contour, axis=-1).argmin(axis=1)
    heights = ((points - contour[nearest]) * compute_unit_normals(contour)[nearest]).sum(axis=1)
    if (depth := -np.median(heights)) > MAX_PALATE_DEPTH * length:
        return f"the palate is {depth:.0f} px below the tongue's surface, expected above it"
    return None


def check_geometry(
    results: Results, result: RecordingResult, marking_type: MarkingType, points: np.ndarray
) -> None:
    if error := get_geometry_error(results, result, marking_type, points):
        raise InputError(error)
