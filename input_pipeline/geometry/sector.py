"""The measured geometry of an ultrasound fan, its errors, and the comparison of two fans."""

import math
from collections.abc import Sequence
from typing import NamedTuple

MAX_ORIGIN_ERROR_MM = 2.0
MAX_SCALE_ERROR = 0.03  # relative, for both the scale and the stretch
TYPICAL_RADIUS_MM = 110.0  # from the apex to the far edge; converts errors when there is no scale
TYPICAL_RADIUS_PX = 200.0  # that distance in a small video; used if the far edge is not visible
MAX_SHARED_APEX_ERROR = 0.05  # as a fraction of that distance
TICK_INTERVALS_MM = (5.0, 10.0, 20.0)  # of scanners' depth rulers
MAX_TICK_CORRECTION = 0.05  # relative; scanners blank a few mm, and round the depth setting
MAX_COARSE_DEPTH_ERROR = 0.15  # relative; a coarser depth cannot identify the ruler's interval
GEOMETRY_TOLERANCE = 0.01  # relative; smaller differences between two fans are never significant


class Sector(NamedTuple):
    """The geometry of a fan in frame pixels. Lengths are in units of a pixel's height.

    Errors are bounds at a confidence of about 95%, and are infinite for an unmeasured value.

    Attributes:
        apex: The point (x, y) at which the scanlines meet.
        face_radius: The distance from the apex to the probe's face, or None if it is not visible.
        far_radius: The distance from the apex to the far edge, or None if it is not visible.
        stretch: The horizontal stretch beyond the file's pixel aspect ratio. It is exactly 1
            unless it differs from 1 by more than its error plus `MAX_SCALE_ERROR`.
        apex_error: The error of `apex`.
        depth_error: The error of `far_radius - face_radius`.
        stretch_error: The error of `stretch`.
        tick_spacing: The distance between the ticks of the depth ruler, or None without a ruler.
    """

    apex: tuple[float, float]
    face_radius: float | None
    far_radius: float | None
    stretch: float = 1.0
    apex_error: float = 0.0
    depth_error: float = 0.0
    stretch_error: float = 0.0
    tick_spacing: float | None = None

    @property
    def depth(self) -> float | None:
        """The distance from the face to the far edge, or None unless both are visible."""
        if self.face_radius is None or self.far_radius is None:
            return None
        return self.far_radius - self.face_radius

    @property
    def is_stretch_known(self) -> bool:
        return self.stretch_error <= MAX_SCALE_ERROR * self.stretch

    def get_origin(self, pixel_height_mm: float | None = None) -> tuple[float, float] | None:
        """Return the apex, or None if its error may exceed `MAX_ORIGIN_ERROR_MM`."""
        if pixel_height_mm is None:
            pixel_height_mm = TYPICAL_RADIUS_MM / (self.far_radius or TYPICAL_RADIUS_PX)
        return self.apex if self.apex_error * pixel_height_mm <= MAX_ORIGIN_ERROR_MM else None

    def compute_pixel_height(self, depth_mm: float) -> float | None:
        """Return a pixel's height in mm, or None if its error may exceed `MAX_SCALE_ERROR`.

        `depth_mm` is the scanner's depth setting. If the screen has a ruler that agrees with it,
        the depth only identifies the interval between the ticks, which give the exact scale.
        """
        if not self.depth or (self.stretch != 1 and not self.is_stretch_known):
            return None
        height_mm, error = depth_mm / self.depth, self.depth_error / self.depth
        if self.tick_spacing and error <= MAX_COARSE_DEPTH_ERROR:
            for interval_mm in TICK_INTERVALS_MM:
                ruler_height_mm = interval_mm / self.tick_spacing
                if abs(ruler_height_mm / height_mm - 1) <= error + MAX_TICK_CORRECTION:
                    return ruler_height_mm
        return height_mm if error <= MAX_SCALE_ERROR else None


def is_same_geometry(lhs: Sector, rhs: Sector) -> bool:
    """Return whether every value that both sectors have agrees within their errors."""
    min_tolerance = GEOMETRY_TOLERANCE * (lhs.far_radius or rhs.far_radius or TYPICAL_RADIUS_PX)
    apex_tolerance = max(lhs.apex_error + rhs.apex_error, min_tolerance)
    depth_tolerance = max(lhs.depth_error + rhs.depth_error, min_tolerance)
    stretch_tolerance = max(lhs.stretch_error + rhs.stretch_error, MAX_SCALE_ERROR)
    comparisons = [
        (lhs.depth, rhs.depth, depth_tolerance),
        (lhs.far_radius, rhs.far_radius, max(apex_tolerance, depth_tolerance)),
        (lhs.stretch, rhs.stretch, stretch_tolerance),
    ]
    return math.dist(lhs.apex, rhs.apex) <= apex_tolerance and all(
        lhs_value is None or rhs_value is None or abs(lhs_value - rhs_value) <= tolerance
        for lhs_value, rhs_value, tolerance in comparisons
    )


def rank_sector(sector: Sector) -> tuple[object, ...]:
    """Return a sort key that puts the most complete and precise measurement first."""
    is_missing = not sector.get_origin(), not sector.depth, not sector.tick_spacing
    return *is_missing, sector.apex_error + sector.depth_error, sector.apex_error, sector.apex


def share_sectors(sectors: Sequence[Sector | None]) -> list[Sector | None]:
    """Replace each sector by the best measurement of the same geometry, whatever their order.

    A sector whose apex is too uncertain to identify its screen is left as it is.
    """
    exemplars: list[Sector] = []
    replacements: dict[Sector | None, Sector] = {}
    for sector in sorted(set(filter(None, sectors)), key=rank_sector):
        if sector.apex_error <= MAX_SHARED_APEX_ERROR * (sector.far_radius or TYPICAL_RADIUS_PX):
            matches = (exemplar for exemplar in exemplars if is_same_geometry(exemplar, sector))
            replacements[sector] = next(matches, sector)
            if replacements[sector] is sector:
                exemplars.append(sector)
    return [replacements.get(sector, sector) for sector in sectors]
