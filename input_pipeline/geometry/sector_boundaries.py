"""Searches among edge points for a fan's far edge, its sides and the probe's face.

All coordinates are pixels of an image that has the probe at the bottom. `contour` is a tongue
contour, which identifies the fan on a screen that has several, and gives its approximate size.
"""

from typing import Literal, NamedTuple

import numpy as np

from input_pipeline.geometry.sector_edges import Edges
from input_pipeline.geometry.sector_fit import (
    INLIER_DISTANCE,
    MIN_NORMAL_COSINE,
    FanFit,
    FanModel,
    fit_model,
    stack_models,
)

MIN_EDGE_COUNT = 12  # of any boundary
MIN_GRAPHICS_TILT = 0.03  # radians; a more nearly horizontal edge may be part of a panel

ARC_SAMPLE_COUNT = 8_000  # triples of points for RANSAC
MAX_ARC_CANDIDATES = 64
STRETCH_RANGE = (0.6, 1.7)  # covers 4:3 shown as 16:9 and the reverse, with a margin
MAX_CONTOUR_RADIUS = 0.95  # the median, as a fraction of the far radius
MAX_RADIUS_RATIO = 8  # of the far radius to the contour's width
MAX_ELLIPSE_POINTS = 80  # for an initial fit
MAX_RUN_GAP = 8  # pixels between neighbouring points of an arc
MAX_AXIS_DISTANCE = 0.6  # from the contour's centre, as a fraction of its width
MIN_ARC_LENGTH = 0.35  # of the visible far edge, as a fraction of the contour's width

SIDE_ANGLES = np.radians(np.arange(10, 86))  # from the vertical
MAX_SIDE_CANDIDATES = 3
MAX_CONTOUR_OUTSIDE = 0.3  # the fraction of a contour that may be extrapolated beyond a side

MIN_FACE_RADIUS = 0.04  # as a fraction of the far radius
MAX_FACE_RADIUS = 0.65
MIN_FACE_COVERAGE = 0.55  # the fraction of the face that must be visible
MAX_BLANKED_DEPTH = 0.08  # below a flat probe, as a fraction of the far radius


class Side(NamedTuple):
    """A straight edge through `point`, at `angle` from the vertical, and its inliers."""

    point: np.ndarray
    angle: float
    edges: Edges

    def compute_row(self, x: float) -> float:
        return float(self.point[1] - (x - self.point[0]) / np.tan(self.angle))

    def compute_intersection_x(self, other: "Side") -> float:
        """Return the column at which the two lines cross."""
        slope_difference = 1 / np.tan(self.angle) - 1 / np.tan(other.angle)
        return float((self.compute_row(0) - other.compute_row(0)) / slope_difference)


def sample_arcs(edges: Edges, contour: np.ndarray) -> np.ndarray:
    """Return plausible ellipses through random triples of `edges`, as rows of `FanModel[:4]`."""
    generator = np.random.default_rng(0)
    indices = generator.integers(len(edges.points), size=(3, ARC_SAMPLE_COUNT))
    low, high = np.log(STRETCH_RANGE)
    stretch = np.exp(generator.uniform(low, high, ARC_SAMPLE_COUNT))
    x, y = edges.points[indices, 0] / stretch, edges.points[indices, 1]
    dx, dy = x[1:] - x[0], y[1:] - y[0]
    squares, determinant = dx**2 + dy**2, 2 * (dx[0] * dy[1] - dx[1] * dy[0])
    with np.errstate(divide="ignore", invalid="ignore"):  # collinear triples give NaN
        centre_x = x[0] + (squares[0] * dy[1] - squares[1] * dy[0]) / determinant
        centre_y = y[0] + (squares[1] * dx[0] - squares[0] * dx[1]) / determinant
        normal_x, normal_y = (x - centre_x) / stretch, y - centre_y
        cosines = normal_x * edges.normals[indices, 0] + normal_y * edges.normals[indices, 1]
        is_tangent = (cosines > MIN_NORMAL_COSINE * np.hypot(normal_x, normal_y)).all(axis=0)
    arcs = np.c_[centre_x * stretch, centre_y, stretch, np.hypot(x[0] - centre_x, y[0] - centre_y)]
    arcs = arcs[is_tangent]
    arcs = arcs[is_on_axis(FanModel(*arcs.T), contour)]
    radii, min_radii = arcs[:, 3], compute_min_far_radius(stack_models(arcs), contour)[:, 0]
    is_plausible = (min_radii < radii) & (radii < MAX_RADIUS_RATIO * np.ptp(contour[:, 0]))
    return arcs[is_plausible][:MAX_ARC_CANDIDATES]


def is_on_axis(model: FanModel, contour: np.ndarray) -> np.ndarray:
    """Return whether the apex lies below the contour, and not far to one side of it."""
    (centre_x, centre_y), width = contour.mean(axis=0), np.ptp(contour[:, 0])
    max_offset = np.minimum(MAX_AXIS_DISTANCE * width, model.apex_y - centre_y)
    return np.abs(model.apex_x - centre_x) < max_offset


