"""A palate in a recording's pixels, read from a file or estimated from a swallow."""

from pathlib import Path

import numpy as np

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.geometry import compute_constrictions, compute_ray_radii
from daft_jax.analysis.screens import find_first_tongue_chunk
from daft_jax.analysis.spline_conversion import MIN_SEEN_CONFIDENCE, map_to_recording
from daft_jax.results.calibration import get_calibration, get_pixel_shape
from daft_jax.results.record import RecordingResult
from daft_jax.results.tables import extract_longest_segments, mask_unseen_points
from input_pipeline.annotations.splines import read_splines
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import compute_arc_length

AAA_SPLINE_NAMES = ("palate", "roof")
PLAUSIBLE_GAP_RANGE = (-0.12, 0.4)  # from tongue to palate, as a fraction of the tongue's length
FIRST_ORAL_POINT = 40  # contour points with a lower index face the pharynx
RAY_ANGLES = np.radians(np.arange(-90, 91, 1.5))
MIN_FRAME_COUNT = 5
MIN_CONTACT_FRAMES = 3  # the frames that must reach a radius, which rejects outliers
SMOOTHING_RAY_COUNT = 5


def read_palate(
    path: str | Path, study: Study, result: RecordingResult, spline: str | None = None
) -> np.ndarray:
    """Read the first curve of any file that `import` accepts, as `[points, 2]` pixels.

    Raises:
        InputError: If the file has no curve, or the curve is not just above the tongue.
    """
    splines = read_splines(Path(path), [spline] if spline else AAA_SPLINE_NAMES)[0]
    if splines.in_mm:
        apex, origin_mm = study.get_origin(result), splines.origin
        # AAA's Cartesian exports share their axes. Its polar exports have the probe at zero.
        if not result.has_recording and (apex is None or (apex.any() and np.any(origin_mm))):
            origin_mm = None
        splines = map_to_recording(Path(path), splines, study, result, origin_mm)
    is_valid = ~np.isnan(splines.knots).any(axis=-1)
    if splines.confidence is not None:
        is_valid &= splines.confidence >= MIN_SEEN_CONFIDENCE
    if not len(curve_rows := np.flatnonzero(is_valid.sum(axis=1) > 1)):
        raise InputError(f"{path} has no curve")
    palate = splines.knots[curve_rows[0], is_valid[curve_rows[0]]]
    if not is_above_tongue(palate, study, result):
        raise InputError(
            f"{path}: this curve does not lie just above the tongue of {result.source}, so it must "
            "be in other coordinates; draw the palate in review instead"
        )
    return palate


def is_above_tongue(palate: np.ndarray, study: Study, result: RecordingResult) -> bool:
    """Return whether the median gap to the tongue is plausible, or the recording has no tongue."""
    if (chunk := find_first_tongue_chunk(study.contour_cache.get_chunks(result))) is None:
        return True
    axis_signs = study.get_axis_signs(result)
    contours, palate = chunk.points[:: len(chunk) // 32 + 1] * axis_signs, palate * axis_signs
    back_to_front = palate if palate[0, 0] < palate[-1, 0] else palate[::-1]
    gaps = compute_constrictions(contours, back_to_front)[0]
    relative_gap = np.median(gaps) / np.median(compute_arc_length(contours)[:, -1])
    return bool(PLAUSIBLE_GAP_RANGE[0] < relative_gap < PLAUSIBLE_GAP_RANGE[1])


def estimate_palate(
    study: Study, result: RecordingResult, interval_s: tuple[float, float] = (-np.inf, np.inf)
) -> np.ndarray:
    """Return the outer envelope of the seen tongue during a swallow, as `[points, 2]` pixels.

    Where the tongue made no contact within `interval_s`, this lies below the true palate.
    """
    screen, origin = study.get_screen_geometry(result), study.get_origin(result)
    if screen is None:
        raise InputError(f"{result.source} shows no tongue")
    axis_scale = screen.axis_signs * get_pixel_shape(result)
    radii = [np.zeros((0, len(RAY_ANGLES)))]
    crossing_counts = np.zeros(len(RAY_ANGLES))  # frames whose oral segment crosses each ray
    for chunk in study.results.iter_chunks(result):
        is_outside = (chunk.time_s < interval_s[0]) | (chunk.time_s > interval_s[1])
        is_outside |= get_calibration(result).is_uncalibrated(chunk.frame)
        chunk = chunk[chunk.found & ~is_outside]
        if len(chunk):
            if origin is None:  # any point well below the tongue is a valid origin for the rays
                ends = chunk.points[:, [0, -1]].mean(axis=0)
                y_offset = screen.axis_signs[1] * abs(ends[1, 0] - ends[0, 0]) / 3
                origin = ends.mean(axis=0) - (0, y_offset)
            # Radii use the entire contour, because a ray at the back crosses the oral segment
            # only when the tongue is low.
            points = (mask_unseen_points(chunk).points - origin) * axis_scale
            radii.append(compute_ray_radii(points, RAY_ANGLES))
            oral_radii = compute_ray_radii(points[:, FIRST_ORAL_POINT:], RAY_ANGLES)
            crossing_counts += np.isfinite(oral_radii).sum(axis=0)
    sorted_radii = -np.sort(-np.concatenate(radii), axis=0)  # descending, with NaN last
    if len(sorted_radii) >= MIN_FRAME_COUNT:
        # Drop the rays at both ends, which only a few low contours cross.
        is_well_sampled = crossing_counts >= max(MIN_FRAME_COUNT, len(sorted_radii) / 4)
        envelope = np.where(is_well_sampled, sorted_radii[MIN_CONTACT_FRAMES - 1], np.nan)
        envelope = np.convolve(envelope, np.ones(SMOOTHING_RAY_COUNT) / SMOOTHING_RAY_COUNT, "same")
        curve = envelope[:, None] * np.c_[np.sin(RAY_ANGLES), np.cos(RAY_ANGLES)]
        if not np.isnan(palate := extract_longest_segments(curve[None])[0, ::4]).any():
            return palate / axis_scale + origin
    raise InputError(f"{result.source}: too little of the tongue is seen to estimate a palate")
