"""Reading of spline exports from Articulate Assistant Advanced (AAA), Cartesian or polar, in mm."""

import collections
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from input_pipeline.annotations.spline_rows import (
    NUMERIC_CELL_PATTERN,
    Splines,
    check_row_lengths,
    count_numeric_cells,
    normalize_name,
    parse_numeric_columns,
    select_name,
)
from input_pipeline.annotations.textgrid import normalize_text
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import TONGUE_LANDMARKS
from input_pipeline.utils.delimited_text import Rows

FAN_LINE_COUNT = 42  # the knot count of AAA's older fan splines
DATE_PATTERN = re.compile(r"\d+[/.-]\d+[/.-]\d+")
MEASUREMENT_PATTERN = re.compile(r"[-+−]?\d*[.,]\d{3,}")  # AAA writes four decimals
MISSING_VALUE = "*"
MIN_NUMERIC_CELLS = 4  # in a row that has a curve
# Newer versions of AAA write a heading per column, such as "X0 DLC_Tongue". Older versions write
# one heading per block of columns.
KNOT_HEADING_PATTERN = re.compile(r"([xy])(\d+) +(.*)")
BLOCK_HEADING_PATTERN = re.compile(r"(x,y|r mm|r ?%|angle|confidence) values(?: of spline)? *(.*)")
ROTATED_NAME_SEPARATOR = " relative to "  # follows the name of a spline rotated to the bite plane
# Headings differ between versions of AAA, so each field is matched by prefix.
HEADING_PREFIXES = {
    "speaker": ("client",),
    "date": ("date",),
    "time": ("time of sample in recording",),
    "annotation_offset": ("time of sample in annot",),
    "prompt": ("prompt",),
    "annotation_label": ("annotation title", "annotation label"),
}
# The (normalised spline name, knot index) in AAA of the hyoid, the mandible and the short tendon.
JAW_LANDMARK_KNOTS = [
    ("dlchyoidmandible", 0),
    ("dlchyoidmandible", 1),
    ("dlcshorttendonmandible", 0),
]
LANDMARK_SPLINE = "dlctongue"
KNOT_COUNTS = {LANDMARK_SPLINE: len(TONGUE_LANDMARKS)} | {name: 2 for name, _ in JAW_LANDMARK_KNOTS}
SAMPLE_ROW_COUNT = 20  # rows used to infer headings and to fit the fan's origin
FAN_TOLERANCE = 1e-3  # as a fraction of the angle that the knots span

type SplineColumns = dict[str, list[int]]  # for each quantity, the column index of each knot


def normalize_heading(cell: str) -> str:
    return " ".join(cell.casefold().replace("_", " ").replace('"', "").split())


def is_aaa_header(names: list[str]) -> bool:
    return any(
        KNOT_HEADING_PATTERN.fullmatch(name) or BLOCK_HEADING_PATTERN.fullmatch(name)
        for name in names
    )


def infer_headings(rows: Rows) -> list[str]:
    """Infer the headings of an export with no header: the speaker first, and the knots last."""

    def infer_row_headings(cells: list[str]) -> tuple[str, ...]:
        field_cells = cells[: max(len(cells) - (not cells[-1]) - 2 * FAN_LINE_COUNT, 0)]
        text_fields, fields = iter(["speaker", "prompt", "annotation_label"]), list[str]()
        for column, cell in enumerate(field_cells):
            if column and "time" not in fields and NUMERIC_CELL_PATTERN.fullmatch(cell):
                fields.append("time")
            elif "date" not in fields and DATE_PATTERN.match(cell):
                fields.append("date")
            else:
                fields.append("" if MEASUREMENT_PATTERN.fullmatch(cell) else next(text_fields, ""))
        return tuple(HEADING_PREFIXES.get(field, ("",))[0] for field in fields)

    votes = collections.Counter(infer_row_headings(cells) for _, cells in rows[:SAMPLE_ROW_COUNT])
    return [*votes.most_common(1)[0][0], "x,y values of spline tongue"]


