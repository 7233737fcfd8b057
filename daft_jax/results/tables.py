"""Tidy tables of results, as CSV or Parquet: contours, landmarks, polar points and measures."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from daft_jax.results.calibration import convert_to_mm, get_calibration, get_pixel_shape
from daft_jax.results.calibration_text import describe_origin, describe_scale
from daft_jax.results.markings import apply_calibration
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import CHUNK_FRAMES, Results
from daft_jax.results.table_io import DECIMALS, escape_formula, write_table_chunks
from daft_jax.tracking.contours import Contours
from daft_jax.utils.files import Output
from daft_jax.utils.streams import iter_with_progress
from input_pipeline.annotations.textgrid import find_interval_indices
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import LANDMARKS, resample_curves
from input_pipeline.recordings.recording import Scale

TIME_DECIMALS = 6

type Columns = dict[str, np.ndarray]  # each [frames] or [frames, rows per frame]


def build_coordinate_columns(
    points: np.ndarray, chunk: Contours, result: RecordingResult, prefix: str = ""
) -> tuple[Columns, Columns]:
    """Return x and y columns in pixels, and in millimetres (NaN in frames without a scale)."""
    points_mm = convert_to_mm(result, chunk.frame, points)
    px_columns, mm_columns = (
        {f"{prefix}x_{unit}": coordinates[..., 0], f"{prefix}y_{unit}": coordinates[..., 1]}
        for unit, coordinates in [("px", points), ("mm", points_mm)]
    )
    return px_columns, mm_columns


def build_point_indices(points: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.arange(points.shape[1], dtype=np.int32), points.shape[:2])


def build_contour_columns(chunk: Contours, result: RecordingResult) -> Columns:
    px_columns, mm_columns = build_coordinate_columns(chunk.points, chunk, result)
    return {
        "point": build_point_indices(chunk.points),
        **px_columns,
        "confidence": chunk.confidence,
        "seen": chunk.seen.astype(np.int8),
        **mm_columns,
    }


def build_landmark_columns(chunk: Contours, result: RecordingResult) -> Columns:
    px_columns, mm_columns = build_coordinate_columns(chunk.landmarks, chunk, result)
    return {
        "landmark": build_point_indices(chunk.landmarks),
        **px_columns,
        "confidence": chunk.landmark_confidence,
        "seen": chunk.landmark_seen.astype(np.int8),
        **mm_columns,
    }


def mask_unseen_points(chunk: Contours) -> Contours:
    """Return `chunk` with NaN for every point and landmark that was inferred."""
    return dataclasses.replace(
        chunk,
        points=np.where(chunk.seen[..., None], chunk.points, np.nan),
        landmarks=np.where(chunk.landmark_seen[..., None], chunk.landmarks, np.nan),
    )


def extract_longest_segments(points: np.ndarray) -> np.ndarray:
    """Resample the longest run without NaN of each `[frames, count, 2]` contour to `count` points.

    A contour with no run of two points becomes NaN.
    """
    segments, is_valid = points.copy(), ~np.isnan(points[..., 0])
    indices = np.arange(points.shape[1])
    run_lengths = indices - np.maximum.accumulate(np.where(is_valid, -1, indices), axis=1)
    last_index, length = run_lengths.argmax(axis=1)[:, None], run_lengths.max(axis=1)[:, None]
    segments[length[:, 0] < 2] = np.nan
    if len(partial_rows := np.flatnonzero((length > 1) & (length < len(indices)))):
        run_indices = indices.clip(last_index - length + 1, last_index)[partial_rows]
        runs = points[partial_rows[:, None], run_indices]
        segments[partial_rows] = resample_curves(runs, len(indices))
    return segments


def build_polar_columns(chunk: Contours, result: RecordingResult) -> Columns:
    """Return polar coordinates. Angles start at the probe's axis, and increase to the right."""
    origin_px = get_calibration(result).origin_px
    scale = Scale(result.scale.mm_per_px, origin_px) if result.scale and origin_px else None
    if len(chunk) and scale is None:
        missing = describe_origin(result) if result.scale else describe_scale(result)
        raise InputError(
            f"{result.source}: polar coordinates need the probe's origin and a scale, but it has "
            f"{missing}"
        )
    x, y = np.moveaxis(convert_to_mm(result, chunk.frame, chunk.points, scale), -1, 0)
    y = np.where(chunk.probe_up[:, None], -y, y)
    return {
        "point": build_point_indices(chunk.points),
        "radius_mm": np.hypot(x, y),
        "angle_rad": np.arctan2(x, y),
        "confidence": chunk.confidence,
        "seen": chunk.seen.astype(np.int8),
    }


