"""Reading of DeepLabCut's CSV files of predictions or labels, as curves."""

import collections
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from input_pipeline.annotations.spline_rows import (
    DEFAULT_SPLINE_NAME,
    Splines,
    check_row_lengths,
    filter_names,
    normalize_name,
    parse_numeric_columns,
    select_name,
)
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import LANDMARKS, SURFACE, TONGUE_LANDMARKS
from input_pipeline.utils.delimited_text import Rows

logger = logging.getLogger(__name__)

UNIQUE_INDIVIDUAL = "single"  # holds the body parts that belong to no individual
TONGUE_PART_PATTERN = re.compile("tongue|vallecula|root|body|dorsum|blade|tip|back|mid|front")
OTHER_PART_PATTERN = re.compile(
    "probe|transducer|origin|hyoid|mandib|tendon|thyroid|jaw|palate|roof|teeth|incisor|^chin|^lip"
)
MIN_SERIES_LENGTH = 3  # of body parts whose names differ only in a number

type PartColumns = dict[str, dict[str, int]]  # by body part, the column of x, y and likelihood


def read_deeplabcut_splines(rows: Rows, path: Path, name_filters: Sequence[str]) -> Splines:
    """Read one individual's curve from `rows`, which start with the `scorer` row."""
    start = [cell.casefold() for cell in rows[0][1]].index("scorer")
    rows = [(line_number, cells[start:] or [""]) for line_number, cells in rows]
    headers = {cells[0].casefold(): [cell.casefold() for cell in cells] for _, cells in rows[:4]}
    if "bodyparts" not in headers or "x" not in headers.get("coords", []):
        raise InputError(
            f"{path}: invalid header; expected the rows scorer, bodyparts and coords, "
            "with x and y in coords"
        )
    rows = rows[4 if "individuals" in headers else 3 :]
    check_row_lengths(rows, len(headers["coords"]), path)
    individuals = locate_part_columns(headers, path)
    unique_parts = individuals.pop(UNIQUE_INDIVIDUAL) if is_multi_animal(individuals) else {}
    parts = individuals[select_name(list(individuals), name_filters, "individual", path)]
    landmark_parts = {
        normalize_name(name): columns for name, columns in (unique_parts | parts).items()
    }
    if has_landmarks := set(map(normalize_name, TONGUE_LANDMARKS)) <= landmark_parts.keys():
        part_columns = [landmark_parts.get(normalize_name(name), {}) for name in LANDMARKS]
    else:
        part_columns = [parts[name] for name in select_curve_parts(list(parts), name_filters, path)]
    columns = [part.get(axis) for part in part_columns for axis in ("x", "y", "likelihood")]
    values = np.tile([np.nan, np.nan, 1], (len(rows), len(part_columns)))
    values[:, [column is not None for column in columns]] = parse_numeric_columns(
        rows, [column for column in columns if column is not None], path
    )
    values = values.reshape(len(rows), -1, 3)
    points, likelihood = values[..., :2], np.nan_to_num(values[..., 2])
    frame_indices = parse_frame_indices(rows, headers["coords"].index("x") - 1)
    if not has_landmarks:
        return Splines(points, confidence=likelihood, frame_indices=frame_indices)
    return Splines(
        points[:, SURFACE],
        confidence=likelihood[:, SURFACE],
        landmarks=points,
        landmark_confidence=likelihood,
        frame_indices=frame_indices,
    )


def is_multi_animal(individuals: dict[str, PartColumns]) -> bool:
    return UNIQUE_INDIVIDUAL in individuals and len(individuals) > 1


def locate_part_columns(headers: dict[str, list[str]], path: Path) -> dict[str, PartColumns]:
    """Return the columns of each individual. A file with no `individuals` row has one."""
    individuals: dict[str, PartColumns] = collections.defaultdict(dict)
    names = headers.get("individuals", [""] * len(headers["coords"]))
    for column, (individual, part, axis) in enumerate(
        zip(names, headers["bodyparts"], headers["coords"], strict=False)
    ):
        if axis in ("x", "y", "likelihood"):
            columns = individuals[individual].setdefault(part, {})
            if columns.setdefault(axis, column) != column:
                raise InputError(f"{path}: the body part '{part}' has more than one {axis} column")
    for parts in individuals.values():
        for part, columns in parts.items():
            if not {"x", "y"} <= columns.keys():
                raise InputError(f"{path}: the body part '{part}' needs an x and a y column")
    if not individuals:
        raise InputError(f"{path}: the rows individuals and bodyparts name no column")
    return individuals


def select_curve_parts(names: list[str], name_filters: Sequence[str], path: Path) -> list[str]:
    """Return the body parts that `name_filters` select, or by default those on the tongue."""
    matches = filter_names(names, name_filters)
    if len(matches) > 1 and list(name_filters) != [DEFAULT_SPLINE_NAME]:
        return matches
    curve_names = [name for name in names if not OTHER_PART_PATTERN.search(name)] or names
    unknown_stems = collections.Counter(
        re.sub(r"[\W_]*\d+$", "", name)
        for name in curve_names
        if not TONGUE_PART_PATTERN.search(name)
    )
    has_series = max([len(matches), *unknown_stems.values()]) >= MIN_SERIES_LENGTH
    if has_series and len(unknown_stems) + (len(matches) >= MIN_SERIES_LENGTH) > 1:
        raise InputError(
            f"{path}: the body parts {', '.join(curve_names)} may not all be on the tongue; set "
            "`spline` to the text that the tongue's parts contain, or to their names, separated by "
            "commas"
        )
    if other_names := [name for name in names if name not in curve_names]:
        logger.info("%s: body parts that are not on the tongue: %s", path, ", ".join(other_names))
    return curve_names


def parse_frame_indices(rows: Rows, column: int) -> np.ndarray | None:
    """Parse the frame index of predictions, or the number in a label's name such as img012.png."""
    digit_groups = [re.findall(r"\d+", re.sub(r"[.,]0*$", "", cells[column])) for _, cells in rows]
    return np.array([int(groups[-1]) for groups in digit_groups]) if all(digit_groups) else None