def locate_columns(
    headings: list[str], rows: Rows, path: Path
) -> tuple[dict[str, int], dict[str, SplineColumns]]:
    """Return the column of each field in `HEADING_PREFIXES`, and the columns of each spline.

    Rows that lack their last cell are padded in place.
    """
    field_columns, column, knot_count = dict[str, int](), 0, 0
    splines: dict[str, SplineColumns] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    knot_columns = []
    for heading in headings:
        if block := BLOCK_HEADING_PATTERN.fullmatch(heading):
            quantities, name = block[1].split(","), block[2]
            name_key = normalize_name(name.partition(ROTATED_NAME_SEPARATOR)[0])
            width = len(quantities) * (knot_count or KNOT_COUNTS.get(name_key, FAN_LINE_COUNT))
            for start, quantity in enumerate(quantities, column):
                splines[name][quantity] = list(range(start, column + width, len(quantities)))
            column += width
            continue
        if knot := KNOT_HEADING_PATTERN.fullmatch(heading):
            knot_columns.append((int(knot[2]), knot[3], knot[1], column))
        elif heading.startswith("number of points"):
            knot_count = read_knot_count(rows, column, path)
        field_columns = {
            field: column
            for field, prefixes in HEADING_PREFIXES.items()
            if heading.startswith(prefixes)
        } | field_columns
        column += 1
    for _, name, axis, knot_column in sorted(knot_columns, key=lambda knot: knot[0]):
        splines[name][axis].append(knot_column)
    check_row_lengths(rows, column, path)
    for _, cells in rows:
        cells += [""] * (len(cells) == column - 1)  # AAA sometimes omits a row's last cell
    return field_columns, splines


def read_knot_count(rows: Rows, column: int, path: Path) -> int:
    """Return the value of the "Number of points" column, which must be equal in all rows."""
    counts = np.unique(parse_numeric_columns(rows, [column], path))
    if len(counts) > 1 or not 2 <= counts[0] <= 1000:
        raise InputError(
            f"{path}: the number of points is {' or '.join(f'{count:g}' for count in counts[:5])}, "
            "expected the same value from 2 to 1000 in every row"
        )
    return int(counts[0])


def skip_aaa_title_rows(rows: Rows) -> Rows:
    """Drop the rows above the data. A row of data has a time, even if its curve is empty."""

    def is_title(row: tuple[int, list[str]]) -> bool:
        has_time = any(map(MEASUREMENT_PATTERN.fullmatch, row[1]))
        return count_numeric_cells(row[1]) < MIN_NUMERIC_CELLS and not has_time

    return list(itertools.dropwhile(is_title, rows))


def read_aaa(
    headings: list[str], rows: Rows, path: Path, name_filters: Sequence[str]
) -> list[Splines]:
    """Return one spline, selected by `name_filters`, for each recording in an export."""
    columns, splines = locate_columns(headings, rows, path)
    spline = read_spline(select_spline_name(splines, name_filters, path), splines, rows, path)
    times, annotation_offsets_s = (
        parse_numeric_columns(rows, [columns[field]], path)[:, 0] if field in columns else None
        for field in ("time", "annotation_offset")
    )
    if times is not None and len(invalid_indices := np.flatnonzero(np.isnan(times))):
        raise InputError(f"{path}, line {rows[invalid_indices[0]][0]}: the time is missing")

    def get_text(row_index: int, field: str) -> str:
        text = normalize_text("".join(rows[row_index][1][columns[field] :][:1]))
        if field == "speaker":  # AAA joins a surname and given names, either of which may be empty
            text = text.strip(", ")
        return "" if text == MISSING_VALUE else text

    rows_by_recording = collections.defaultdict(list)
    key_fields = [field for field in ("speaker", "date", "prompt") if field in columns]
    for index in range(len(rows)):
        if "date" in columns and get_text(0, "date") and not get_text(index, "date"):
            raise InputError(
                f"{path}, line {rows[index][0]}: the date is missing, but other rows have one"
            )
        rows_by_recording[tuple(get_text(index, field) for field in key_fields)].append(index)

    def select_rows(values: np.ndarray | None, row_indices: list[int]) -> np.ndarray | None:
        return None if values is None else values[row_indices]

    return [
        Splines(
            spline.knots[row_indices],
            in_mm=True,
            confidence=select_rows(spline.confidence, row_indices),
            landmarks=select_rows(spline.landmarks, row_indices),
            landmark_confidence=select_rows(spline.landmark_confidence, row_indices),
            times=select_rows(times, row_indices),
            annotation_labels=[
                get_text(index, "annotation_label")
                for index in row_indices
                if "annotation_label" in columns
            ],
            annotation_offsets_s=select_rows(annotation_offsets_s, row_indices),
            metadata=dict(zip(key_fields, key, strict=True)),
            origin=spline.origin,
            is_rotated=spline.is_rotated,
        )
        for key, row_indices in rows_by_recording.items()
    ]