def build_measure_columns(chunk: Contours, result: RecordingResult) -> Columns:
    from daft_jax.metrics import shape  # SciPy is slow to import

    segments = extract_longest_segments(chunk.points)
    has_segment = ~np.isnan(segments[:, 0, 0])
    mci, inflections = np.full((2, len(chunk)), np.nan)
    if has_segment.any():
        isotropic_segments = segments[has_segment] * get_pixel_shape(result)
        mci[has_segment] = shape.modified_curvature_index(isotropic_segments)
        inflections[has_segment] = shape.count_inflections(isotropic_segments)
    axis_signs = np.where(chunk.probe_up[:, None, None], (1, -1), 1)
    highest_points = shape.find_highest_point(chunk.points * axis_signs) * axis_signs[:, 0]
    px_columns, mm_columns = build_coordinate_columns(highest_points, chunk, result, "highest_")
    return {
        "confidence": chunk.frame_confidence,
        **px_columns,
        **mm_columns,
        "mci": mci,
        "inflections": inflections,
    }


COLUMN_BUILDERS: dict[str, Callable[[Contours, RecordingResult], Columns]] = {
    "contours": build_contour_columns,
    "landmarks": build_landmark_columns,
    "polar": build_polar_columns,
    "measures": build_measure_columns,
}


def build_tier_columns(times: np.ndarray, result: RecordingResult, tier: str) -> pl.DataFrame:
    """Return each time's `label`, its `interval` index, and its `position` in that from 0 to 1."""
    intervals = result.tiers.get(tier, [])
    indices = find_interval_indices(intervals, times, result.frame_step_s)
    start, end = np.array([*(interval[:2] for interval in intervals), (np.nan, np.nan)])[indices].T
    labels = [intervals[index].label if index >= 0 else None for index in indices]
    return pl.DataFrame(
        {
            "label": pl.Series(labels, dtype=pl.String),
            "interval": pl.Series(indices).replace(-1, None),
            "position": pl.Series(
                (times - start) / np.where(end > start, end - start, np.nan), nan_to_null=True
            ),
        }
    )


class TableLayout(NamedTuple):
    """The optional columns of a table, which depend on all of its recordings."""

    has_scale: bool
    tiers: list[str]
    manifest_columns: list[str]

    @classmethod
    def from_results(cls, results: Results) -> TableLayout:
        recordings = results.record.recordings
        recording_tiers = (tier for result in recordings for tier in result.tiers)
        column_names = (name for result in recordings for name in result.columns)
        return cls(
            has_scale=any(result.scale for result in recordings),
            tiers=list(dict.fromkeys([*results.record.settings.tiers, *recording_tiers])),
            manifest_columns=list(dict.fromkeys(column_names)),
        )


def resolve_manifest_names(names: Iterable[str], reserved_names: Iterable[str]) -> dict[str, str]:
    """Map manifest column `names` to unique names, by prefixing "manifest_" on a collision."""
    used_names, output_names = set(reserved_names), {}
    for name in names:
        output_names[name] = name
        while output_names[name] in used_names:
            output_names[name] = f"manifest_{output_names[name]}"
        used_names.add(output_names[name])
    return output_names


def append_manifest_columns(
    table: pl.DataFrame,
    result: RecordingResult,
    layout: TableLayout,
    escape: Callable[[str], str] = str,
) -> pl.DataFrame:
    if not layout.manifest_columns:
        return table
    output_names = resolve_manifest_names(layout.manifest_columns, table.columns)
    return table.hstack(
        [
            pl.Series(
                escape(output_name), [escape(result.columns.get(name, "")) or None], pl.String
            ).new_from_index(0, len(table))
            for name, output_name in output_names.items()
        ]
    )


