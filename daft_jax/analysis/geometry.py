"""Ray casting, distances and registration for `[..., points, 2]` curves. Unseen points are NaN."""

import numpy as np

from input_pipeline.geometry.curves import (
    compute_arc_length,
    compute_unit_normals,
    find_true_runs,
    resample_curves,
)

PAIR_BATCH_SIZE = 256
PALATE_POINT_COUNT = 500
MAX_ICP_ITERATIONS = 50
END_WEIGHT = 0.1  # of the endpoint term, relative to the surface term; tuned on real swallows
END_TOLERANCE, TYPICAL_RESIDUAL = 0.1, 0.005  # as fractions of the palate's length


def build_rotation(angle: float) -> np.ndarray:
    """Return the 3×3 matrix of an anticlockwise rotation about the origin by `angle` radians."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def build_translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply a 3×3 affine `matrix` to `[..., 2]` points."""
    return (points.reshape(-1, 2) @ matrix[:2, :2].T + matrix[:2, 2]).reshape(points.shape)


def compute_valid_mean(values: np.ndarray, min_valid_fraction: float = 0.5) -> np.ndarray:
    """Return the mean over axis 0, ignoring NaN, or NaN below `min_valid_fraction` valid values."""
    counts = (~np.isnan(values)).sum(axis=0)
    means = np.nansum(values, axis=0) / np.maximum(counts, 1)
    return np.where(counts >= max(min_valid_fraction * len(values), 1), means, np.nan)


def compute_mean_curve(curves: np.ndarray) -> np.ndarray:
    """Return the mean of `[curves, points, 2]` wherever at least half of the curves are seen.

    The pointwise mean has a discontinuity where one curve ends. This mean instead integrates the
    mean step between points, and translates each segment to match the pointwise mean on average.
    """
    mean = compute_valid_mean(curves)
    steps = compute_valid_mean(np.diff(curves, axis=1), min_valid_fraction=0)
    steps = np.where(np.isnan(steps), np.diff(mean, axis=0), steps)
    weights = (~np.isnan(curves[..., 0])).sum(axis=0)
    for run in find_true_runs(~np.isnan(mean[:, 0])):
        segment = np.vstack([(0, 0), steps[run.start : run.stop - 1].cumsum(axis=0)])
        mean[run] = segment + np.average(mean[run] - segment, axis=0, weights=weights[run])
    return mean