def select_spline_name(
    splines: dict[str, SplineColumns], name_filters: Sequence[str], path: Path
) -> str:
    """Return the name of the spline with coordinates that `name_filters` select."""
    names = [name for name, columns in splines.items() if columns.keys() & {"x", "y", "r mm"}]
    if not names:
        raise InputError(
            f"{path}: no coordinates in millimetres; export X,Y values, or R mm and angles"
        )
    return select_name(names, name_filters, "spline", path)


def read_spline(name: str, splines: dict[str, SplineColumns], rows: Rows, path: Path) -> Splines:
    """Read the spline `name` from all rows, with its confidence, origin and landmarks if any."""

    def read_quantities(name: str, *quantities: str) -> np.ndarray:
        columns = [splines[name][quantity] for quantity in quantities]
        if len(set(map(len, columns))) > 1:
            counts = (f"{len(splines[name][quantity])} {quantity}" for quantity in quantities)
            raise InputError(
                f"{path}: spline '{name}' has {' and '.join(counts)} columns, "
                "expected one of each per knot"
            )
        return np.dstack([parse_numeric_columns(rows, indices, path) for indices in columns])

    def read_cartesian_knots(name: str) -> np.ndarray:
        knots = read_quantities(name, "x", "y")
        # AAA writes (0, 0) for a knot that was never drawn.
        return np.where((knots == 0).all(axis=-1, keepdims=True), np.nan, knots)

    base_name = name.partition(ROTATED_NAME_SEPARATOR)[0]
    if splines[name].keys() & {"x", "y"}:
        spline = Splines(read_cartesian_knots(name), is_rotated=name != base_name)
        if spline.knots.shape[1] == FAN_LINE_COUNT:
            spline.origin = estimate_fan_origin(spline.knots)
    else:  # polar, with angles that increase to the right
        radius, angle = np.moveaxis(read_quantities(name, "r mm", "angle"), -1, 0)
        knots = np.dstack([np.sin(angle), np.cos(angle)]) * radius[..., None]
        spline = Splines(np.where(radius[..., None] > 0, knots, np.nan), origin=np.zeros(2))
    if len(splines[base_name]["confidence"]) == spline.knots.shape[1]:
        spline.confidence = read_quantities(base_name, "confidence")[..., 0] / 100
    is_landmark_spline = normalize_name(base_name) == LANDMARK_SPLINE
    if is_landmark_spline and spline.knots.shape[1] == len(TONGUE_LANDMARKS):
        rotation_key = normalize_name(name.removeprefix(base_name))
        knots_by_key = {
            normalize_name(other_name): read_cartesian_knots(other_name)
            for other_name in list(splines)
            if normalize_name(other_name).removesuffix(rotation_key) in dict(JAW_LANDMARK_KNOTS)
            and splines[other_name]["x"]
        }
        nan_knots = np.full((len(rows), 2, 2), np.nan)
        jaw_landmarks = [
            knots_by_key.get(jaw_name + rotation_key, nan_knots)[:, [index]]
            for jaw_name, index in JAW_LANDMARK_KNOTS
        ]
        spline.landmarks = np.hstack([spline.knots, *jaw_landmarks])
        if spline.confidence is not None:
            spline.landmark_confidence = np.c_[
                spline.confidence, np.ones((len(rows), len(JAW_LANDMARK_KNOTS)))
            ]
    return spline


def estimate_fan_origin(knots: np.ndarray) -> np.ndarray | None:
    """Fit the probe's origin, from which a fan spline's knots are evenly spaced in angle.

    Returns:
        The origin (x, y) in millimetres, or None if no origin fits `knots` `[frames, knots, 2]`.
    """
    from scipy.optimize import least_squares  # SciPy is slow to import

    knots = knots[~np.isnan(knots).all(axis=(1, 2))]
    knots = knots[:: len(knots) // SAMPLE_ROW_COUNT + 1]
    row_indices, line_indices = np.nonzero(~np.isnan(knots).any(axis=-1))
    if len(np.unique(line_indices)) < 10:
        return None
    points = knots[row_indices, line_indices]
    design_matrix = np.c_[line_indices, np.ones(len(line_indices))]

    def compute_residuals(origin: np.ndarray) -> np.ndarray:
        angles = np.arctan2(*(points - origin).T)
        return (angles - design_matrix @ np.linalg.lstsq(design_matrix, angles)[0]) / np.ptp(angles)

    initial_origin = np.median(points, axis=0) - (0, 60)  # a typical probe position, in mm
    fit = least_squares(compute_residuals, initial_origin)
    is_good_fit = (
        np.abs(fit.fun).max() < FAN_TOLERANCE and np.linalg.norm(fit.x - initial_origin) < 100
    )
    return fit.x if is_good_fit else None
