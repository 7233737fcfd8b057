"""Reading of contours exported by AAA, EdgeTrak, GetContours and DeepLabCut."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from input_pipeline.annotations.aaa_splines import (
    FAN_LINE_COUNT,
    infer_headings,
    is_aaa_header,
    normalize_heading,
    read_aaa,
    skip_aaa_title_rows,
)
from input_pipeline.annotations.deeplabcut_splines import read_deeplabcut_splines
from input_pipeline.annotations.row_partitions import count_earlier_occurrences
from input_pipeline.annotations.spline_rows import (
    DEFAULT_SPLINE_NAME,
    Splines,
    check_row_lengths,
    count_numeric_cells,
    parse_numeric_columns,
    select_name,
    skip_title_rows,
)
from input_pipeline.annotations.textgrid import normalize_text
from input_pipeline.errors import InputError, wrap_decode_errors
from input_pipeline.utils.delimited_text import Rows, read_text, split_rows


def read_splines(path: Path, name_filters: Sequence[str] = (DEFAULT_SPLINE_NAME,)) -> list[Splines]:
    """Read the curves of each recording in a file, detecting the format from its header.

    If the file has several splines, individuals or variables, the one whose name contains any of
    `name_filters` is read.
    """
    if (suffix := path.suffix.lower()) == ".mat":
        return [read_matlab(path, name_filters)]
    if suffix == ".h5":
        raise InputError(
            f"{path}: expected DeepLabCut's .csv file, not its .h5; convert it with DeepLabCut's "
            "analyze_videos_converth5_to_csv"
        )
    text = read_text(path)
    # A title may contain any punctuation, so the delimiter is detected in the longest line.
    longest_line = max(text.splitlines(), key=len, default="")
    delimiter = next((character for character in "\t;," if character in longest_line), " ")
    rows = split_rows(text, delimiter, path)
    for row_index, (_, cells) in enumerate(rows[:20]):
        if count_numeric_cells(cells) >= FAN_LINE_COUNT and cells[0].casefold() != "scorer":
            break  # a row of data, whose prompt or label must not be taken for a heading
        headings = list(map(normalize_heading, cells))
        if "scorer" in headings:
            return [read_deeplabcut_splines(rows[row_index:], path, name_filters)]
        is_getcontours = {"frame", "point", "x", "y"} <= set(headings)
        if is_getcontours or is_aaa_header(headings):
            rows = [row for row in rows[row_index + 1 :] if row[1] != cells]  # headers may repeat
            if is_getcontours:
                return [read_getcontours(headings, rows, path)]
            return read_aaa(headings, skip_aaa_title_rows(rows), path, name_filters)
    if suffix == ".con" and (rows := skip_title_rows(rows, min_numeric_cells=2)):
        return [read_edgetrak(rows, path)]
    if curve_rows := skip_title_rows(rows, min_numeric_cells=FAN_LINE_COUNT):
        return read_aaa(infer_headings(curve_rows), skip_aaa_title_rows(rows), path, name_filters)
    raise InputError(
        f"{path}: unrecognised format; expected contours from AAA, EdgeTrak (.con), GetContours "
        "(.mat or .tsv) or DeepLabCut (.csv)"
    )


def read_edgetrak(rows: Rows, path: Path) -> Splines:
    """Read an EdgeTrak file, which has one row per point and two columns per frame."""
    column_count = max(np.flatnonzero(list(map(bool, cells)))[-1] + 1 for _, cells in rows)
    if column_count % 2:
        raise InputError(f"{path}: {column_count} columns, expected an X and a Y for each frame")
    values = parse_numeric_columns(rows, range(column_count), path)
    knots = values.reshape(len(rows), -1, 2).swapaxes(0, 1)
    return Splines(np.where((knots <= 0).all(axis=-1, keepdims=True), np.nan, knots))


def read_getcontours(headings: list[str], rows: Rows, path: Path) -> Splines:
    """Read a GetContours TSV file, whose frames, points and pixels are one-based."""
    columns = [headings.index(name) for name in ("frame", "point", "x", "y")]
    check_row_lengths(rows, len(headings), path)
    values = parse_numeric_columns(rows, columns, path)
    if len(invalid_indices := np.flatnonzero(~(values[:, :2] >= 1).all(axis=1))):
        frame_id, point_id = values[invalid_indices[0], :2]
        raise InputError(
            f"{path}, line {rows[invalid_indices[0]][0]}: FRAME is {frame_id:g} and POINT is "
            f"{point_id:g}, expected both to be at least 1"
        )
    # A frame is listed once for each of its contours.
    occurrences = count_earlier_occurrences(list(map(tuple, values[:, :2].tolist())))
    contour_keys, first_row_indices, contour_inverse = np.unique(
        np.c_[values[:, 0], occurrences], axis=0, return_index=True, return_inverse=True
    )
    point_ids, point_inverse = np.unique(values[:, 1], return_inverse=True)
    knots = np.full((len(contour_keys), len(point_ids), 2), np.nan)
    knots[contour_inverse, point_inverse] = values[:, 2:] - 1
    splines = Splines(knots, frame_indices=contour_keys[:, 0].astype(int) - 1)
    first_rows = [rows[index] for index in first_row_indices]
    if "time" in headings:
        splines.times = parse_numeric_columns(first_rows, [headings.index("time")], path)[:, 0]
    if "note" in headings:
        column = headings.index("note")
        splines.annotation_labels = [
            normalize_text("".join(cells[column : column + 1])) for _, cells in first_rows
        ]
    return splines


def read_matlab(path: Path, name_filters: Sequence[str]) -> Splines:
    """Read a GetContours or DeepEdge `.mat` file, which has one struct per frame, one-based."""
    from scipy.io import loadmat  # SciPy is slow to import

    with wrap_decode_errors(path, "not a readable MATLAB file of version 7 or earlier"):
        variables = loadmat(path, squeeze_me=True)
    arrays = {
        name: variable.ravel()
        for name, variable in variables.items()
        if isinstance(variable, np.ndarray)
        and variable.size
        and {"FRAME", "XY"} <= set(variable.dtype.names or ())
    }
    if not arrays:
        raise InputError(f"{path}: no variable has the GetContours fields FRAME and XY")
    structs = arrays[select_name(list(arrays), name_filters, "variable with contours", path)]
    with wrap_decode_errors(path, "the contours are not in the GetContours format"):
        knots = np.full((len(structs), max(map(np.size, structs["XY"])) // 2, 2), np.nan)
        for frame_knots, points in zip(knots, structs["XY"], strict=True):
            frame_knots[: np.size(points) // 2] = np.reshape(points, (-1, 2)) - 1.0
        splines = Splines(knots, frame_indices=structs["FRAME"].astype(int) - 1)
        if "TIME" in structs.dtype.names:
            splines.times = np.array(
                [time_s if np.size(time_s) else np.nan for time_s in structs["TIME"]], float
            )
    if "NOTE" in structs.dtype.names:
        splines.annotation_labels = [
            normalize_text(note) if isinstance(note, str) else "" for note in structs["NOTE"]
        ]
    return splines
