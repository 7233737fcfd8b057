"""A parametric model of a fan's boundaries, and its least-squares fit to edge points.

All coordinates are pixels of an image that has the probe at the bottom.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from input_pipeline.geometry.sector_edges import Edges

INLIER_DISTANCE = 1.0  # pixels
MIN_NORMAL_COSINE = np.cos(np.radians(20))  # between an inlier's normal and the boundary's
MIN_EDGE_NOISE = 0.15  # pixels; the standard deviation of an edge's position is at least this
CORRELATION_LENGTH = 12  # the number of neighbouring edge points whose errors are dependent
DIFFERENCE_STEP = 1e-4
MAX_ITERATIONS = 12
CONVERGED_DECREMENT = 0.05  # the predicted decrease of chi-squared
LINE_SEARCH_STEPS = np.array([1, 0.5, 0.2, 0.05])

type Boundary = Literal["far", "face", "left", "right"]
type Support = Mapping[Boundary, Edges]


class FanModel(NamedTuple):
    """A fan whose scanlines meet at an apex, and all have the same length.

    A convex probe has concentric arcs, and a `plane_distance` of 0. On a flat probe the scanlines
    start on a plane, so an arc lies `plane_distance / cos(angle) + radius` from the apex, and
    `face_radius` is the depth that the scanner blanks.

    Attributes:
        apex_x: The column of the apex.
        apex_y: Its row.
        stretch: The number of columns that span the same distance as one row.
        far_radius: The radius of the far edge, in rows.
        face_radius: The radius of the near edge, in rows.
        plane_distance: The number of rows from the apex to a flat probe's face.
        left_angle: The angle of the left side from the vertical, in radians. It is negative.
        right_angle: The angle of the right side.
    """

    apex_x: float
    apex_y: float
    stretch: float = 1.0
    far_radius: float = 0.0
    face_radius: float = 0.0
    plane_distance: float = 0.0
    left_angle: float = -np.pi / 2
    right_angle: float = np.pi / 2

    def with_plane_distance(self, distance: float) -> "FanModel":
        """Return this convex model as a flat probe with the same far edge on its axis."""
        return self._replace(plane_distance=distance, far_radius=self.far_radius - distance)

    def compute_radii(self, points: np.ndarray) -> np.ndarray:
        """Return the radius of the arc through each of `points` `[count, 2]`."""
        heights = self.apex_y - points[:, 1]
        distances = np.sqrt(((points[:, 0] - self.apex_x) / self.stretch) ** 2 + heights**2)
        if not np.any(self.plane_distance):
            return distances
        return distances * (1 - self.plane_distance / np.maximum(heights, 1))

    def compute_angles(self, points: np.ndarray) -> np.ndarray:
        """Return the angle of the scanline through each of `points`, as it is displayed."""
        return np.arctan2(points[:, 0] - self.apex_x, self.apex_y - points[:, 1])

    def is_radial(self, edges: Edges) -> np.ndarray:
        """Return whether each normal is perpendicular to the ellipse through its point."""
        x = (edges.points[:, 0] - self.apex_x) / self.stretch**2
        y = edges.points[:, 1] - self.apex_y
        projections = x * edges.normals[:, 0] + y * edges.normals[:, 1]
        return projections**2 > MIN_NORMAL_COSINE**2 * (x**2 + y**2)

    def compute_residuals(self, boundary: Boundary, points: np.ndarray) -> np.ndarray:
        """Return the distance of each of `points` from `boundary`, positive outside the fan."""
        if boundary == "far":
            return self.compute_radii(points) - self.far_radius
        if boundary == "face":
            return self.face_radius - self.compute_radii(points)
        angle, sign = (self.left_angle, -1) if boundary == "left" else (self.right_angle, 1)
        x, y = points[:, 0] - self.apex_x, self.apex_y - points[:, 1]
        return sign * (x * np.cos(angle) - y * np.sin(angle))

    def select_inliers(self, boundary: Boundary, edges: Edges) -> Edges:
        """Return the edges that lie on `boundary`, within the fan's other boundaries."""
        edges = edges.select(
            np.abs(self.compute_residuals(boundary, edges.points)) <= INLIER_DISTANCE
        )
        residuals, *shifted_residuals = (
            self.compute_residuals(boundary, edges.points + offset)
            for offset in [(0, 0), (DIFFERENCE_STEP, 0), (0, DIFFERENCE_STEP)]
        )
        gradients = np.transpose(shifted_residuals - residuals)
        mask = np.vecdot(gradients, edges.normals) > MIN_NORMAL_COSINE * np.hypot(*gradients.T)
        if boundary in ("far", "face"):
            angles = self.compute_angles(edges.points)
            return edges.select(mask & (self.left_angle < angles) & (angles < self.right_angle))
        radii = self.compute_radii(edges.points)
        mask &= (edges.points[:, 1] < self.apex_y) & (radii > self.face_radius)
        return edges.select(mask & (radii < (self.far_radius or np.inf)))


