"""The rule that decides each recording's scale and origin, for every output.

In order of precedence, a value comes from a marking, from the file or the settings, or from the
fan. The fan is used only within the errors that `Sector` accepts, and recordings of one screen
layout share one measurement of it. A calibration applies to one layout of a recording, so frames
of any other layout have no millimetres.
"""

import math
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from daft_jax.results.calibration_record import (
    Calibration,
    CalibrationProblem,
    CalibrationSource,
    Layout,
)
from daft_jax.results.layout_index import (
    LayoutIndex,
    can_share_depth,
    can_share_scale,
    is_same_size,
)
from daft_jax.results.markings_file import Marking, MarkingType, Point
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from input_pipeline.geometry.sector import is_same_geometry
from input_pipeline.recordings.recording import Scale


class MarkingIndex(Protocol):
    """The part of `Markings` that calibration reads."""

    results: Results

    def find_marking(
        self, result: RecordingResult, marking_type: MarkingType
    ) -> Marking | None: ...

    def find_source_result(self, marking: Marking) -> RecordingResult | None: ...


def calibrate_recordings(
    markings: MarkingIndex, *, needs_fans: bool = False
) -> list[RecordingResult]:
    """Return a copy of each result of a table with its `scale` and `calibration` decided.

    The function is idempotent, because it ignores any scale that was derived earlier.

    Args:
        markings: The table's markings.
        needs_fans: Measure the fans that tracing did not store, even if no scale depends on them.
    """
    calibrator = Calibrator(markings, needs_fans=needs_fans)
    return list(map(calibrator.calibrate_result, markings.results.record.recordings))


def get_calibration(result: RecordingResult) -> Calibration:
    return result.calibration or Calibration()


def convert_to_mm(
    result: RecordingResult,
    frame_indices: np.ndarray,
    points: np.ndarray,
    scale: Scale | None = None,
) -> np.ndarray:
    """Convert `points` `[frames, ..., 2]` to millimetres, with NaN in uncalibrated frames.

    `scale` replaces the calibrated result's own, to count from another origin.
    """
    if (scale := scale or result.scale) is None:
        return np.full_like(points, np.nan)
    points_mm = scale.to_mm(points)
    points_mm[get_calibration(result).is_uncalibrated(frame_indices)] = np.nan
    return points_mm


def get_pixel_shape(result: RecordingResult) -> tuple[float, float]:
    """Return a pixel's true width and height, in units of its height."""
    return result.pixel_aspect / get_calibration(result).stretch, 1.0


def get_input_axis_signs(result: RecordingResult) -> np.ndarray:
    """Return the signs that convert points entered by the user to pixels.

    For contours imported without a recording, those points are in millimetres with y up.
    """
    return np.array([1, -1 if result.has_embedded_scale and not result.has_recording else 1])


def get_fan_problem(layout: Layout) -> CalibrationProblem:
    return "unclear fan" if layout.is_measured else "missing recording"


def compute_ruler_height(marking: Marking, pixel_aspect: float, stretch: float) -> float:
    """Return the pixel height in mm that a scale marking gives in an image with `stretch`."""
    height_mm = marking.mm_per_px or math.nan
    if not marking.points:
        return height_mm
    dx, dy = np.subtract(marking.points[1], marking.points[0]) * (pixel_aspect, 1)
    return height_mm * (math.hypot(dx / marking.stretch, dy) / math.hypot(dx / stretch, dy))


def select_stretch(
    result: RecordingResult, layout: Layout, marking: Marking | None
) -> tuple[float, bool]:
    """Return the stretch in use, and False if it is too uncertain to give a pixel's width."""
    if marking and marking.has_stated_stretch:
        return marking.stretch, True
    if layout.sector is None or result.has_embedded_scale:
        return 1.0, True
    return layout.sector.stretch, layout.sector.stretch == 1 or layout.sector.is_stretch_known


