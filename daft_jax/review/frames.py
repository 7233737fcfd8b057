"""Random access to a traced recording's frames, with the same pixels that the tracker read."""

import collections
import threading
from collections.abc import Iterator

import numpy as np

from input_pipeline.errors import InputError
from input_pipeline.recordings.recording import Frame, Recording

MAX_CACHE_BYTES = 96 * 2**20
MAX_FORWARD_DECODE_FRAMES = 24  # up to this distance, decoding forwards is faster than seeking
# A slow seek starts this many frames early, so that subsequent backward steps hit the cache.
PREFETCH_FRAMES_ON_STEP_BACK = 24
PREFETCH_FRAMES_ON_JUMP = 6


class FrameReader:
    """A thread-safe frame reader with an LRU cache.

    Args:
        recording: The open recording.
        frame_indices: The sorted indices of the traced frames, `[rows]`.
        times: The times of those frames in seconds, `[rows]`.
    """

    def __init__(self, recording: Recording, frame_indices: np.ndarray, times: np.ndarray) -> None:
        self.recording, self._frame_indices, self._times = recording, frame_indices, times
        self._lock = threading.Lock()
        self._cache: collections.OrderedDict[int, Frame] = collections.OrderedDict()
        self._cache_bytes = 0
        self._decoder: Iterator[Frame] | None = None
        self._next_index = self._last_requested_index = 0

    def read_pixels(self, row_index: int) -> np.ndarray:
        frame_index = int(self._frame_indices[row_index])
        with self._lock:
            if frame_index not in self._cache:
                self._decode_into_cache(row_index, frame_index)
            self._cache.move_to_end(frame_index)
            self._last_requested_index = frame_index
            return self._cache[frame_index].pixels

    def _decode_into_cache(self, row_index: int, frame_index: int) -> None:
        decoder, self._decoder = self._decoder, None  # restored only if decoding succeeds
        max_distance = MAX_FORWARD_DECODE_FRAMES if self.recording.can_seek else np.inf
        if decoder is None or not 0 <= frame_index - self._next_index <= max_distance:
            decoder = self._seek_to_frame(row_index, frame_index)
        for frame in decoder:
            self._cache_frame(frame)
            if frame.frame_index == frame_index:
                self._decoder, self._next_index = decoder, frame_index + 1
                return
        raise InputError(f"{self.recording.source} has no frame {frame_index}; trace it again")

    def _seek_to_frame(self, row_index: int, frame_index: int) -> Iterator[Frame]:
        """Return an iterator that starts at the frame, or earlier if seeking is slow."""
        if self.recording.is_slow_to_seek:
            backward_distance = self._last_requested_index - frame_index
            is_step_back = 0 < backward_distance <= PREFETCH_FRAMES_ON_STEP_BACK
            margin = PREFETCH_FRAMES_ON_STEP_BACK if is_step_back else PREFETCH_FRAMES_ON_JUMP
            row_index = int(np.searchsorted(self._frame_indices, frame_index - margin))
        start_index = int(self._frame_indices[row_index])
        return self.recording.iter_frames_from(start_index, self._times[row_index])

    def _cache_frame(self, frame: Frame) -> None:
        if frame.frame_index not in self._cache:
            # Copying the pixels releases the decoder's buffer.
            self._cache[frame.frame_index] = frame._replace(raw_pixels=frame.raw_pixels.copy())
            self._cache_bytes += frame.raw_pixels.nbytes
        while self._cache_bytes > MAX_CACHE_BYTES and len(self._cache) > 1:
            self._cache_bytes -= self._cache.popitem(last=False)[1].raw_pixels.nbytes
