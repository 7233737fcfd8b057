"""The transforms that a player applies to a decoded frame: orient, letterbox and deinterlace."""

import collections
from fractions import Fraction
from typing import NamedTuple, Self

import av
import cv2
import numpy as np
from av.filter import Graph


class DisplayOrientation(NamedTuple):
    """A frame's display matrix, as an optional transposition followed by flips."""

    is_transposed: bool = False
    flipped_axes: tuple[int, ...] = ()

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # The matrix maps (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        is_transposed = abs(b) > abs(a)
        signs = (b, c) if is_transposed else (d, a)
        return cls(is_transposed, tuple(axis for axis, sign in enumerate(signs) if sign < 0))

    def orient_pixels(self, pixels: np.ndarray) -> np.ndarray:
        if not self.is_transposed and not self.flipped_axes:
            return pixels
        pixels = pixels.swapaxes(0, 1) if self.is_transposed else pixels
        return np.ascontiguousarray(np.flip(pixels, self.flipped_axes))


class FieldOrderDetector:
    """Reads the field order from each frame's flag, as containers often declare it wrongly.

    PyAV exposes that flag only to a filter graph.
    """

    def __init__(self) -> None:
        self._graphs: dict[tuple[int, int], Graph] = collections.defaultdict(Graph)

    def detect_first_row(self, frame: av.VideoFrame) -> int:
        """Return 0 if the top field is first, or 1 if the bottom field is."""
        graph = self._graphs[frame.width, frame.height]
        if not graph.configured:
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            select_filter = graph.add("select", "eq(interlace_type,TOPFIRST)")
            graph.link_nodes(source, select_filter, graph.add("buffersink")).configure()
        graph.push(frame)
        try:
            graph.pull()
        except BlockingIOError:
            return 1
        return 0


def letterbox_image(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scale `pixels` to fit `size` (width, height) at the same aspect ratio, padded with black."""
    scale = min(np.divide(size, pixels.shape[1::-1]))
    width, height = (max(round(scale * length), 1) for length in pixels.shape[1::-1])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    canvas = np.zeros((*size[::-1], *pixels.shape[2:]), pixels.dtype)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    canvas[top : top + height, left : left + width] = cv2.resize(
        pixels, (width, height), interpolation=interpolation
    )
    return canvas


def deinterlace_frame(pixels: np.ndarray, first_row: int) -> np.ndarray:
    """Keep the first field, which the frame's time refers to, and interpolate the other rows."""
    field, missing_rows = pixels[first_row::2], np.arange(1 - first_row, len(pixels), 2)
    rows_above, rows_below = (
        field.take((missing_rows + offset - first_row) // 2, 0, mode="clip") for offset in (-1, 1)
    )
    output = pixels.copy()
    output[missing_rows] = cv2.addWeighted(rows_above, 0.5, rows_below, 0.5, 0)
    return output
