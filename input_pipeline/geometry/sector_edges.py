"""Detection of the edge points at which an ultrasound image may meet the screen's background."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

MIN_GRADIENT = 0.35  # grey levels per pixel
STEP_OFFSET = 1.5  # pixels on each side of an edge, between which its contrast is measured
BACKGROUND_OFFSETS = np.arange(2.0, 6.0)  # pixels outside an edge, at which the image must be flat
MAX_BACKGROUND_RANGE = 0.3  # over those offsets, as a fraction of the contrast
RAMP_OFFSET = 7.0  # pixels inside an edge, at which a gradual fade is still rising
MAX_RAMP_RATIO = 2.0  # of the contrast at that offset to the contrast of the edge
MAX_FLICKER = 1.0  # temporal standard deviation of a compressed background, in grey levels
MAX_FLICKER_RATIO = 0.5  # of the temporal standard deviations outside and inside an edge


class FrameStatistics(NamedTuple):
    """The temporal mean and standard deviation of frames that were reduced by `factor`."""

    mean: np.ndarray
    deviation: np.ndarray
    factor: float


class Edges(NamedTuple):
    """Subpixel `points` `[count, 2]`, with the direction and grey level of their background."""

    points: np.ndarray
    normals: np.ndarray
    background_levels: np.ndarray

    def select(self, mask: np.ndarray) -> "Edges":
        (indices,) = np.nonzero(mask)
        return Edges(*(array.take(indices, axis=0) for array in self))


def compute_frame_statistics(
    frames: Sequence[np.ndarray], factor: float, *, flip: bool
) -> FrameStatistics:
    """Return the statistics of uint8 `frames`, reduced by `factor` and upside down if `flip`."""
    (height, width), block_size = frames[0].shape, int(factor)  # an integer reduction is faster
    rows, columns = height // block_size, width // block_size
    first_row = height - rows * block_size if flip else 0
    total, total_squares = np.zeros((2, rows, columns), np.float32)
    for frame in frames:
        cropped = frame[first_row : first_row + rows * block_size, : columns * block_size]
        image = cv2.resize(cropped, (columns, rows), interpolation=cv2.INTER_AREA)
        cv2.accumulate(image, total)
        cv2.accumulateSquare(image, total_squares)
    mean = total / len(frames)
    deviation = np.sqrt(np.maximum(total_squares / len(frames) - mean**2, 0))
    zoom = block_size / factor
    mean, deviation = (
        cv2.resize(image, None, None, zoom, zoom, cv2.INTER_AREA)
        for image in (mean[:: -1 if flip else 1], deviation[:: -1 if flip else 1])
    )
    return FrameStatistics(mean, deviation, factor)


def sample_image(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Interpolate `image` at `points` `[..., 2]`, repeating its border."""
    row_length, count = 1024, points.size // 2  # cv2.remap limits both dimensions of its map
    grid = np.zeros((count // row_length + 1, row_length, 2), np.float32)
    grid.reshape(-1, 2)[:count] = points.reshape(-1, 2)
    values = cv2.remap(
        image, grid[..., 0], grid[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return values.ravel()[:count].reshape(points.shape[:-1])


def find_gradient_maxima(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the subpixel maxima of the gradient, with normals towards the brighter side."""
    smoothed = cv2.GaussianBlur(image, (0, 0), 0.7)
    dx, dy = (cv2.Scharr(smoothed, -1, *order, scale=1 / 32) for order in [(1, 0), (0, 1)])
    magnitude = cv2.magnitude(dx, dy)
    rows, columns = np.nonzero(magnitude > MIN_GRADIENT)
    peak, points = magnitude[rows, columns], np.c_[columns, rows].astype(np.float32)
    normals = np.c_[dx[rows, columns], dy[rows, columns]] / peak[:, None]
    before, after = (sample_image(magnitude, points + sign * normals) for sign in (-1, 1))
    is_maximum = (peak > before) & (peak >= after)
    offsets = (after - before)[is_maximum] / (2 * (2 * peak - before - after)[is_maximum])
    points, normals = points[is_maximum], normals[is_maximum]
    return points + offsets[:, None] * normals, normals


def find_background_edges(statistics: FrameStatistics) -> Edges:
    """Return the sharp edges that have a flat and static background on one side.

    The scanner clips its image at the fan's boundary, so that edge is sharp in the temporal mean.
    The edges of shadows and of moving tissue are blurred. The background may be the brighter side.
    """
    mean, deviation, _ = statistics
    points, normals = find_gradient_maxima(mean)
    points, normals = np.r_[points, points], np.r_[normals, -normals]

    def sample_normals(image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return sample_image(image, points + offsets[:, None, None].astype(np.float32) * normals)

    contrast = np.ptp(sample_normals(mean, np.array([-STEP_OFFSET, STEP_OFFSET])), axis=0)
    background = sample_normals(mean, BACKGROUND_OFFSETS)
    is_flat = np.ptp(background, axis=0) <= MAX_BACKGROUND_RANGE * contrast
    interior = sample_normals(mean, np.array([-RAMP_OFFSET]))[0]
    is_sharp = np.abs(interior - background[-2]) <= MAX_RAMP_RATIO * contrast
    points, normals, levels = Edges(points, normals, background[-2]).select(is_flat & is_sharp)
    outer_deviation, inner_deviation = (
        sample_normals(deviation, sign * BACKGROUND_OFFSETS).mean(axis=0) for sign in (1, -1)
    )
    is_static = outer_deviation <= np.maximum(MAX_FLICKER, MAX_FLICKER_RATIO * inner_deviation)
    return Edges(points.astype(float), normals.astype(float), levels).select(is_static)
