"""Agreement between two tables' contours of the same recordings."""

import logging

import numpy as np
import polars as pl

from daft_jax.analysis.geometry import (
    compute_contour_distances,
    compute_ray_radii,
    compute_valid_mean,
)
from daft_jax.corpus.refresh import refresh_results
from daft_jax.results.calibration import get_calibration, get_pixel_shape
from daft_jax.results.markings import apply_calibration
from daft_jax.results.store import Results
from daft_jax.results.tables import TableLayout, mask_unseen_points, resolve_manifest_names
from daft_jax.tracking.contours import Contours
from daft_jax.utils.streams import iter_with_progress
from input_pipeline.errors import InputError

logger = logging.getLogger(__name__)

MAX_MEDIAN_DISTANCE = {"mm": 8, "px": 25}  # two tracings of the same image differ by far less
MAX_LAG_FRAMES = 6
MIN_LAG_FRAME_COUNT = 20  # frames required to estimate a lag
MAX_MISMATCH_RATIO = 0.75  # a lag is reported below this fraction of the mismatch at lag 0
ROUNDING_TOLERANCE_PX = 0.1
LAG_RAY_ANGLES = np.radians(np.arange(-30, 31, 15))


def estimate_lag(reference: Contours, other: Contours) -> int:
    """Return the frame offset that synchronises `other` with `reference`, or 0 if it is unclear."""
    if min(reference.found.sum(), other.found.sum()) < MIN_LAG_FRAME_COUNT:
        return 0
    axis_signs = (1, 1) if reference.probe_up[reference.found][0] else (1, -1)
    mean_contour = reference.points[reference.found].mean(axis=0) * axis_signs
    ray_origin = mean_contour.mean(axis=0) - (0, np.ptp(mean_contour[:, 0]) / 2)
    reference_radii, other_radii = (
        compute_ray_radii(contours.points * axis_signs - ray_origin, LAG_RAY_ANGLES)
        for contours in (reference, other)
    )
    mismatches = {}
    for lag in range(-MAX_LAG_FRAMES, MAX_LAG_FRAMES + 1):
        _, reference_rows, other_rows = np.intersect1d(
            reference.frame, other.frame + lag, assume_unique=True, return_indices=True
        )
        if len(reference_rows) >= MIN_LAG_FRAME_COUNT:
            differences = reference_radii[reference_rows] - other_radii[other_rows]
            deviations = np.abs(differences - compute_valid_mean(differences)).ravel()
            mismatches[lag] = compute_valid_mean(deviations, min_valid_fraction=0).item()
    threshold = MAX_MISMATCH_RATIO * mismatches.get(0, np.nan) - ROUNDING_TOLERANCE_PX
    candidate_lags = (lag for lag in mismatches if mismatches[lag] < threshold)
    return min(candidate_lags, key=mismatches.__getitem__, default=0)


def agreement(ours: Results, theirs: Results, *, inferred: bool = False) -> pl.DataFrame:
    """Measure the distance between two tables' contours of the same recordings.

    A frame's distance is the mean nearest distance over the segment of the contour that is seen
    in both tables. A warning is logged if the contours are far apart or offset in time.

    Args:
        ours: The reference results, which supply the scale and the manifest's columns.
        theirs: Results of the same recordings, such as those of `import_contours`.
        inferred: Also compare the points that were not seen.

    Returns:
        A row for each recording in both tables, then a row named `all`. `frames` is the number
        of frames compared. `mean_mm`, `median_mm` and `p95_mm` summarise their distances, and
        end in `_px` unless every recording has a scale. `overlap` is the fraction of the contour
        in `theirs` that was compared. `only_ours` and `only_theirs` count the frames in which
        only that table has a tongue.

    Raises:
        InputError: If the tables have no recording in common.
    """
    ours, theirs = refresh_results(ours), refresh_results(theirs)
    other_by_path = {result.path: result for result in theirs.record.recordings}
    common_results = [
        result
        for result in apply_calibration(ours).record.recordings
        if result.path in other_by_path
    ]
    if not common_results:
        raise InputError(
            f"{theirs.table} has no recording in common with {ours.table}; import it with `like`"
        )
    unit = "mm" if all(result.scale for result in common_results) else "px"
    measurements = []
    for result in iter_with_progress(common_results):
        pixel_size = (
            result.scale.mm_per_px if result.scale and unit == "mm" else get_pixel_shape(result)
        )
        reference, other = ours.contours(result), theirs.contours(other_by_path[result.path])
        if lag := estimate_lag(reference, other):
            logger.warning(
                "warning: %s: the other contours would match better %d frames %s; if that program "
                "numbers frames differently, import them again and add %d to `first_frame`",
                *(result.source, abs(lag), "later" if lag > 0 else "earlier", lag),
            )
        _, reference_rows, other_rows = np.intersect1d(
            reference.frame, other.frame, return_indices=True
        )
        reference, other = reference[reference_rows], other[other_rows]
        unmatched = (reference.found & ~other.found).sum(), (other.found & ~reference.found).sum()
        if unit == "mm":
            has_scale = ~get_calibration(result).is_uncalibrated(reference.frame)
            reference, other = reference[has_scale], other[has_scale]
        curves = (
            (contours if inferred else mask_unseen_points(contours)).points * pixel_size
            for contours in (reference, other)
        )
        measurements.append((result.source, *compute_contour_distances(*curves), *unmatched))

    _, all_distances, all_overlaps, reference_only, other_only = zip(*measurements, strict=True)
    totals = (
        np.concatenate(all_distances),
        np.concatenate(all_overlaps),
        sum(reference_only),
        sum(other_only),
    )
    rows = []
    for source, distances, overlaps, *unmatched_counts in [*measurements, ("all", *totals)]:
        valid = pl.Series(distances, nan_to_null=True).drop_nulls()
        summary = valid.mean(), valid.median(), valid.quantile(0.95, "linear")
        mean_overlap = pl.Series(overlaps, nan_to_null=True).mean()
        rows.append((source, len(valid), *summary, mean_overlap, *unmatched_counts))
    schema = {
        "source": pl.String,
        "frames": pl.Int64,
        **dict.fromkeys([f"mean_{unit}", f"median_{unit}", f"p95_{unit}", "overlap"], pl.Float64),
        "only_ours": pl.Int64,
        "only_theirs": pl.Int64,
    }
    table = pl.DataFrame(rows, schema, orient="row")

    median_distance = pl.col(f"median_{unit}").fill_null(np.inf)
    if len(outliers := table[:-1].filter(median_distance > MAX_MEDIAN_DISTANCE[unit])):
        logger.warning(
            "warning: the two tables' contours of %s lie in different places (recordings affected: "
            "%d). Check that they are of the same recording, that no image was cropped or resized, "
            "and that no file was saved with a `con_scale`",
            outliers["source"][0],
            len(outliers),
        )

    manifest_columns = TableLayout.from_results(ours).manifest_columns
    return table.hstack(
        [
            pl.Series(
                output_name,
                [*(result.columns.get(name) or None for result in common_results), None],
                pl.String,
            )
            for name, output_name in resolve_manifest_names(manifest_columns, schema).items()
        ]
    )
