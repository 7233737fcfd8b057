"""Detection of the ultrasound fan, and of its probe, on a scanner's screen."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from input_pipeline.geometry.view import View, resize_antialiased

THUMBNAIL_SIZE = 280  # geometric mean of its width and height
MIN_TEXTURE_GRADIENT = 2  # grey levels between neighbouring pixels; below this a region is flat
MIN_CONTRAST = 6  # grey levels from black, white and the background
OPENING_KERNEL_SIZE = 9  # thumbnail pixels: lines, rulers and rows of text are thinner than this
MIN_REGION_SIZE_FRACTION = 0.12  # of `THUMBNAIL_SIZE`
MIN_REGION_AREA_FRACTION = 0.25  # of the area of the largest region
MAX_REGIONS = 3
DUPLICATE_IOU = 0.9  # of the bounding boxes of two regions
EDGE_ANGLE_RANGE = np.radians([12, 80])  # of a fan's straight edges, from its axis
MIN_EDGE_HEIGHT_FRACTION = 0.25  # of the fan's height
MAX_EDGE_ASYMMETRY = np.radians(4)  # difference between the angles of the two edges

# Rows at which a fan is measured, as fractions of its height from its centre.
AXIS_ROW_OFFSET = 0.4  # for its axis
END_ROW_OFFSET = 0.46  # for the taper of its ends
WIDTH_ROW_OFFSET = 0.33  # for comparing the widths of its two ends
MAX_NARROW_END_RATIO = 0.82  # width of the narrow end divided by that of the wide end
MAX_END_WIDTH_FRACTION = 0.75  # of the fan's width


@dataclass(frozen=True, eq=False)
class Fan:
    """A region of a screen that may be the ultrasound image, in frame pixels.

    Attributes:
        box: The bounding box.
        outline: The convex hull `[corners, 2]`, which includes acoustic shadows.
        apex: The intersection (x, y) of the two straight edges, or None without two such edges.
        face_distance: The number of rows from the apex to the probe face, or NaN.
    """

    box: View
    outline: np.ndarray
    apex: tuple[float, float] | None = None
    face_distance: float = np.nan

    @property
    def probe_up(self) -> bool | None:
        return self.apex and self.apex[1] < self.box.centre[1]

    @functools.cached_property
    def narrows_upwards(self) -> bool | None:
        """True if the top is the narrow end, by the apex or else the widths. None if unclear."""
        top_width, bottom_width = (
            len(self._find_row_columns(offset)) for offset in (-WIDTH_ROW_OFFSET, WIDTH_ROW_OFFSET)
        )
        min_width, max_width = sorted([top_width, bottom_width])
        if self.apex or min_width > MAX_NARROW_END_RATIO * max_width:
            return self.probe_up
        return top_width < bottom_width

    def compute_axis_x(self, *, probe_up: bool) -> float:
        """Return the x of the centre line near the probe, where no shadow darkens either side."""
        columns = self._find_row_columns(-AXIS_ROW_OFFSET if probe_up else AXIS_ROW_OFFSET)
        return float(columns.mean()) if len(columns) else self.box.centre[0]

    @property
    def is_fan_shaped(self) -> bool:
        """True if narrow at the probe and rounded at the far end, unlike a linear probe's image."""
        max_end_width = max(
            len(self._find_row_columns(offset)) for offset in (-END_ROW_OFFSET, END_ROW_OFFSET)
        )
        return self.apex is not None or max_end_width < MAX_END_WIDTH_FRACTION * self.box.width

    def _find_row_columns(self, row_offset: float) -> np.ndarray:
        """Return the columns inside the outline, `row_offset` of the height below the centre."""
        row = self.box.centre[1] + row_offset * self.box.height
        columns = np.arange(self.box.width) + self.box.left
        return columns[self.contains_points(np.stack(np.broadcast_arrays(columns, row), axis=-1))]

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return a mask `[...]` of the `points` `[..., 2]` that lie inside the outline."""
        edges = np.roll(self.outline, -1, axis=0) - self.outline
        inward_normals = np.stack([-edges[:, 1], edges[:, 0]])
        edge_offsets = (self.outline * inward_normals.T).sum(axis=1)[:, None]
        is_inside_edge = edge_offsets <= inward_normals.T @ points.reshape(-1, 2).T
        return is_inside_edge.all(axis=0).reshape(points.shape[:-1])


def find_fans(frames: Sequence[np.ndarray], bounds: View) -> list[Fan]:
    """Return the candidate fans inside `bounds`, or `bounds` itself if there is none.

    A candidate is wider than text and scale bars. It either contrasts with the screen's
    background or, where the two have a similar grey level, has speckle texture.
    """
    scale = THUMBNAIL_SIZE / np.sqrt(bounds.width * bounds.height)
    size = max(round(bounds.height * scale), 1), max(round(bounds.width * scale), 1)
    texture_mask, contrast_mask = np.zeros((2, *size), np.uint8)
    for frame in frames:
        image = resize_antialiased(bounds.crop_frame(frame), size)
        image = image.max(axis=-1) if image.ndim == 3 else image
        gradient = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, make_square_kernel(3))
        texture_mask |= gradient >= MIN_TEXTURE_GRADIENT
        background = np.bincount(np.r_[image[0], image[-1], image[:, 0], image[:, -1]]).argmax()
        contrasts = np.abs(np.arange(256)[:, None] - [0, 255, background]).min(axis=1)
        contrast_mask |= cv2.LUT(image, (contrasts > MIN_CONTRAST).astype(np.uint8))
    fans: list[Fan] = []
    for border in [*iter_region_borders(contrast_mask), *iter_region_borders(texture_mask)]:
        extremes = np.array([border.min(axis=0) - 0.5, border.max(axis=0) + 0.5])
        top_left, bottom_right = bounds.to_frame(extremes, size)
        box = View.from_centre(*(top_left + bottom_right) / 2, *bottom_right - top_left)
        if all(box.compute_iou(fan.box) < DUPLICATE_IOU for fan in fans):
            fans.append(build_fan(border, box, bounds, size))
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (bounds.width, bounds.height)
    return fans or [
        Fan(bounds, (np.add(corners, (bounds.left, bounds.top))).astype(np.float32) - 0.5)
    ]


def iter_region_borders(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the border pixels `[pixels, 2]` of the largest wide regions, by descending area."""
    opened_mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, make_square_kernel(OPENING_KERNEL_SIZE))
    borders = cv2.findContours(opened_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    min_size = MIN_REGION_SIZE_FRACTION * THUMBNAIL_SIZE
    candidates = [border for border in borders if min(cv2.boundingRect(border)[2:]) >= min_size]
    candidates.sort(key=cv2.contourArea, reverse=True)
    for border in candidates[:MAX_REGIONS]:
        if cv2.contourArea(border) >= MIN_REGION_AREA_FRACTION * cv2.contourArea(candidates[0]):
            yield border[:, 0]


def build_fan(border: np.ndarray, box: View, bounds: View, size: tuple[int, int]) -> Fan:
    """Build a fan from its `border` on a thumbnail of `bounds` whose shape is `size`."""
    hull = cv2.approxPolyDP(cv2.convexHull(border), 1.0, closed=True)[:, 0]
    outline = bounds.to_frame(hull, size).astype(np.float32)
    if (apex := estimate_apex(border)) is None:
        return Fan(box, outline)
    x, y = bounds.to_frame(apex, size).tolist()
    axis_rows = border[np.abs(border[:, 0] - apex[0]) <= 1, 1]
    face_distance = (
        np.abs(axis_rows - apex[1]).min() * bounds.height / size[0] if len(axis_rows) else np.nan
    )
    return Fan(box, outline, (x, y), float(face_distance))


def estimate_apex(border: np.ndarray) -> np.ndarray | None:
    """Intersect the longest straight left and right edges. Return None unless symmetric."""
    corners = cv2.approxPolyDP(cv2.convexHull(border), 2.5, closed=True)[:, 0]
    centre_x, longest_edges = border[:, 0].mean(), dict[bool, np.ndarray]()
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        (dx, dy), length = end - start, np.linalg.norm(end - start)
        if not EDGE_ANGLE_RANGE[0] < np.arctan2(abs(dx), abs(dy)) < EDGE_ANGLE_RANGE[1]:
            continue
        tangential, normal = np.array([[dx, dy], [dy, -dx]]) @ (border - start).T / length
        edge_pixels = border[(np.abs(normal) < 2) & (tangential > 0) & (tangential < length)]
        is_right = (start[0] + end[0]) / 2 > centre_x
        is_long = (
            abs(dy) > MIN_EDGE_HEIGHT_FRACTION * np.ptp(border[:, 1])
            and len(edge_pixels) > length / 3
        )
        if is_long and len(edge_pixels) > len(longest_edges.get(is_right, ())):
            longest_edges[is_right] = edge_pixels
    if len(longest_edges) < 2:
        return None
    (slope, intercept), (other_slope, other_intercept) = (
        np.polyfit(pixels[:, 1], pixels[:, 0], 1) for pixels in longest_edges.values()
    )
    if abs(np.arctan(slope) + np.arctan(other_slope)) > MAX_EDGE_ASYMMETRY:
        return None
    y = (other_intercept - intercept) / (slope - other_slope)
    return np.array([intercept + slope * y, y])


def make_square_kernel(size: int) -> np.ndarray:
    return np.ones((size, size), np.uint8)
