"""The mapping between raw scanlines and the scan-converted image."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

FAN_RADIUS_PX = 288  # of the scan-converted image: about the resolution of the tracker's view


class ScanGeometry(NamedTuple):
    """The parameters that determine the scan conversion of a `.ult` file."""

    lines: Annotated[int, Meta(gt=1)]  # scanlines per frame
    samples: Annotated[int, Meta(gt=1)]  # samples per scanline
    zero_offset: Annotated[float, Meta(gt=-1)]  # samples from the fan's origin to the first sample
    line_angle: Annotated[float, Meta(gt=0)]  # radians between scanlines

    @property
    def samples_per_px(self) -> float:
        return (self.zero_offset + self.samples) / FAN_RADIUS_PX

    @property
    def apex(self) -> tuple[int, int]:
        """The fan's origin (x, y) in the image: the centre of the last row."""
        half_width = FAN_RADIUS_PX * math.sin(self.line_angle * (self.lines - 1) / 2)
        return math.ceil(half_width), FAN_RADIUS_PX

    def to_scan(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert image coordinates to fractional (sample, scanline) indices."""
        dx, dy = x - self.apex[0], self.apex[1] - y
        sample_index = np.hypot(dx, dy) * self.samples_per_px - self.zero_offset
        return sample_index, np.arctan2(dx, dy) / self.line_angle + (self.lines - 1) / 2

    def has_same_frame_layout(self, other: "ScanGeometry") -> bool:
        """Return whether both geometries split a file into the same frames and scanlines."""
        return (self.lines, self.samples) == (other.lines, other.samples)

    def map_points_from(self, other: "ScanGeometry", points: np.ndarray) -> np.ndarray:
        """Map `points` `[..., 2]` in the image of `other` to the same samples in this image."""
        sample_index, line_index = other.to_scan(points[..., 0], points[..., 1])
        radius = (sample_index + self.zero_offset) / self.samples_per_px
        angle = (line_index - (self.lines - 1) / 2) * self.line_angle
        return np.stack([radius * np.sin(angle), -radius * np.cos(angle)], axis=-1) + self.apex
