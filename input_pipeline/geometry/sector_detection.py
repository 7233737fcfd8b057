"""Measurement of a fan's apex, face, depth and stretch, with their errors.

One model is fitted to whichever of the far edge, the sides and the face are visible. A boundary
counts only if it agrees with the others, and a value that they do not determine has a large error.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from input_pipeline.geometry.ruler import find_ruler
from input_pipeline.geometry.sector import MAX_SCALE_ERROR, Sector
from input_pipeline.geometry.sector_boundaries import MIN_FACE_RADIUS
from input_pipeline.geometry.sector_edges import (
    FrameStatistics,
    compute_frame_statistics,
    find_background_edges,
)
from input_pipeline.geometry.sector_fit import FanFit, FanModel, fit_model
from input_pipeline.geometry.sector_search import FanSearch

SECTOR_SAMPLE_COUNT = 16  # frames; the speckle of this many averages to a smooth edge
MIN_FRAME_SIZE = 16  # pixels
WORKING_CONTOUR_WIDTH = 130  # pixels; frames with a wider contour are reduced
WORKING_SIZE_RANGE = (280, 450)  # the geometric mean of the reduced frames' width and height
COVERAGE_FACTOR = 2  # standard deviations in an error bound
EDGE_BIAS = 0.5  # pixels by which blur and the grey map may displace a whole boundary
SCREEN_STRETCH_DEVIATION = 0.012  # of screens that are nominally unstretched
MIN_STRETCH_ERROR = 0.015
MIN_FACE_STRETCH_ERROR = 0.1  # without the far edge, as scanners draw the face less exactly
MAX_STRETCH_ERROR = 0.15  # relative; a less certain stretch is no evidence of one
MIN_RULER_DEPTH_ERROR = 0.04  # relative; a ruler that may be cropped gives no scale by its length
MAX_FLAT_PROBE_STRETCH = 1.2  # the far edge of a flat probe resembles an ellipse up to this wide


class Estimate(NamedTuple):
    value: float
    error: float


def estimate_stretch(fit: FanFit, pixel_aspect: float) -> Estimate:
    """Return the stretch beyond `pixel_aspect`, or exactly 1 if it is not significant."""
    stretch = fit.model.stretch * pixel_aspect
    min_error = MIN_STRETCH_ERROR if "far" in fit.support else MIN_FACE_STRETCH_ERROR
    error = max(COVERAGE_FACTOR * fit.compute_deviation(stretch=pixel_aspect), min_error)
    if abs(stretch - 1) > MAX_SCALE_ERROR + error and error < MAX_STRETCH_ERROR * stretch:
        return Estimate(stretch, error)
    return Estimate(1.0, max(error, abs(stretch - 1)))


def select_probe_model(fit: FanFit, pixel_aspect: float) -> FanFit:
    """Refit a fan that has no visible face as a flat probe, if that explains its far edge."""
    stretch = estimate_stretch(fit, pixel_aspect).value
    if "face" in fit.support or "far" not in fit.support or stretch == 1:
        return fit
    flat_fit = fit_model(fit.model.with_plane_distance(1), fit.support)
    deviation = flat_fit.compute_deviation(plane_distance=1)
    if fit.has_sides and flat_fit.model.plane_distance > COVERAGE_FACTOR * deviation:
        return flat_fit
    is_unstretched = estimate_stretch(flat_fit, pixel_aspect).value == 1
    return flat_fit if is_unstretched and 1 < stretch < MAX_FLAT_PROBE_STRETCH else fit


def estimate_apex(fit: FanFit, pixel_aspect: float) -> tuple[np.ndarray, float]:
    """Return the apex and its error, assuming nearly square pixels if the fit allows them."""
    apex, covariance = np.array(fit.model[:2]), fit.covariance[:2, :2]
    if fit.support.keys() == {"far"}:  # a flat probe's far edge is not centred on the apex
        return apex, math.inf
    innovation = 1 / pixel_aspect - fit.model.stretch
    variance = (
        fit.compute_deviation(stretch=1) ** 2 + (SCREEN_STRETCH_DEVIATION / pixel_aspect) ** 2
    )
    if fit.has_sides and innovation**2 < COVERAGE_FACTOR**2 * variance:  # a Kalman update
        cross_covariance = fit.covariance[:2, FanModel._fields.index("stretch")]
        apex += cross_covariance * innovation / variance
        covariance = covariance - np.outer(cross_covariance, cross_covariance) / variance
    return apex, math.sqrt(COVERAGE_FACTOR**2 * covariance.trace() + 2 * EDGE_BIAS**2)


def estimate_face_radius(fit: FanFit) -> Estimate | None:
    """Return the distance from the apex to the face, and the error that it adds to the depth."""
    model = fit.model
    if "face" in fit.support:
        if model.plane_distance:
            return Estimate(model.plane_distance, fit.compute_deviation(far_radius=1))
        return Estimate(model.face_radius, fit.compute_deviation(far_radius=1, face_radius=-1))
    if not {"left", "right", "far"} <= fit.support.keys():
        return None
    # The sides of a phased array's fan continue to its apex.
    radius = max(model.compute_radii(fit.support[side].points).min() for side in ("left", "right"))
    return Estimate(0.0, radius / 4) if radius < MIN_FACE_RADIUS * model.far_radius else None


def build_sector(
    fit: FanFit, statistics: FrameStatistics, contour: np.ndarray, pixel_aspect: float
) -> Sector:
    """Convert `fit` to the pixels of the frames, and its covariance to error bounds."""
    model, factor = fit.model, statistics.factor
    apex, apex_error = estimate_apex(fit, pixel_aspect)
    x, y = ((apex + 0.5) * factor - 0.5).tolist()
    far_radius = model.plane_distance + model.far_radius if "far" in fit.support else None
    depth_error, ruler = math.inf, None
    if face := estimate_face_radius(fit):
        face_row = model.apex_y - face.value
        if far_radius:
            depth_error = COVERAGE_FACTOR * face.error + 2 * EDGE_BIAS
            ruler = find_ruler(statistics, face_row, model.apex_y - far_radius)
        elif ruler := find_ruler(statistics, face_row, float(contour[:, 1].min()), is_open=True):
            # The far field is dark, but the ruler ends within one interval of the far edge.
            far_radius = model.apex_y - ruler.top_row + ruler.spacing / 2
            min_error = MIN_RULER_DEPTH_ERROR * (far_radius - face.value)
            depth_error = max(ruler.spacing / 2 + 2 * EDGE_BIAS, min_error)
    stretch = estimate_stretch(fit, pixel_aspect)
    return Sector(
        apex=(x, y),
        face_radius=face.value * factor if face else None,
        far_radius=far_radius * factor if far_radius else None,
        stretch=stretch.value,
        apex_error=apex_error * factor,
        depth_error=float(depth_error) * factor,
        stretch_error=stretch.error,
        tick_spacing=ruler.spacing * factor if ruler else None,
    )


def select_reduction_factor(height: int, width: int, contour: np.ndarray) -> float:
    """Return the factor that gives the fan about the size for which the tolerances are set."""
    size = math.sqrt(height * width)
    size_factor = np.ptp(contour[:, 0]) / WORKING_CONTOUR_WIDTH
    factor = np.clip(size_factor, size / WORKING_SIZE_RANGE[1], size / WORKING_SIZE_RANGE[0])
    return max(min(round(2 * factor) / 2, min(height, width) / MIN_FRAME_SIZE), 1.0)


def find_sector(
    frames: Sequence[np.ndarray],
    contour: np.ndarray,
    pixel_aspect: float,
    *,
    probe_up: bool = False,
) -> Sector | None:
    """Measure the fan that contains `contour`.

    Args:
        frames: One or more uint8 `[height, width]` frames with the same screen layout.
        contour: A typical tongue contour `[points, 2]` of those frames.
        pixel_aspect: The width of a pixel divided by its height, as the file states it.
        probe_up: Whether the probe is at the top of the frames.

    Returns:
        The fan's geometry, or None if neither its far edge nor both of its sides are visible.
    """
    height, width = frames[0].shape
    if min(height, width) < MIN_FRAME_SIZE or not np.ptp(contour[:, 0]) >= 1:
        return None
    factor = select_reduction_factor(height, width, contour)
    statistics, last_row = compute_frame_statistics(frames, factor, flip=probe_up), height - 1
    if probe_up:
        contour = contour * (1, -1) + (0, last_row)
    contour = (contour + 0.5) / statistics.factor - 0.5
    edges = find_background_edges(statistics)
    fit = FanSearch(statistics.mean, edges, contour, pixel_aspect).find_fan()
    if fit is None:
        return None
    sector = build_sector(select_probe_model(fit, pixel_aspect), statistics, contour, pixel_aspect)
    return sector._replace(apex=(sector.apex[0], last_row - sector.apex[1])) if probe_up else sector
