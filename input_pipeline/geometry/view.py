"""The transform between a frame and a network's input, shared by training and tracing."""

import statistics
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from input_pipeline.errors import InputError

MAX_FRAME_SIZE = 8192  # pixels, in either dimension

type Size = tuple[int, int]  # height, width

# The size of a tongue's view, divided by the root-mean-square radius of its surface landmarks.
TONGUE_VIEW_SCALE = 3.3
# The view's centre is this fraction of its size below the landmarks' centroid, to include the jaw.
TONGUE_VIEW_Y_OFFSET = 0.11


@dataclass(frozen=True)
class View:
    """A rectangle of frame pixels, optionally mirrored or upside down.

    Pixels outside the frame, or outside `bounds` if it is set, read as black. Points are (x, y),
    with (0, 0) at the centre of the top-left pixel.
    """

    left: int
    top: int
    width: int
    height: int
    mirrored: bool = False
    bounds: "View | None" = None
    upside_down: bool = False

    @classmethod
    def from_frame(cls, frame: np.ndarray) -> Self:
        return cls(0, 0, frame.shape[1], frame.shape[0])

    @classmethod
    def from_centre(cls, x: float, y: float, width: float, height: float) -> Self:
        width, height = max(round(width), 2), max(round(height), 2)
        return cls(round(x - (width - 1) / 2), round(y - (height - 1) / 2), width, height)

    @classmethod
    def from_tongue_landmarks(
        cls, landmarks: np.ndarray, pixel_aspect: float = 1.0, *, upside_down: bool = False
    ) -> Self:
        """Return the square view around a tongue, mirrored if needed to put the tip on the right.

        Args:
            landmarks: Surface landmarks `[frames, points, 2]`, NaN where missing.
            pixel_aspect: The width of a pixel divided by its height.
            upside_down: Whether the probe is at the top of the frame.
        """
        points = landmarks * (pixel_aspect, 1)
        # The view search calls this for every candidate, and `np.nanmean` and `np.median` are slow.
        is_valid = ~np.isnan(points)
        centroids = points.mean(axis=1, keepdims=True, where=is_valid)
        radii = np.sqrt(np.square(points - centroids).mean(axis=1, where=is_valid).sum(axis=-1))
        size = TONGUE_VIEW_SCALE * statistics.median(radii.tolist())
        x, y = map(statistics.median, centroids[:, 0].T.tolist())
        y += TONGUE_VIEW_Y_OFFSET * (-size if upside_down else size)
        view = cls.from_centre(x / pixel_aspect, y, size / pixel_aspect, size)
        is_mirrored = bool(np.nansum(np.diff(landmarks[..., 0], axis=1)) < 0)
        return replace(view, mirrored=is_mirrored, upside_down=upside_down)

    @property
    def centre(self) -> tuple[float, float]:
        return self.left + (self.width - 1) / 2, self.top + (self.height - 1) / 2

    @property
    def orientation(self) -> tuple[bool, bool]:
        return self.mirrored, self.upside_down

    def move_to(self, x: float, y: float, width: float, height: float) -> Self:
        """Return a view with this centre and size, and the same orientation and bounds."""
        box = self.from_centre(x, y, width, height)
        return replace(self, left=box.left, top=box.top, width=box.width, height=box.height)

    def scale_by(self, factor: float) -> Self:
        return self.move_to(*self.centre, self.width * factor, self.height * factor)

    def toggle_mirroring(self) -> Self:
        return replace(self, mirrored=not self.mirrored)

    def compute_iou(self, other: "View") -> float:
        """Return the intersection over union of the two rectangles."""
        right = min(self.left + self.width, other.left + other.width)
        bottom = min(self.top + self.height, other.top + other.height)
        left, top = max(self.left, other.left), max(self.top, other.top)
        intersection = max(right - left, 0) * max(bottom - top, 0)
        return intersection / (self.width * self.height + other.width * other.height - intersection)

    def crop_frame(self, frame: np.ndarray) -> np.ndarray:
        """Return the rectangle's pixels at the frame's resolution and orientation."""
        bounds = self.bounds or self
        top, left = max(self.top, bounds.top, 0), max(self.left, bounds.left, 0)
        bottom = min(self.top + self.height, bounds.top + bounds.height)
        right = min(self.left + self.width, bounds.left + bounds.width)
        crop = frame[top : max(bottom, top), left : max(right, left)]
        if crop.shape[:2] == (self.height, self.width):
            return crop
        padded_crop = np.zeros((self.height, self.width, *frame.shape[2:]), frame.dtype)
        padded_crop[top - self.top :, left - self.left :][: len(crop), : crop.shape[1]] = crop
        return padded_crop

    def extract_input(self, frame: np.ndarray, size: Size) -> np.ndarray:
        """Crop, resize and orient `frame` into a uint8 input `[height, width, channels]`."""
        image = resize_antialiased(self.crop_frame(frame), size)
        image = cv2.flip(image, 1) if self.mirrored else image
        return (cv2.flip(image, 0) if self.upside_down else image).reshape(*size, -1)

    def paste_into_frame(
        self, plane: np.ndarray, frame_size: Size, fill_value: float
    ) -> np.ndarray:
        """Interpolate `plane` from input pixels onto frame pixels, inverting `extract_input`.

        Pixels outside the view are set to `fill_value`.
        """
        (x_step, y_step), (x, y) = self._compute_input_transform(plane.shape[:2])
        matrix = np.array([[x_step, 0, x], [0, y_step, y]])
        warped = cv2.warpAffine(plane, matrix, frame_size[::-1], borderMode=cv2.BORDER_REPLICATE)
        region = np.s_[
            max(self.top, 0) : max(self.top + self.height, 0),
            max(self.left, 0) : max(self.left + self.width, 0),
        ]
        output = np.full(frame_size, fill_value, plane.dtype)
        output[region] = warped[region]
        return output

    def to_input(self, points: np.ndarray, size: Size) -> np.ndarray:
        """Convert `points` `[..., 2]` from frame pixels to the pixels of an input of `size`."""
        scale, origin = self._compute_input_transform(size)
        return (points - origin) / scale

    def to_frame(self, points: np.ndarray, size: Size) -> np.ndarray:
        """Convert `points` `[..., 2]` from the pixels of an input of `size` to frame pixels."""
        scale, origin = self._compute_input_transform(size)
        return points * scale + origin

    def _compute_input_transform(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """Return the step between input pixels and the position of pixel 0, in frame pixels."""
        scale = np.array([self.width / size[1], self.height / size[0]])
        scale *= np.where(self.orientation, -1, 1)
        return scale, self.centre - scale * (np.array(size[::-1]) - 1) / 2


def check_roi(roi: tuple[int, ...] | None) -> None:
    if roi and (len(roi) != 4 or min(roi[2:]) < 2 or max(map(abs, roi)) > MAX_FRAME_SIZE):
        raise InputError(
            f"`roi` must be left, top, width and height, in pixels up to {MAX_FRAME_SIZE} and "
            f"with a width and height of at least 2, not {roi}"
        )


def resize_antialiased(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize by repeated bilinear halving, which is several times faster than `INTER_AREA`."""
    height, width = size
    factor = 2
    while image.shape[0] > 2 * factor * height or image.shape[1] > 2 * factor * width:
        factor *= 2
    if image.shape[:2] == (2 * factor * height, 2 * factor * width):
        factor *= 2
    elif image.shape[:2] != (factor * height, factor * width):
        # Equivalent to `cv2.resize`, which takes twice as long for any ratio other than 1/2.
        x_step, y_step = image.shape[1] / (factor * width), image.shape[0] / (factor * height)
        image = cv2.warpAffine(
            image,
            np.array([[x_step, 0, (x_step - 1) / 2], [0, y_step, (y_step - 1) / 2]]),
            (factor * width, factor * height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
    while factor := factor // 2:
        image = cv2.resize(image, (factor * width, factor * height))
    return image
