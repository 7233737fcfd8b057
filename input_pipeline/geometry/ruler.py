"""Detection of the depth ruler: a column of small, static and evenly spaced ticks."""

from typing import NamedTuple

import cv2
import numpy as np

from input_pipeline.geometry.sector_edges import FrameStatistics

MAX_TICK_HEIGHT = 5  # pixels
MIN_TICK_CONTRAST = 10  # grey levels above the pixels over and under a tick
MIN_CONTRAST_RATIO = 3  # of a tick's contrast to its temporal standard deviation
MIN_TICK_SPACING = 6  # pixels
TICK_TOLERANCE = 0.75  # pixels from a regular grid
MIN_TICK_COUNT = 5
MAX_TICK_GAP = 2  # intervals between consecutive visible ticks
MIN_TICK_COVERAGE = 0.7  # of the grid positions over the fan's depth; labels may hide the others
MIN_TICK_FRACTION = 0.75  # of the marks in a ruler's column
MIN_CROPPED_LENGTH = 1.3  # relative; a shorter ruler may be the lower half of a cropped one
END_TOLERANCE = 0.05  # between the ends of the ruler and of the fan, as a fraction of the depth


class Ruler(NamedTuple):
    tick_count: int
    spacing: float
    top_row: float


def find_marks(statistics: FrameStatistics) -> np.ndarray:
    """Return the contrast of the thin, bright and static marks, and 0 elsewhere."""
    kernel = np.ones((MAX_TICK_HEIGHT + 2, 1), np.uint8)
    contrast = cv2.morphologyEx(cv2.blur(statistics.mean, (3, 1)), cv2.MORPH_TOPHAT, kernel)
    return contrast * (contrast > MIN_CONTRAST_RATIO * statistics.deviation)


def locate_ticks(profile: np.ndarray) -> np.ndarray:
    """Return the subpixel rows of the peaks in a column's `profile`."""
    before, peak, after = profile[:-2], profile[1:-1], profile[2:]
    (rows,) = np.nonzero((peak > before) & (peak >= after) & (peak > MIN_TICK_CONTRAST))
    return rows + 1 + (after - before)[rows] / (before + peak + after)[rows]


def fit_ruler(rows: np.ndarray, face_row: float, far_row: float) -> Ruler | None:
    """Fit a regular grid to `rows`. Return None unless it spans `far_row` to `face_row`."""
    gaps = np.diff(rows)
    is_regular = np.abs(gaps - np.sort(gaps)[len(gaps) // 2]) <= 2 * TICK_TOLERANCE
    if (regular_count := is_regular.sum()) < len(gaps) / 2:
        return None
    spacing, origin = gaps[is_regular].mean(), rows[1:][is_regular][regular_count // 2]
    if (len(rows) + 1) * spacing < MIN_TICK_COVERAGE * (face_row - far_row):
        return None
    for tolerance in (2 * TICK_TOLERANCE, TICK_TOLERANCE):
        indices = np.rint((rows - origin) / spacing)
        is_tick = np.abs(rows - origin - indices * spacing) <= tolerance
        tick_count = len(set(indices[is_tick].tolist()))
        if spacing < MIN_TICK_SPACING or tick_count < MIN_TICK_COUNT:
            return None
        spacing, origin = np.polyfit(indices[is_tick], rows[is_tick], 1)
    # The ruler ends at the first long gap above the face.
    (gap_indices,) = np.nonzero(np.diff(indices[is_tick]) > MAX_TICK_GAP)
    ticks = rows[is_tick][gap_indices.max(initial=-1) + 1 :]
    grid_count = (face_row - min(far_row, ticks[0])) / spacing + 1
    mark_count = np.count_nonzero(rows >= ticks[0])
    min_count = max(MIN_TICK_COUNT, MIN_TICK_COVERAGE * grid_count, MIN_TICK_FRACTION * mark_count)
    return Ruler(len(ticks), float(spacing), float(ticks[0])) if len(ticks) >= min_count else None


def find_ruler(
    statistics: FrameStatistics, face_row: float, far_row: float, *, is_open: bool = False
) -> Ruler | None:
    """Return the ruler with the most ticks that runs from `face_row` up to `far_row`.

    If `is_open`, the ruler may continue above `far_row`.
    """
    margin = MIN_TICK_SPACING / 2 + END_TOLERANCE * (face_row - far_row)
    start_row = 0 if is_open else max(round(far_row - margin), 0)
    marks = find_marks(statistics)[start_row : max(round(face_row + margin), 0)]
    is_mark = marks > MIN_TICK_CONTRAST
    mark_counts = (is_mark[1:] & ~is_mark[:-1]).sum(axis=0)
    columns = (locate_ticks(profile) for profile in marks.T[mark_counts >= MIN_TICK_COUNT])
    rulers = (
        fit_ruler(rows + start_row, face_row, far_row)
        for rows in columns
        if len(rows) >= MIN_TICK_COUNT
    )
    ruler = max(filter(None, rulers), default=None)
    if ruler and is_open:
        is_cropped = ruler.top_row < ruler.spacing
        min_length = (face_row - far_row) * (MIN_CROPPED_LENGTH if is_cropped else 1)
        return ruler if face_row - ruler.top_row >= min_length else None
    return ruler
