"""Tables for statistical analysis: knots, radii and shape measures by token or by frame."""

import itertools
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.geometry import (
    compute_constrictions,
    compute_contour_distances,
    compute_mean_curve,
    compute_ray_radii,
)
from daft_jax.analysis.sampling import Samples
from daft_jax.analysis.validation import check_origins
from daft_jax.results.frame_differences import load_pixel_differences
from daft_jax.results.record import RecordingResult
from daft_jax.results.tables import TableLayout, build_frame_table
from daft_jax.utils.streams import iter_with_progress, map_in_parallel
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import TONGUE_LANDMARKS

logger = logging.getLogger(__name__)

ANGLE_STEP_DEGREES = 3
ROOT_KNOT_INDEX = TONGUE_LANDMARKS.index("tongueRoot2")
COMPONENT_COUNT = 3
MIN_SEEN_FRACTION = 0.8  # of contours, for a point to enter the PCA; of points, to get a score


def build_knot_table(samples: Samples) -> pl.DataFrame:
    """Return a row for each token, time point and knot, from root to tip."""
    x, y = np.moveaxis(samples.knots, -1, 0)
    unit = samples.study.unit
    return samples.build_table({"knot": np.indices(x.shape)[1], f"x_{unit}": x, f"y_{unit}": y})


