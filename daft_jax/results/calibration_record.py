"""The stored form of a recording's screen layouts, and of the calibration that is in use."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from msgspec import Struct

from input_pipeline.geometry.sector import Sector
from input_pipeline.recordings.recording import Scale

type FrameRange = tuple[int, int]  # the first frame index, and the one after the last
type CalibrationSource = Literal["file", "setting", "marking", "fan"]
type CalibrationProblem = Literal[
    "unclear fan", "unclear stretch", "missing recording", "other fan", "other screen"
]


def merge_ranges(frame_ranges: Iterable[FrameRange]) -> tuple[FrameRange, ...]:
    """Return the union of `frame_ranges` as sorted ranges that neither overlap nor touch."""
    merged_ranges: list[FrameRange] = []
    for start, stop in sorted(frame_ranges):
        if merged_ranges and start <= merged_ranges[-1][1]:
            merged_ranges[-1] = merged_ranges[-1][0], max(merged_ranges[-1][1], stop)
        else:
            merged_ranges.append((start, stop))
    return tuple(merged_ranges)


def is_in_ranges(frame_indices: np.ndarray, frame_ranges: tuple[FrameRange, ...]) -> np.ndarray:
    """Return a mask of the `frame_indices` in `frame_ranges`, which `merge_ranges` returned."""
    return np.searchsorted(np.ravel(frame_ranges), frame_indices, "right") % 2 == 1


class Layout(Struct, frozen=True):
    """One geometry of the scanner's screen, and the frames of a recording that show it.

    Attributes:
        frame_size: The height and width of those frames, if known.
        sector: The measured fan, or None if it is not measurable.
        frame_ranges: The frames. Empty if the recording has no other layout.
        is_measured: False if tracing stored no fan, and the recording is now unavailable.
    """

    frame_size: tuple[int, int] | None = None
    sector: Sector | None = None
    frame_ranges: tuple[FrameRange, ...] = ()
    is_measured: bool = True


class Calibration(Struct, kw_only=True, frozen=True):
    """The origin and stretch in use for a recording, and the sources of its scale and origin.

    Attributes:
        stated_scale: The scale that the file or `mm_per_px` states, before any correction.
        scale_source: The source of the result's `scale`, or of the `depth_mm` that it is from.
        scale_problem: Why a depth or a marking gives the recording no scale.
        depth_mm: The depth that the scale is requested from.
        stretch: The horizontal stretch beyond the file's pixel aspect ratio.
        origin_px: The probe's origin (x, y), or None if it is not known to within 2 mm.
        origin_source: The source of `origin_px`.
        origin_problem: Why there is no origin.
        layout: The reference layout, to which the scale, the origin and all markings apply.
        uncalibrated_ranges: The frames of all other layouts, in order.
    """

    stated_scale: Scale | None = None
    scale_source: CalibrationSource | None = None
    scale_problem: CalibrationProblem | None = None
    depth_mm: float | None = None
    stretch: float = 1.0
    origin_px: tuple[float, float] | None = None
    origin_source: CalibrationSource | None = None
    origin_problem: CalibrationProblem | None = None
    layout: Layout = Layout()
    uncalibrated_ranges: tuple[FrameRange, ...] = ()

    def is_uncalibrated(self, frame_indices: np.ndarray) -> np.ndarray:
        """Return a mask of the `frame_indices` that are not in the reference layout."""
        return is_in_ranges(frame_indices, self.uncalibrated_ranges)