def compute_ray_radii(curves: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Return the distance from the origin to each ray's outermost intersection with each curve.

    Args:
        curves: `[curves, points, 2]`.
        angles: `[rays]` in radians from the vertical, positive to the right.

    Returns:
        `[curves, rays]`, with NaN where a ray does not intersect a curve.
    """
    x, y = np.moveaxis(curves, -1, 0)
    radii = np.full((len(curves), len(angles)), np.nan)
    for ray_index, (sin, cos) in enumerate(zip(np.sin(angles), np.cos(angles), strict=True)):
        lateral, axial = x * cos - y * sin, x * sin + y * cos
        crosses_ray = (lateral[:, :-1] * lateral[:, 1:] <= 0) & (lateral[:, :-1] != lateral[:, 1:])
        row, segment = np.nonzero(crosses_ray)
        fraction = lateral[row, segment] / (lateral[row, segment] - lateral[row, segment + 1])
        radius = axial[row, segment] + fraction * (axial[row, segment + 1] - axial[row, segment])
        np.fmax.at(radii[:, ray_index], row[radius > 0], radius[radius > 0])
    return radii


def compute_point_distances(points: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return the `[rows, points]` distances from each point to the curve in the same row.

    A distance is NaN if the point projects beyond the end of a seen segment of the curve.
    """
    starts, steps = curves[:, None, :-1], np.diff(curves, axis=1)[:, None]
    dx, dy = (points[:, :, None, axis] - starts[..., axis] for axis in (0, 1))
    step_x, step_y = steps[..., 0], steps[..., 1]
    projections = (dx * step_x + dy * step_y) / (step_x * step_x + step_y * step_y + 1e-12)
    clamped = projections.clip(0, 1)
    squared_distances = np.nan_to_num(
        (dx - clamped * step_x) ** 2 + (dy - clamped * step_y) ** 2, nan=np.inf, copy=False
    )
    nearest_segment = squared_distances.argmin(axis=-1)
    row, point = np.indices(nearest_segment.shape)
    is_seen = np.pad(~np.isnan(step_x[:, 0]), [(0, 0), (1, 1)])
    projection = projections[row, point, nearest_segment]
    squared_distance = squared_distances[row, point, nearest_segment]
    is_before_start = (projection < -1e-3) & ~is_seen[row, nearest_segment]
    is_after_end = (projection > 1 + 1e-3) & ~is_seen[row, nearest_segment + 2]
    is_invalid = is_before_start | is_after_end | np.isinf(squared_distance)
    return np.where(is_invalid, np.nan, np.sqrt(squared_distance))


def compute_contour_distances(lhs: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compare `[pairs, points, 2]` curves over the segments that are seen in both.

    A segment where one curve extends beyond the other does not add to the distance.

    Returns:
        Each pair's symmetric mean nearest distance, and the fraction of `rhs` that was compared.
    """
    distances, overlaps = np.full((2, len(lhs)), np.nan)
    for start in range(0, len(lhs), PAIR_BATCH_SIZE):
        rows = slice(start, start + PAIR_BATCH_SIZE)
        lhs_batch, rhs_batch = lhs[rows].astype(np.float32), rhs[rows].astype(np.float32)
        lhs_to_rhs = compute_point_distances(lhs_batch[:, ::3], rhs_batch)
        rhs_to_lhs = compute_point_distances(rhs_batch[:, ::3], lhs_batch)
        distances[rows] = compute_valid_mean(
            np.hstack([lhs_to_rhs, rhs_to_lhs]).T, min_valid_fraction=0
        )
        seen_count = (~np.isnan(rhs_batch[:, ::3, 0])).sum(axis=1)
        compared_count = (~np.isnan(rhs_to_lhs)).sum(axis=1)
        overlaps[rows] = compared_count / np.where(seen_count, seen_count, np.nan)
    return distances, overlaps


def compute_constrictions(curves: np.ndarray, palate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each curve's constriction degree and location, for a back-to-front `palate`.

    The degree is the minimum distance to the palate, and is negative if the curve crosses it.
    The location is the arc length from the palate's front end to the nearest point.
    """
    from scipy.spatial import KDTree  # SciPy is slow to import

    dense_palate = resample_curves(palate, PALATE_POINT_COUNT)
    is_seen = ~np.isnan(curves[..., 0])
    distance, nearest = KDTree(dense_palate, leafsize=32).query(points := curves[is_seen])
    normals = compute_unit_normals(dense_palate)[nearest]
    is_beyond = ((points - dense_palate[nearest]) * normals).sum(axis=-1) > 0
    is_beyond &= (nearest > 0) & (nearest < len(dense_palate) - 1)
    arc_length = compute_arc_length(dense_palate)
    degrees, locations = np.full(is_seen.shape, np.inf), np.full(is_seen.shape, np.nan)
    degrees[is_seen] = np.where(is_beyond, -distance, distance)
    locations[is_seen] = arc_length[-1] - arc_length[nearest]
    min_index = np.arange(len(curves)), degrees.argmin(axis=1)
    return np.where(is_seen.any(axis=1), degrees[min_index], np.nan), locations[min_index]


def fit_rigid_transform(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return the 3×3 rigid transform that registers one palate to another, by point-to-line ICP.

    A palate is nearly a circular arc, so a small error in shape causes a large tangential shift.
    A weak penalty on the distance between corresponding endpoints regularises that shift. Its
    weight falls to zero as the residual does, since matching shapes determine the transform.
    """
    points, dense_fixed = resample_curves(moving), resample_curves(fixed, PALATE_POINT_COUNT)
    normals, length = compute_unit_normals(dense_fixed), compute_arc_length(dense_fixed)[-1]
    fixed_ends, tangents = dense_fixed[[0, -1]], normals[[0, -1], ::-1] * (1, -1)
    matrix = np.eye(3)
    for _ in range(MAX_ICP_ITERATIONS):
        aligned = transform_points(points, matrix)
        nearest = np.linalg.norm(aligned[:, None] - dense_fixed, axis=-1).argmin(axis=1)
        if (is_interior := (nearest > 0) & (nearest < len(dense_fixed) - 1)).sum() < 3:
            break
        nearest = nearest[is_interior]
        # A large endpoint offset means that one palate was drawn shorter, so it is down-weighted.
        aligned_ends = aligned[[0, -1]]
        end_offsets = ((fixed_ends - aligned_ends) * tangents).sum(axis=1, keepdims=True) / length
        end_weights = END_WEIGHT / np.hypot(1, end_offsets / END_TOLERANCE)
        surface_equations = build_alignment_equations(
            aligned[is_interior], dense_fixed[nearest], normals[nearest]
        )
        end_weights *= min(np.linalg.norm(surface_equations[:, 3]) / length / TYPICAL_RESIDUAL, 1)
        end_equations = build_alignment_equations(aligned_ends, fixed_ends, tangents) * end_weights
        equations = np.vstack([surface_equations, end_equations])
        angle, x, y = np.linalg.lstsq(equations[:, :3], equations[:, 3])[0]
        matrix = build_translation(x, y) @ build_rotation(angle) @ matrix
        if np.abs([angle * length, x, y]).max() < 1e-3:
            break
    return matrix


def build_alignment_equations(
    points: np.ndarray, targets: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return the linearised equations that move `points` to `targets` along `directions`.

    Each row has the coefficients of a small rotation angle, x and y, then the right-hand side.
    """
    angle_coefficients = points[:, 0] * directions[:, 1] - points[:, 1] * directions[:, 0]
    residuals = ((targets - points) * directions).sum(axis=1)
    return np.c_[angle_coefficients, directions, residuals] / np.sqrt(len(points))
