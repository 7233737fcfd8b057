"""Conversion of pixels of any bit depth and channel count to the networks' uint8 input."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import cv2
import numpy as np

SAMPLE_FRAME_COUNT = 32  # a recording's intensity range is measured on about this many frames
SAMPLE_PIXEL_COUNT = 2**16  # per sampled frame
WHITE_PERCENTILE = 99.9


class IntensityRange(NamedTuple):
    """The values that map to 0 and 255. Few high-bit-depth recordings span their dtype's range."""

    black: float
    white: float

    @classmethod
    def from_images(cls, images: Iterable[np.ndarray]) -> Self:
        """Measure from the minimum to `WHITE_PERCENTILE`, which excludes hot pixels and text."""
        extremes, samples = [], []
        for values in map(to_finite_float32, images):
            extremes += [values.min(), values.max()]
            samples.append(values.ravel()[:: values.size // SAMPLE_PIXEL_COUNT | 1].copy())
        black = min(extremes)
        white = np.percentile(np.concatenate(samples), WHITE_PERCENTILE, method="lower")
        return cls(float(black), float(white if white > black else max(extremes)))

    def to_uint8(self, image: np.ndarray) -> np.ndarray:
        levels = (to_finite_float32(image) - self.black) * (255 / (self.white - self.black or 1))
        return np.rint(levels).clip(0, 255).astype(np.uint8)


def to_finite_float32(image: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `image`, with NaN and infinities replaced by 0."""
    return np.nan_to_num(image.astype(np.float32), copy=False, posinf=0, neginf=0)


def get_sample_frame_indices(frame_count: int) -> range:
    """Return the indices of the frames on which a recording's intensity range is measured."""
    return range(0, frame_count, max(frame_count // SAMPLE_FRAME_COUNT, 1))


def to_uint8(image: np.ndarray, intensity_range: IntensityRange | None = None) -> np.ndarray:
    """Scale an image that is not uint8 by `intensity_range`, or else by the image's range."""
    if image.dtype == np.uint8:
        return image
    return (intensity_range or IntensityRange.from_images([image])).to_uint8(image)


def convert_channels(image: np.ndarray, colour: bool) -> np.ndarray:
    """Drop any alpha, and return `[height, width, 3]` if `colour`, or else `[height, width]`."""
    if image.ndim == 2 or image.shape[2] < 3:
        grey = image if image.ndim == 2 else image[..., 0]
        return np.stack([grey] * 3, axis=-1) if colour else np.ascontiguousarray(grey)
    if colour:
        return np.ascontiguousarray(image[..., :3])
    return cv2.cvtColor(
        image if image.dtype == np.uint8 else to_finite_float32(image), cv2.COLOR_RGB2GRAY
    )