def stack_models(models: Sequence[FanModel] | np.ndarray) -> FanModel:
    """Return a model whose parameters are columns, so its methods return one row per model."""
    return FanModel(*np.array(models).T[..., None])


# Weak priors keep a parameter that no edge constrains at its initial value, or the stretch at 1.
PRIOR_DEVIATIONS = FanModel(1e3, 1e3, 0.3, 1e3, 1e3, 1e3, 1, 1)


class FanFit(NamedTuple):
    """A `model`, the edges in its `support`, and the `covariance` of its parameters."""

    model: FanModel
    support: Support
    covariance: np.ndarray

    @property
    def has_sides(self) -> bool:
        return "left" in self.support or "right" in self.support

    def compute_deviation(self, **coefficients: float) -> float:
        """Return the standard deviation of a linear combination of the named parameters."""
        vector = np.array([coefficients.get(name, 0) for name in FanModel._fields])
        return float(np.sqrt(vector @ self.covariance @ vector))

    def compute_rms(self, boundary: Boundary) -> float:
        residuals = self.model.compute_residuals(boundary, self.support[boundary].points)
        return float(np.sqrt(np.mean(residuals**2)))


def compute_batch_residuals(parameters: np.ndarray, support: Support) -> list[np.ndarray]:
    """Return the residuals `[models, points]` of each boundary, for `[models, 8]` parameters."""
    models = stack_models(parameters)
    return [models.compute_residuals(name, edges.points) for name, edges in support.items()]


def fit_model(model: FanModel, support: Support) -> FanFit:
    """Fit `model` to `support` by Gauss-Newton. `plane_distance` stays 0 for a convex probe."""
    parameters, prior = np.array(model, float), np.array(model._replace(stretch=1), float)
    precisions = np.array(PRIOR_DEVIATIONS) ** -2.0
    is_flat = model.plane_distance != 0
    is_free = np.array([is_flat or name != "plane_distance" for name in FanModel._fields])
    steps = DIFFERENCE_STEP * np.r_[[np.zeros(len(model))], np.diag(is_free)]
    point_counts = [len(edges.points) for edges in support.values()]
    for _ in range(MAX_ITERATIONS):
        values = compute_batch_residuals(parameters + steps, support)
        variances = [max(np.mean(value[0] ** 2), MIN_EDGE_NOISE**2) for value in values]
        weights = 1 / (CORRELATION_LENGTH * np.repeat(variances, point_counts))
        residuals = np.concatenate(values, axis=1)
        jacobian = (residuals[1:] - residuals[0]) / DIFFERENCE_STEP
        covariance = np.linalg.inv((jacobian * weights) @ jacobian.T + np.diag(precisions))
        gradient = jacobian @ (weights * residuals[0]) + precisions * (parameters - prior)
        if gradient @ (update := covariance @ gradient) < CONVERGED_DECREMENT:
            break
        candidates = parameters - LINE_SEARCH_STEPS[:, None] * update
        costs = np.concatenate(compute_batch_residuals(candidates, support), axis=1) ** 2 @ weights
        parameters = candidates[np.argmin(costs + (candidates - prior) ** 2 @ precisions)]
    return FanFit(FanModel(*parameters.tolist()), support, covariance * np.outer(is_free, is_free))


def refine_fit(model: FanModel, support: Support, edges: Edges) -> FanFit | None:
    """Fit `support`, then twice reselect it from `edges`. Return None if a boundary is lost.

    A boundary is lost if the model that fits all boundaries retains under two thirds of its edges.
    """
    fit = fit_model(model, support)
    for _ in range(2):
        inliers = {boundary: fit.model.select_inliers(boundary, edges) for boundary in support}
        if any(3 * len(inliers[name].points) <= 2 * len(support[name].points) for name in support):
            return None
        if all(len(inliers[name].points) == len(fit.support[name].points) for name in support):
            break
        fit = fit_model(fit.model, inliers)
    return fit
