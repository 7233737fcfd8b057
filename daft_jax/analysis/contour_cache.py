"""A bounded cache of corrected contours, in pixels, for analyses that make several passes."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from daft_jax.results.frame_differences import load_repeated_frames, propagate_to_repeats
from daft_jax.results.journal import overlay_corrections
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import CHUNK_FRAMES, Results
from daft_jax.tracking.contours import Contours
from input_pipeline.geometry.curves import CONTOUR_POINTS, SURFACE, TONGUE_LANDMARKS

MAX_CACHED_FRAMES = 30_000  # about 50 MB
EVEN_KNOT_INDICES = np.linspace(0, CONTOUR_POINTS - 1, len(TONGUE_LANDMARKS)).round().astype(int)


class ContourCache:
    """Reads contours with each correction also applied to the repeats of its frame.

    Recordings that fit in one chunk are cached, and evicted in first-in, first-out order.
    """

    def __init__(self, results: Results) -> None:
        self._results = results
        self._chunks: dict[str, list[Contours]] = {}
        self._cached_frame_count = 0
        self._repeated_frames: dict[str, np.ndarray] = {}

    def get_chunks(self, result: RecordingResult) -> Iterable[Contours]:
        """Return a recording's corrected contours, in pixels."""
        if result.frame_count > CHUNK_FRAMES:
            return self._read_chunks(result)
        if result.file_stem not in self._chunks:
            self._chunks[result.file_stem] = list(self._read_chunks(result))
            self._cached_frame_count += result.frame_count
            while self._cached_frame_count > MAX_CACHED_FRAMES:
                evicted_chunks = self._chunks.pop(next(iter(self._chunks)))
                self._cached_frame_count -= sum(map(len, evicted_chunks))
        return self._chunks[result.file_stem]

    def get_repeated_frames(self, result: RecordingResult) -> np.ndarray:
        """Return the indices of the frames that repeat the previous frame's image."""
        if result.file_stem not in self._repeated_frames:
            self._repeated_frames[result.file_stem] = load_repeated_frames(self._results, result)
        return self._repeated_frames[result.file_stem]

    def _read_chunks(self, result: RecordingResult) -> Iterator[Contours]:
        if corrections := self._results.read_corrections(result):
            corrections = propagate_to_repeats(corrections, self.get_repeated_frames(result))
        chunks = self._results.uncorrected_chunks(result)
        return (fill_missing_knots(overlay_corrections(chunk, corrections)) for chunk in chunks)


def fill_missing_knots(chunk: Contours) -> Contours:
    """Use evenly spaced points as the landmarks of contours that have none (AAA's fan splines)."""
    if not len(rows := np.flatnonzero(np.isnan(chunk.landmarks[:, SURFACE, 0]).all(axis=1))):
        return chunk
    landmarks, landmark_seen = chunk.landmarks.copy(), chunk.landmark_seen.copy()
    landmarks[rows, SURFACE] = chunk.points[rows[:, None], EVEN_KNOT_INDICES]
    landmark_seen[rows, SURFACE] = chunk.seen[rows[:, None], EVEN_KNOT_INDICES]
    return dataclasses.replace(chunk, landmarks=landmarks, landmark_seen=landmark_seen)