def compute_fan_radii(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[rays]` angles that span the seen contours, and the `[rows, rays]` radii."""
    results_by_stem = {token.result.file_stem: token.result for token in samples.tokens}
    check_origins(samples.study, results_by_stem.values())
    angles = np.radians(np.arange(-120, 121, ANGLE_STEP_DEGREES))
    radii = compute_ray_radii(samples.points, angles)
    if not len(valid_rays := np.flatnonzero(~np.isnan(radii).all(axis=0))):
        raise InputError("no ray from the probe's origin intersects a contour; check the `origin`")
    ray_range = slice(valid_rays[0], valid_rays[-1] + 1)
    return angles[ray_range], radii[:, ray_range]


def angle_table(samples: Samples) -> pl.DataFrame:
    """Tabulate each contour's radius along rays from the probe's origin, 3° apart.

    Args:
        samples: The contours that `sample` returned.

    Returns:
        A row for each token, time point and ray. `angle_rad` is measured from the vertical, and
        is positive towards the front. `radius_mm` (or `radius_px`) is null where the ray misses
        the seen surface.

    Raises:
        InputError: If a recording's origin is unknown, or no ray intersects a contour.
    """
    angles, radii = compute_fan_radii(samples)
    row_angles = np.broadcast_to(angles, radii.shape)
    return samples.build_table({"angle_rad": row_angles, f"radius_{samples.study.unit}": radii})


def compute_shape_measures(
    points: np.ndarray, knots: np.ndarray, unit: str
) -> dict[str, np.ndarray]:
    """Return the seen fraction, root advancement and dorsum position of each contour."""
    padded_heights = np.pad(points[..., 1], [(0, 0), (1, 1)], constant_values=np.nan)
    rows = np.arange(len(points))
    peak_index = np.nan_to_num(points[..., 1], nan=-np.inf).argmax(axis=1)
    # If the highest seen point is at the end of a seen segment, the true maximum may be hidden.
    is_interior = ~np.isnan(padded_heights[rows, peak_index] + padded_heights[rows, peak_index + 2])
    peak_x, peak_y = np.where(is_interior, points[rows, peak_index].T, np.nan)
    return {
        "seen": (~np.isnan(points[..., 0])).mean(axis=1),
        f"root_advancement_{unit}": knots[:, ROOT_KNOT_INDEX, 0],
        f"dorsum_height_{unit}": peak_y,
        f"dorsum_advancement_{unit}": peak_x,
    }


def compute_constriction_measures(
    study: Study, result: RecordingResult, points: np.ndarray
) -> np.ndarray:
    """Return the `[2, rows]` constriction degrees and locations, or NaN if there is no palate."""
    palate = study.get_palate(result) if study.has_unit(result) else None
    if palate is None:
        return np.full((2, len(points)), np.nan)
    return np.array(compute_constrictions(points, palate))


def get_constriction_columns(study: Study) -> list[str]:
    return [f"constriction_{name}_{study.unit}" for name in ("degree", "place")]


class PrincipalComponents(NamedTuple):
    scores: np.ndarray  # [contours, components]; NaN if too few points of a contour are seen
    loadings: np.ndarray  # [components, points, 2]; NaN at the points that were omitted
    explained_variance_ratio: np.ndarray  # [components]


def compute_principal_components(
    contours: np.ndarray, component_count: int = COMPONENT_COUNT
) -> PrincipalComponents:
    """Fit a PCA to the points that are seen in at least `MIN_SEEN_FRACTION` of the contours.

    Only contours that have all of those points enter the fit. A contour that lacks a few is
    scored by least squares on the others. A positive score corresponds to a higher tongue.
    """
    features = contours.reshape(len(contours), -1).astype(float)
    is_valid = ~np.isnan(features)
    is_used = is_valid[is_valid.any(axis=1)].mean(axis=0) >= MIN_SEEN_FRACTION
    features, is_valid = features[:, is_used], is_valid[:, is_used]
    scores = np.full((len(features), component_count), np.nan)
    variance_ratios = np.full(component_count, np.nan)
    loadings = np.full((component_count, len(is_used)), np.nan)
    is_complete = is_valid.all(axis=1)
    rank = min(component_count, int(is_complete.sum()) - 1)
    if is_used.any() and rank > 0:
        features -= features[is_complete].mean(axis=0)
        _, singular_values, axes = np.linalg.svd(features[is_complete], full_matrices=False)
        axes = axes[: (rank := min(rank, len(axes)))]
        axes *= np.where(axes[:, 1::2].sum(axis=1, keepdims=True) < 0, -1, 1)
        scores[is_complete, :rank], loadings[:rank, is_used] = features[is_complete] @ axes.T, axes
        for row in np.flatnonzero(~is_complete & (is_valid.mean(axis=1) >= MIN_SEEN_FRACTION)):
            row_mask = is_valid[row]
            scores[row, :rank] = np.linalg.lstsq(axes[:, row_mask].T, features[row, row_mask])[0]
        variances = singular_values**2
        variance_ratios[:rank] = variances[:rank] / max(variances.sum(), 1e-12)
    scores /= np.sqrt(max(is_used.sum() / 2, 1))  # a score is the RMS displacement of a point
    return PrincipalComponents(scores, loadings.reshape(component_count, -1, 2), variance_ratios)


def build_measure_table(samples: Samples) -> pl.DataFrame:
    """Return a row of shape measures for each token and time point."""
    study, points = samples.study, samples.points
    measures = compute_shape_measures(points, samples.knots, study.unit)

    constrictions, rows = np.empty((2, len(points))), slice(0)
    for _, group in itertools.groupby(samples.tokens, lambda token: token.result.file_stem):
        tokens = list(group)
        rows = slice(rows.stop, rows.stop + len(tokens))
        constrictions[:, rows] = compute_constriction_measures(
            study, tokens[0].result, points[rows]
        )
    measures |= dict(zip(get_constriction_columns(study), constrictions, strict=True))

    means = np.empty_like(points)
    for group_rows in samples.group_rows("speaker", "label", "time_point").values():
        means[group_rows] = compute_mean_curve(points[group_rows])
    measures[f"distance_from_mean_{study.unit}"] = compute_contour_distances(points, means)[0]

    # Anatomy varies more between speakers than vowels do, so only normalised speakers are pooled.
    groups = {("",): np.arange(len(points))} if study.normalise else samples.group_rows("speaker")
    scores = np.empty((len(points), COMPONENT_COUNT))
    for (speaker,), group_rows in groups.items():
        scores[group_rows], _, ratios = compute_principal_components(points[group_rows])
        if not np.isnan(ratios[0]):
            logger.info(
                "principal components%s explain %s",
                speaker and f" of {speaker}",
                ", ".join(f"{ratio:.0%}" for ratio in ratios[~np.isnan(ratios)]),
            )
    measures |= {f"pc{index}": column for index, column in enumerate(scores.T, 1)}
    return samples.build_table(measures)


def build_distance_table(samples: Samples) -> pl.DataFrame:
    """Return the distance between each pair of labels' mean contours, by speaker and time point."""
    means: dict[tuple, dict[str, np.ndarray]] = {}
    for (*key, label), rows in samples.group_rows("speaker", "time_point", "label").items():
        means.setdefault(tuple(key), {})[label] = compute_mean_curve(samples.points[rows])
    keys, contour_pairs = [], []
    for (speaker, time_point), mean_by_label in means.items():
        for label, other_label in itertools.combinations(sorted(mean_by_label), 2):
            keys.append((speaker or None, time_point, label, other_label))
            contour_pairs.append((mean_by_label[label], mean_by_label[other_label]))
    if not keys:
        raise InputError("distances need a speaker with tokens of at least two labels")
    lhs, rhs = map(np.array, zip(*contour_pairs, strict=True))
    schema = dict.fromkeys(["speaker", "time_point", "label", "other_label"], pl.String)
    distances = pl.Series(compute_contour_distances(lhs, rhs)[0], nan_to_null=True)
    table = pl.DataFrame(keys, schema, orient="row")
    return table.with_columns(distances.alias(f"distance_{samples.study.unit}"))


TOKEN_TABLE_BUILDERS: dict[str, Callable[[Samples], pl.DataFrame]] = {
    "knots": build_knot_table,
    "angles": angle_table,
    "measures": build_measure_table,
    "distances": build_distance_table,
}


def iter_frame_tables(study: Study, *, for_csv: bool = False) -> Iterator[pl.DataFrame]:
    """Yield chunks of a table of measures by frame. Pixel differences may read every recording."""
    layout = TableLayout.from_results(study.results)

    def load_differences(result: RecordingResult) -> np.ndarray:
        try:
            return load_pixel_differences(study.results, result)
        except InputError as error:
            if study.results.record.model_digest:  # imported contours may have no recording
                logger.warning("warning: no pixel difference, because %s", error)
            return np.full(result.total_frame_count, np.nan)

    for result, differences in zip(
        iter_with_progress(study.recordings),
        map_in_parallel(load_differences, study.recordings),
        strict=True,
    ):
        repeated_frames = study.contour_cache.get_repeated_frames(result)
        for chunk in study.iter_chunks(result):
            constrictions = compute_constriction_measures(study, result, chunk.points)
            measures = {
                "repeat": np.isin(chunk.frame, repeated_frames).astype(np.int8),
                "pixel_difference": differences[chunk.frame],
                **compute_shape_measures(chunk.points, chunk.landmarks, study.unit),
                **dict(zip(get_constriction_columns(study), constrictions, strict=True)),
            }
            yield build_frame_table(layout, result, chunk, measures, for_csv=for_csv)