def build_chunk_table(
    layout: TableLayout, result: RecordingResult, chunk: Contours, table_type: str, for_csv: bool
) -> pl.DataFrame:
    columns = {
        name: column
        for name, column in COLUMN_BUILDERS[table_type](chunk, result).items()
        if layout.has_scale or not name.endswith("_mm")
    }
    table = build_frame_table(layout, result, chunk, columns, for_csv=for_csv)
    return table.cast({"inflections": pl.Int32}) if table_type == "measures" else table


def build_frame_table(
    layout: TableLayout,
    result: RecordingResult,
    chunk: Contours,
    columns: Columns,
    *,
    for_csv: bool = False,
) -> pl.DataFrame:
    """Return the source, frame and time, then `columns`, then the tier and manifest columns."""
    rows_per_frame = math.prod(next(iter(columns.values())).shape[1:])
    escape = escape_formula if for_csv else str
    times = pl.Series(chunk.time_s, nan_to_null=True)
    if for_csv:  # times need more decimals than the other columns
        times = pl.Series(
            [None if time is None else f"{time:.{TIME_DECIMALS}f}" for time in times],
            dtype=pl.String,
        )
    sources = pl.Series([escape(source) for source in chunk.source], dtype=pl.String)
    chunk_rows = np.repeat(np.arange(len(chunk), dtype=np.uint32), rows_per_frame)
    table = pl.DataFrame({"source": sources, "frame": chunk.frame, "time_s": times})[chunk_rows]
    value_columns = []
    for name, array in columns.items():
        dtype = np.float32 if array.dtype.kind == "f" else array.dtype
        series = pl.Series(name, array.ravel().astype(dtype, copy=False), nan_to_null=True)
        value_columns.append(
            pl.Series(name, LANDMARKS).gather(series) if name == "landmark" else series
        )
    table = table.hstack(value_columns)
    for tier in layout.tiers:
        tier_table = build_tier_columns(chunk.time_s, result, tier)
        labels = [label and escape(label) for label in tier_table["label"]]
        tier_table = tier_table.with_columns(pl.Series("label", labels, pl.String))
        name = escape(tier)
        while {name, f"{name}_interval", f"{name}_position"} & set(table.columns):
            name = f"tier_{name}"
        names = {"label": name, "interval": f"{name}_interval", "position": f"{name}_position"}
        table = table.hstack(tier_table.rename(names)[chunk_rows])
    return append_manifest_columns(table, result, layout, escape)


def iter_table_chunks(
    results: Results, table_type: str = "contours", for_csv: bool = False, *, inferred: bool = False
) -> Iterator[pl.DataFrame]:
    """Yield a table in chunks. The first chunk has no rows, and defines the schema.

    Contour and landmark tables include every point. The other types omit unseen points unless
    `inferred` is True.
    """
    needs_fans = table_type == "measures"  # whose shapes depend on the stretch
    layout = TableLayout.from_results(results := apply_calibration(results, needs_fans=needs_fans))
    placeholder = RecordingResult(source="", path="", file_stem="")
    yield build_chunk_table(layout, placeholder, Contours.create_blank(0), table_type, for_csv)
    keep_unseen = inferred or table_type in ("contours", "landmarks")
    recordings = results.record.recordings
    chunks = ((result, chunk) for result in recordings for chunk in results.iter_chunks(result))
    chunk_count = sum(math.ceil(result.frame_count / CHUNK_FRAMES) for result in recordings)
    for result, chunk in iter_with_progress(chunks, chunk_count):
        yield build_chunk_table(
            layout, result, chunk if keep_unseen else mask_unseen_points(chunk), table_type, for_csv
        )


def write_table(
    results: Results, output: Output, table_type: str = "contours", *, inferred: bool = False
) -> None:
    tables = iter_table_chunks(
        results, table_type, for_csv=output.suffix != ".parquet", inferred=inferred
    )
    write_table_chunks(tables, output, results, decimals=DECIMALS + 2 * (table_type == "polar"))
