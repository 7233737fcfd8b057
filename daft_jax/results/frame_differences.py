"""Differences between consecutive frames, for detecting repeats and measuring pixel difference."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daft_jax.results.journal import Correction, FrameCorrections
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.utils.files import write_atomically
from input_pipeline.errors import InputError
from input_pipeline.recordings.recording import (
    Frame,
    FrameFilter,
    Recording,
    accept_all_frames,
)
from input_pipeline.recordings.ult import RawUltrasoundRecording

ROW_STEP = 8  # a subset of rows detects repeats as well as all rows, at negligible cost
NEIGHBOUR_FRAME_COUNT = 6
# After lossy compression, a repeat's difference is about 0.1 of its neighbours'.
NEIGHBOUR_THRESHOLD_RATIO = 0.33
GLOBAL_THRESHOLD_RATIO = 0.1  # for freezes that are longer than the neighbourhood
DELEGATED_ATTRIBUTES = (
    "source",
    "frame_count",
    "pixel_aspect",
    "scale",
    "has_still_images",
    "metadata",
)


class DifferenceAccumulator:
    """Collects the Euclidean norm of each frame's difference from the previous frame."""

    def __init__(self) -> None:
        self._norms: dict[int, float] = {}
        self._previous: tuple[int, Any] = -2, None

    def add_frame(self, frame_index: int, image: np.ndarray) -> None:
        (previous_index, previous_image), self._previous = self._previous, (frame_index, image)
        is_comparable = frame_index == previous_index + 1 and image.shape == previous_image.shape
        self._norms[frame_index] = cv2.norm(image, previous_image) if is_comparable else np.nan

    def to_array(self) -> np.ndarray:
        """Return the norms by frame index, up to the last frame added. Unknown norms are NaN."""
        norms = np.full(max(self._norms, default=-1) + 1, np.nan)
        norms[list(self._norms)] = list(self._norms.values())
        return norms


class MonitoredRecording(Recording):
    """Wraps a recording to compute frame differences while it is read, avoiding a second pass.

    Args:
        recording: The recording to wrap.
        keep_differences: Also compute the differences of whole frames, which is slower.
    """

    def __init__(self, recording: Recording, *, keep_differences: bool = False) -> None:
        self._inner = recording
        for name in DELEGATED_ATTRIBUTES:
            setattr(self, name, getattr(recording, name))
        self.warnings = recording.warnings
        self.frame_size: tuple[int, int] | None = None
        self._keep_differences = keep_differences
        self._row_differences = DifferenceAccumulator()
        self._pixel_differences = np.zeros(0)  # set only after a pass over all frames

    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        differences = DifferenceAccumulator()
        for frame in self._inner.iter_frames(frame_filter):
            raw_pixels = frame.raw_pixels
            self.frame_size = self.frame_size or (raw_pixels.shape[0], raw_pixels.shape[1])
            self._row_differences.add_frame(frame.frame_index, raw_pixels[::ROW_STEP].copy())
            if self._keep_differences:
                differences.add_frame(frame.frame_index, frame.pixels)
            yield frame
        if frame_filter is accept_all_frames:
            self._pixel_differences = differences.to_array()

    def read_times(self) -> np.ndarray:
        return self._inner.read_times()

    def sample_frames(self, min_count: int) -> list[np.ndarray]:
        return self._inner.sample_frames(min_count)

    def read_preview_frames(self, max_count: int) -> list[np.ndarray]:
        return self._inner.read_preview_frames(max_count)

    def save_differences(self, path: Path) -> None:
        repeat_indices = np.flatnonzero(find_repeats(self._row_differences.to_array()))
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, repeats=repeat_indices, differences=self._pixel_differences)


def find_repeats(differences: np.ndarray) -> np.ndarray:
    """Return a mask of the frames that repeat the previous image. `differences` may hold NaN.

    Speckle changes in every frame, so only a repeat has a much smaller difference than the frames
    on both sides of it.
    """
    if np.isnan(differences).all():
        return np.zeros(len(differences), bool)
    padded_differences = np.pad(differences, NEIGHBOUR_FRAME_COUNT, constant_values=np.nan)
    maxima = np.fmax.reduce(sliding_window_view(padded_differences, NEIGHBOUR_FRAME_COUNT), axis=1)
    local_level = np.fmin(maxima[: len(differences)], maxima[-len(differences) :])
    global_level = np.nanpercentile(differences, 90, method="lower")
    return differences <= np.fmax(
        NEIGHBOUR_THRESHOLD_RATIO * local_level, GLOBAL_THRESHOLD_RATIO * global_level
    )


def get_differences_path(results: Results, result: RecordingResult) -> Path:
    return results.get_rows_path(result).with_suffix(".npz")


def load_repeated_frames(results: Results, result: RecordingResult) -> np.ndarray:
    """Return the indices of repeated frames, computing and storing them if they are missing."""
    path = get_differences_path(results, result)
    if not path.exists():
        with contextlib.suppress(InputError, OSError):  # the recording is unavailable
            recording = MonitoredRecording(results.open_recording(result))
            for _ in recording.iter_frames():
                pass
            recording.save_differences(path)
    if not path.exists():
        return np.arange(0)
    with np.load(path) as archive:
        return archive["repeats"]


def propagate_to_repeats(
    corrections: FrameCorrections, repeat_indices: np.ndarray
) -> dict[int, Correction]:
    """Extend each corrected frame's correction to the uncorrected frames with the same image."""
    propagated, is_repeat = dict(corrections), set(repeat_indices.tolist()).__contains__
    corrected_frames = {
        frame_index: correction
        for frame_index, correction in corrections.items()
        if correction.status == "corrected"
    }
    for frame_index, correction in sorted(
        corrected_frames.items(), key=lambda entry: entry[1].saved_ms
    ):
        start = next(itertools.filterfalse(is_repeat, itertools.count(frame_index, -1)))
        stop = next(itertools.filterfalse(is_repeat, itertools.count(frame_index + 1)))
        propagated |= dict.fromkeys(range(start, stop), correction)
    return propagated | corrected_frames


def load_pixel_differences(results: Results, result: RecordingResult) -> np.ndarray:
    """Return the norm of each frame's difference, computed on the scanlines of a `.ult` file."""
    is_ult = result.path.lower().endswith(".ult")
    if not is_ult and (path := get_differences_path(results, result)).exists():
        with np.load(path) as archive:
            if len(archive.get("differences", ())):
                return archive["differences"]
    recording, differences = results.open_recording(result), DifferenceAccumulator()
    images: Iterable[np.ndarray]
    if is_ult:
        # The frame layout does not depend on `depth_mm`.
        scan = RawUltrasoundRecording(Path(result.path), depth_mm=1).parameters
        images = np.memmap(result.path, np.uint8, "r").reshape(-1, scan.lines, scan.samples)
    else:
        images = (frame.pixels for frame in recording.iter_frames())
    for frame_index, image in enumerate(images):
        differences.add_frame(frame_index, image)
    return differences.to_array()