def compute_min_far_radius(model: FanModel, contour: np.ndarray) -> np.ndarray:
    radii = model.compute_radii(contour[:: len(contour) // 8 + 1])
    return np.median(radii, axis=-1, keepdims=True) / MAX_CONTOUR_RADIUS


def find_concentric_far_edge(
    edges: Edges, model: FanModel, contour: np.ndarray
) -> tuple[FanModel, Edges] | None:
    """Find the longest arc beyond `contour` that is centred on the apex, by a Hough transform."""
    angles = model.compute_angles(edges.points)
    edges = edges.select(
        (model.left_angle < angles)
        & (angles < model.right_angle)
        & (edges.normals[:, 1] < 0)
        & (np.abs(edges.normals).min(axis=1) > MIN_GRAPHICS_TILT)
    )
    models = [model._replace(stretch=stretch) for stretch in np.geomspace(*STRETCH_RANGE, 71)]
    batch = stack_models(models)
    radii = batch.compute_radii(edges.points)
    can_vote = batch.is_radial(edges) & (radii > compute_min_far_radius(batch, contour))
    votes = count_votes(np.nonzero(can_vote)[0], radii[can_vote], len(models))
    if votes.max() < MIN_ARC_LENGTH * np.ptp(contour[:, 0]):
        return None
    index, radius = np.unravel_index(votes.argmax(), votes.shape)
    is_inlier = can_vote[index] & (np.abs(radii[index] - radius) <= INLIER_DISTANCE)
    return models[index]._replace(far_radius=float(radius)), edges.select(is_inlier)


def find_far_edge(edges: Edges, contour: np.ndarray) -> FanFit | None:
    """Find the longest elliptical arc above `contour`, by RANSAC."""
    edges = edges.select((edges.normals[:, 1] < 0) & (edges.points[:, 1] < contour[:, 1].max()))
    tilted_edges = edges.select(np.abs(edges.normals).min(axis=1) > MIN_GRAPHICS_TILT)
    if len(tilted_edges.points) < MIN_EDGE_COUNT:
        return None
    if not len(arcs := sample_arcs(tilted_edges, contour)):
        return None
    residuals = stack_models(arcs).compute_residuals("far", tilted_edges.points)
    scores = np.maximum(1 - (residuals / INLIER_DISTANCE) ** 2, 0).sum(axis=1)
    models = [FanModel(*arcs[index]) for index in np.argsort(-scores)[:4]]
    inliers = max(
        (select_runs(model.select_inliers("far", tilted_edges)) for model in models),
        key=lambda inliers: len(inliers.points),
    )
    for _ in range(2):
        if len(inliers.points) < MIN_EDGE_COUNT:
            return None
        model = fit_ellipse(inliers.points[:: len(inliers.points) // MAX_ELLIPSE_POINTS + 1])
        inliers = select_runs(model.select_inliers("far", edges))
    if len(inliers.points) < max(MIN_ARC_LENGTH * np.ptp(contour[:, 0]), MIN_EDGE_COUNT):
        return None
    return fit_model(model, {"far": inliers})


def select_runs(edges: Edges) -> Edges:
    """Drop the isolated points of an arc, such as text, which would have a large leverage."""
    order = np.argsort(edges.points[:, 0])
    is_gap = np.hypot(*np.diff(edges.points[order], axis=0).T) > MAX_RUN_GAP
    run_indices = np.zeros(len(order), int)
    run_indices[order[1:]] = np.cumsum(is_gap)
    return edges.select(np.bincount(run_indices)[run_indices] >= MIN_EDGE_COUNT)


def fit_ellipse(points: np.ndarray) -> FanModel:
    """Fit a circle after undoing each candidate stretch, and return the best fit.

    A short arc constrains the stretch so weakly that an iterative fit would not converge.
    """
    stretches = np.geomspace(*STRETCH_RANGE, 36)
    centre = points.mean(axis=0)
    x, y = np.broadcast_arrays(
        (points[:, 0] - centre[0]) / stretches[:, None], points[:, 1] - centre[1]
    )
    design, squares = np.stack([2 * x, 2 * y, np.ones_like(x)], axis=1), x**2 + y**2
    centre_x, centre_y, offset = np.matvec(
        np.linalg.pinv(design @ design.mT), np.matvec(design, squares)
    ).T
    radii = np.sqrt(np.abs(offset + centre_x**2 + centre_y**2))
    arcs = np.c_[centre[0] + centre_x * stretches, centre[1] + centre_y, stretches, radii]
    residuals = stack_models(arcs).compute_residuals("far", points)
    return FanModel(*arcs[np.square(residuals).sum(axis=1).argmin()].tolist())


def fit_side(edges: Edges) -> Side:
    """Fit a line to `edges` by total least squares."""
    centre = edges.points.mean(axis=0)
    dx, dy = np.linalg.eigh(np.cov(edges.points.T))[1][:, 1]
    return Side(centre, float(np.arctan2(-dx * np.sign(dy), abs(dy))), edges)


def find_sides(edges: Edges, contour: np.ndarray, boundary: Literal["left", "right"]) -> list[Side]:
    """Find the longest straight edges that have `contour` above them, by a Hough transform."""
    sign = -1 if boundary == "left" else 1
    edges = edges.select((edges.normals * (sign, 1) > MIN_GRAPHICS_TILT).all(axis=1))
    normals = np.c_[sign * np.cos(SIDE_ANGLES), np.sin(SIDE_ANGLES)]
    min_offsets = np.quantile(normals @ contour.T, 1 - MAX_CONTOUR_OUTSIDE, axis=1, keepdims=True)
    # Each point votes only for the angles near that of its normal.
    angle_indices, indices = np.nonzero(normals @ edges.normals.T > MIN_NORMAL_COSINE)
    offsets = (normals @ edges.points.T - min_offsets)[angle_indices, indices]
    is_available = np.ones(len(edges.points), bool)
    sides: list[Side] = []
    while len(sides) < MAX_SIDE_CANDIDATES:
        can_vote = is_available[indices] & (offsets > 0)
        votes = count_votes(angle_indices[can_vote], offsets[can_vote], len(SIDE_ANGLES))
        if votes.max() < MIN_EDGE_COUNT:
            break
        angle_index, offset = np.unravel_index(votes.argmax(), votes.shape)
        is_inlier = np.zeros_like(is_available)
        is_inlier[
            indices[can_vote & (angle_indices == angle_index) & (abs(offsets - offset) <= 1)]
        ] = True
        sides.append(fit_side(edges.select(is_inlier)))
        is_available &= ~is_inlier
    return sides


def count_votes(rows: np.ndarray, values: np.ndarray, row_count: int) -> np.ndarray:
    """Count, for each row, its non-negative `values` that lie within 1 of each integer."""
    bins = values.astype(int)
    shape = row_count, int(bins.max(initial=0)) + 2
    counts = np.bincount(rows * shape[1] + bins, minlength=shape[0] * shape[1]).reshape(shape)
    return counts + np.roll(counts, 1, axis=1)


def compute_face_width(
    model: FanModel, angle_range: tuple[float, float], radius: np.ndarray | float
) -> np.ndarray:
    """Return the number of columns that an arc of `radius` spans within `angle_range`."""
    left, right = (
        np.tan(angle) * (model.plane_distance + radius / np.hypot(1, np.tan(angle) / model.stretch))
        for angle in angle_range
    )
    return right - left


def find_face(
    edges: Edges, models: list[FanModel], angle_range: tuple[float, float], far_radius: float
) -> tuple[FanModel, Edges] | None:
    """Find the arc nearest the apex that spans `angle_range`, under any of `models`.

    Skin above a stand-off, and reverberations, are arcs too, but they lie beyond the face.
    """
    batch, is_flat = stack_models(models), bool(models[0].plane_distance)
    x_normals, y_normals = edges.normals.T
    is_tilted = (y_normals > 0) & (np.abs(x_normals) > MIN_GRAPHICS_TILT)
    edges = edges.select(y_normals > MIN_NORMAL_COSINE if is_flat else is_tilted)
    radii, x = batch.compute_radii(edges.points), edges.points[:, 0] - batch.apex_x
    left_x, right_x = (np.tan(angle) * (batch.apex_y - edges.points[:, 1]) for angle in angle_range)
    can_vote = (left_x < x) & (x < right_x) & (radii > -1)
    can_vote &= radii + batch.plane_distance < MAX_FACE_RADIUS * far_radius
    if not is_flat:
        can_vote &= batch.is_radial(edges)
    votes = count_votes(np.nonzero(can_vote)[0], radii[can_vote] + 1, len(models))
    bin_radii = np.arange(votes.shape[1]) - 1
    widths = compute_face_width(batch, angle_range, bin_radii)
    distances = batch.plane_distance + bin_radii
    is_face = (votes >= np.maximum(MIN_FACE_COVERAGE * widths, MIN_EDGE_COUNT)) & (
        distances >= MIN_FACE_RADIUS * far_radius
    )
    if is_flat:
        is_face &= bin_radii <= MAX_BLANKED_DEPTH * far_radius
    if not is_face.any():
        return None
    rows = batch.apex_y - distances
    is_face &= rows >= rows[is_face].max() - 3 * INLIER_DISTANCE
    index, bin_index = np.unravel_index((votes * is_face).argmax(), votes.shape)
    radius = float(bin_radii[bin_index])
    is_inlier = can_vote[index] & (np.abs(radii[index] - radius) <= 1)
    return models[index]._replace(face_radius=radius), edges.select(is_inlier)
