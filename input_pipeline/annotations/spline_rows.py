"""The result type and the row parsing that the readers of third-party contours share."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from input_pipeline.errors import InputError
from input_pipeline.utils.delimited_text import Rows, parse_number

DEFAULT_SPLINE_NAME = "tongue"
NUMERIC_CELL_PATTERN = re.compile(r"[-+−]?[\d.,]+(e[-+]?\d+)?|\*|nan", re.IGNORECASE)


@dataclass
class Splines:
    """The curves of one recording. Arrays have one row per frame, with NaN for missing values.

    The rows are in file order, and several may have the same frame index or time.

    Attributes:
        knots: `[frames, knots, 2]`.
        in_mm: Whether coordinates are millimetres with y upwards, instead of zero-based pixels.
        confidence: `[frames, knots]`, from 0 to 1.
        landmarks: `[frames, 14, 2]`, if the knots are the 11 tongue landmarks.
        landmark_confidence: `[frames, 14]`, from 0 to 1.
        frame_indices: `[frames]`, zero-based.
        times: `[frames]`, in seconds.
        annotation_labels: The label of each frame's annotation.
        annotation_offsets_s: `[frames]`, the time since the start of that annotation.
        metadata: The speaker, date and prompt, if the file has them.
        origin: The probe's origin (x, y), in the coordinates of `knots`.
        is_rotated: Whether the curves were rotated to a bite plane, and so do not match the frames.
    """

    knots: np.ndarray
    in_mm: bool = False
    confidence: np.ndarray | None = None
    landmarks: np.ndarray | None = None
    landmark_confidence: np.ndarray | None = None
    frame_indices: np.ndarray | None = None
    times: np.ndarray | None = None
    annotation_labels: list[str] = field(default_factory=list)
    annotation_offsets_s: np.ndarray | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    origin: np.ndarray | None = None
    is_rotated: bool = False


def normalize_name(name: str) -> str:
    """Return a key that is equal for spellings such as `DLC_Tongue` and `Dlc Tongue`."""
    return re.sub(r"[\W_]", "", name.casefold())


def filter_names(names: Sequence[str], name_filters: Sequence[str]) -> list[str]:
    """Return the `names` that contain any of `name_filters`, each a comma-separated list."""
    keys = [normalize_name(text) for texts in name_filters for text in texts.split(",")]
    return [name for name in names if any(key and key in normalize_name(name) for key in keys)]


def select_name(names: Sequence[str], name_filters: Sequence[str], noun: str, path: Path) -> str:
    """Return the only name, or the only one that matches `name_filters`.

    Of several matches, one that all the others contain is selected: "Tongue", not "Min Tongue".
    """
    matches = filter_names(names, name_filters) or names
    shortest_name = min(matches, key=len)
    is_selected = matches is not names and filter_names(matches, [shortest_name]) == matches
    if len(matches) > 1 and not is_selected:
        raise InputError(
            f"{path} has more than one {noun}; set `spline` to one of: {', '.join(matches)}"
        )
    return shortest_name


def count_numeric_cells(cells: list[str]) -> int:
    return sum(bool(NUMERIC_CELL_PATTERN.fullmatch(cell)) for cell in cells)


def skip_title_rows(rows: Rows, min_numeric_cells: int) -> Rows:
    """Drop the leading rows that have fewer than `min_numeric_cells` numbers."""
    return list(
        itertools.dropwhile(lambda row: count_numeric_cells(row[1]) < min_numeric_cells, rows)
    )


def check_row_lengths(rows: Rows, column_count: int, path: Path) -> None:
    """Raise if a row has a value beyond the header, which means that its cells have shifted."""
    for line_number, cells in rows:
        if any(cells[column_count:]):
            raise InputError(
                f"{path}, line {line_number}: {len(cells)} cells, "
                f"but the header describes {column_count}"
            )


def parse_numeric_columns(rows: Rows, columns: Sequence[int], path: Path) -> np.ndarray:
    """Parse `columns` of `rows` into a float array `[rows, columns]`, with NaN for empty cells."""
    if not rows:
        raise InputError(f"{path}: no data rows below the header")
    min_cell_count = max(columns, default=0) + 1
    for line_number, cells in rows:
        if len(cells) < min_cell_count:
            raise InputError(
                f"{path}, line {line_number}: {len(cells)} cells, "
                f"expected at least {min_cell_count}"
            )
    texts = pl.Series([cells[column] for _, cells in rows for column in columns], dtype=pl.String)
    texts = texts.str.strip_chars("*").str.replace(",", ".", literal=True)
    values = texts.cast(pl.Float64, strict=False).to_numpy(writable=True)
    # A cell that Polars rejects is either in a notation that `parse_number` accepts, or invalid.
    is_unparsed = ~np.isfinite(values) & ~texts.is_in(["", "NaN"]).to_numpy()
    for index in np.flatnonzero(is_unparsed).tolist():
        line_number, cells = rows[index // len(columns)]
        cell = cells[columns[index % len(columns)]].strip("*")
        values[index] = parse_number(cell, f"{path}, line {line_number}")
    return values.reshape(len(rows), len(columns))