class Calibrator:
    """Calibrates the recordings of one table, which share their measurements of the fan."""

    def __init__(self, markings: MarkingIndex, *, needs_fans: bool) -> None:
        self._markings, self._results = markings, markings.results
        needs_fans = needs_fans or any(map(self._has_user_scale, self._results.record.recordings))
        self._layout_index = LayoutIndex(self._results, self._get_statement, measure=needs_fans)

    def _has_user_scale(self, result: RecordingResult) -> bool:
        has_setting = not result.has_embedded_scale and (result.scale or self._get_depth(result))
        return bool(has_setting or self._markings.find_marking(result, "scale"))

    def _get_stated_scale(self, result: RecordingResult) -> Scale | None:
        if result.calibration:
            return result.calibration.stated_scale
        settings = self._results.get_settings(result)
        is_stated = settings.mm_per_px or result.has_embedded_scale or result.is_raw_scan
        return (
            None if settings.depth_mm and result.has_recording and not is_stated else result.scale
        )

    def _get_depth(self, result: RecordingResult) -> float | None:
        """Return the depth that a marking or the settings give for deriving a scale."""
        if (marking := self._markings.find_marking(result, "scale")) and marking.depth_mm:
            return marking.depth_mm
        if self._get_stated_scale(result) or not result.has_recording:
            return None
        return self._results.get_settings(result).depth_mm

    def _get_statement(self, result: RecordingResult) -> tuple[float | None, float | None]:
        """Return the depth and the pixel height that the user or the file stated."""
        depth_mm, scale = self._get_depth(result), self._get_stated_scale(result)
        return depth_mm, scale.mm_per_px[1] if scale and not depth_mm else None

    def _is_other_screen(self, marking: Marking, layout: Layout) -> bool:
        """Return whether a marking's pixels are known not to apply to `layout`."""
        if marking.level == "recording" or marking.depth_mm:
            return False
        source = self._markings.find_source_result(marking)
        if source is None or source.has_embedded_scale:
            return False
        source_layout = self._layout_index.select_reference_layout(source)
        if source_layout.sector and layout.sector:
            is_same = is_same_size if marking.marking_type == "scale" else is_same_geometry
            return not is_same(source_layout.sector, layout.sector)
        sizes = source_layout.frame_size, layout.frame_size
        return all(sizes) and sizes[0] != sizes[1]

    def _find_height(
        self, result: RecordingResult, layout: Layout, marking: Marking | None, stretch: float
    ) -> float | CalibrationProblem | None:
        """Return a pixel's height in mm, or why the statement gives none. None if there is none."""
        if marking and not marking.depth_mm:
            return compute_ruler_height(marking, result.pixel_aspect, stretch)
        (depth_mm, height_mm), sector = self._get_statement(result), layout.sector
        if depth_mm and not (height_mm := sector and sector.compute_pixel_height(depth_mm)):
            return get_fan_problem(layout)
        if height_mm is None or result.has_embedded_scale or sector is None:
            return height_mm
        # A speaker has one probe, so one value cannot be right for fans that contradict it.
        majority_sector = self._layout_index.find_majority_sector(result, layout)
        can_share = can_share_depth if depth_mm else can_share_scale
        if majority_sector is None or (marking and marking.level == "recording"):
            return height_mm
        return height_mm if can_share(majority_sector, sector) else "other fan"

    def _resolve_scale(
        self, result: RecordingResult, layout: Layout
    ) -> tuple[tuple[float, float] | None, Calibration]:
        """Return the width and height of a pixel in mm, and the calibration without its origin."""
        stated_scale = self._get_stated_scale(result)
        marking = self._markings.find_marking(result, "scale")
        problem: CalibrationProblem | None = None
        if marking and self._is_other_screen(marking, layout):
            marking, problem = None, "other screen"
        stretch, is_stretch_known = select_stretch(result, layout, marking)
        depth_mm = marking.depth_mm if marking else self._get_depth(result)
        calibration = Calibration(stated_scale=stated_scale, depth_mm=depth_mm, stretch=stretch)
        height_mm = self._find_height(result, layout, marking, stretch) or problem
        if height_mm and not is_stretch_known:
            height_mm = "unclear stretch"
        if height_mm is None or isinstance(height_mm, str):
            return None, replace(calibration, scale_problem=height_mm)
        source: CalibrationSource = "marking" if marking else "setting"
        is_overridden = result.is_raw_scan and self._results.get_settings(result).depth_mm
        if result.has_embedded_scale and not (marking or is_overridden):
            source = "file"
        width_mm = height_mm * result.pixel_aspect
        if stated_scale and not marking:
            width_mm = stated_scale.mm_per_px[0]
        return (width_mm / stretch, height_mm), replace(calibration, scale_source=source)

    def _find_stated_origin(
        self, result: RecordingResult, layout: Layout
    ) -> tuple[Point, CalibrationSource] | None:
        marking = self._markings.find_marking(result, "origin")
        if marking and not self._is_other_screen(marking, layout):
            return marking.points[0], "marking"
        origin = self._results.get_settings(result).origin
        if (scale := self._get_stated_scale(result)) and scale.origin_is_probe:
            is_embedded = result.has_embedded_scale and scale.origin_px != origin
            return scale.origin_px, "file" if is_embedded else "setting"
        # `origin` is not in the pixels of a .ult file, nor of contours without a recording.
        applies = result.has_recording and not result.is_raw_scan
        return (origin, "setting") if origin and applies else None

    def _measure_origin(
        self, result: RecordingResult, layout: Layout, height_mm: float | None
    ) -> tuple[Point, CalibrationSource] | None:
        if result.scan:
            return result.scan.apex, "file"
        if not result.has_recording:  # `import` stores the origin of the splines in every row
            x, y = next(self._results.uncorrected_chunks(result)).probe[0, :2].tolist()
            return None if math.isnan(x) else ((x, y), "file")
        origin = layout.sector and layout.sector.get_origin(height_mm)
        return (origin, "fan") if origin else None

    def calibrate_result(self, result: RecordingResult) -> RecordingResult:
        layout = self._layout_index.select_reference_layout(result)
        pixel_size, calibration = self._resolve_scale(result, layout)
        scale = Scale(pixel_size) if pixel_size else None
        # The frame tables count from the top-left pixel, unless an origin is stated.
        if (origin := self._find_stated_origin(result, layout)) and pixel_size:
            scale = Scale(pixel_size, origin[0], origin_is_probe=True)
        if origin := origin or self._measure_origin(result, layout, pixel_size and pixel_size[1]):
            calibration = replace(calibration, origin_px=origin[0], origin_source=origin[1])
        elif self._markings.find_marking(result, "origin"):
            calibration = replace(calibration, origin_problem="other screen")
        elif result.has_recording:
            calibration = replace(calibration, origin_problem=get_fan_problem(layout))
        other_ranges = self._layout_index.list_other_ranges(result, layout)
        calibration = replace(calibration, layout=layout, uncalibrated_ranges=other_ranges)
        return replace(result, scale=scale, calibration=calibration)
