"""Recordings backed by a NumPy array."""

import functools
import math
from collections.abc import Iterator
from typing import override

import numpy as np

from input_pipeline.errors import InputError
from input_pipeline.recordings.bit_depth import (
    IntensityRange,
    convert_channels,
    get_sample_frame_indices,
)
from input_pipeline.recordings.recording import (
    Frame,
    FrameFilter,
    Recording,
    accept_all_frames,
    check_frame_size,
)


class ArrayRecording(Recording):
    """A recording of one image or of a stack of frames, in memory or memory-mapped.

    Args:
        array: An image `[height, width]` or frames `[frames, height, width]`, with an optional
            last axis of 1, 3 or 4 channels.
        times_s: The strictly increasing time of each frame `[frames]`, if known.
        source: The name of the recording in frames and error messages.
        colour: Whether frames are RGB instead of greyscale.
    """

    def __init__(
        self,
        array: np.ndarray,
        times_s: np.ndarray | None = None,
        source: str = "array",
        colour: bool = False,
    ) -> None:
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise InputError(f"{source}: the frames must all have the same size") from error
        has_channels = array.ndim > 2 and array.shape[-1] in (1, 3, 4)
        if (
            array.ndim - has_channels not in (2, 3)
            or array.dtype.kind not in "uif"
            or not array.size
        ):
            raise InputError(
                f"{source}: expected numbers of shape [frames, height, width], optionally with a "
                f"last RGB axis, not {array.dtype} {list(array.shape)}"
            )
        self._array = array if array.ndim - has_channels == 3 else array[None]
        check_frame_size(source, *self._array.shape[1:3])
        self.source, self.frame_count, self._colour = source, len(self._array), colour
        self._times_s = (
            np.full(self.frame_count, math.nan) if times_s is None else np.asarray(times_s)
        )
        if self._times_s.shape != (self.frame_count,) or (np.diff(self._times_s) <= 0).any():
            raise InputError(
                f"{source}: expected {self.frame_count} strictly increasing times, one per frame, "
                f"not {np.array2string(self._times_s, threshold=6)}"
            )

    @functools.cached_property
    def _intensity_range(self) -> IntensityRange:
        samples = (self._array[index] for index in get_sample_frame_indices(len(self._array)))
        return IntensityRange.from_images(
            convert_channels(image, self._colour) for image in samples
        )

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        for frame_index in filter(frame_filter, range(len(self._array))):
            image = convert_channels(self._array[frame_index], self._colour)
            pixels = image if image.dtype == np.uint8 else self._intensity_range.to_uint8(image)
            yield Frame(self.source, frame_index, float(self._times_s[frame_index]), pixels)

    @override
    def read_times(self) -> np.ndarray:
        return self._times_s
