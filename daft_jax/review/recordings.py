"""The data of one traced recording that both the app and the offline page display."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from daft_jax.results.annotations import extract_traced_values
from daft_jax.results.journal import Correction, FrameCorrections, extract_annotation
from daft_jax.results.record import RecordingResult, get_frame_rate
from daft_jax.results.rows import split_row_fields
from daft_jax.results.store import Results
from daft_jax.review.audio import SAMPLE_RATE
from daft_jax.tracking.contours import Contours
from input_pipeline.annotations.textgrid import Tiers, read_tiers
from input_pipeline.errors import InputError
from input_pipeline.recordings.sidecars import find_sidecar

logger = logging.getLogger(__name__)


class Timeline(NamedTuple):
    """Three arrays of shape `[rows]`, with one row per traced frame."""

    frame_indices: np.ndarray
    times: np.ndarray  # in seconds
    confidence: np.ndarray  # the tracker's mean confidence, or -1 where it found no tongue

    def encode(self) -> bytes:
        """Return the arrays concatenated as little-endian float64."""
        return np.array(self, "<f8").tobytes()


@dataclass(frozen=True, eq=False)
class ReviewRecording:
    """One recording's stored result, with the name and the key that the page uses for it.

    `key` is derived from the recording's content, so it is stable across moves and retraces.
    """

    results: Results
    result: RecordingResult
    name: str
    key: str

    def load_rows(self) -> np.ndarray:
        """Memory-map the stored rows. The map is not cached, since it holds a file open."""
        self.results.check_rows(self.result)
        return np.load(self.results.get_rows_path(self.result), mmap_mode="r")

    @functools.cached_property
    def timeline(self) -> Timeline:
        rows = self.load_rows()
        is_blank = np.isnan(rows["points"][:, 0, 0])
        confidence = np.where(is_blank, -1, rows["confidence"].mean(axis=1))
        return Timeline(np.array(rows["frame"]), np.array(rows["time_s"]), confidence)

    @functools.cached_property
    def has_mixed_orientation(self) -> bool:
        """True if `tip_left` or `probe_up` varies among the frames that have a tongue."""
        columns, has_tongue = split_row_fields(self.load_rows()), self.timeline.confidence >= 0
        return any(
            len(np.unique(columns[name][has_tongue])) > 1 for name in ("tip_left", "probe_up")
        )

    def has_frame(self, frame_index: int) -> bool:
        frame_indices = self.timeline.frame_indices
        row_index = np.searchsorted(frame_indices, frame_index)
        return bool(row_index < len(frame_indices) and frame_indices[row_index] == frame_index)

    def get_row_index(self, frame_index: int) -> int:
        if not self.has_frame(frame_index):
            raise InputError(f"frame {frame_index} of {self.name} was not traced")
        return int(np.searchsorted(self.timeline.frame_indices, frame_index))

    def fit_corrections(self, corrections: FrameCorrections) -> dict[int, Correction]:
        """Return the corrections of traced frames, realigned to this result's fan and tip side."""
        if self.result.frame_count < self.result.total_frame_count:
            corrections = {
                frame_index: correction
                for frame_index, correction in corrections.items()
                if self.has_frame(frame_index)
            }
        return self.results.realign_corrections(self.result, corrections)

    def read_uncorrected_contours(self, row_indices: list[int]) -> Contours:
        rows = np.array(self.load_rows()[row_indices])
        return Contours(np.full(len(rows), "", object), **split_row_fields(rows), scale=None)

    def load_tiers(self) -> Tiers:
        """Return the tiers stored in the result, and any others in the recording's TextGrid."""
        tiers = dict(self.result.tiers)
        if textgrid_path := find_sidecar(Path(self.result.path), ".TextGrid"):
            stored_names = set(map(str.casefold, tiers))
            try:
                tiers |= {
                    name: intervals
                    for name, intervals in read_tiers(textgrid_path).items()
                    if name.casefold() not in stored_names
                }
            except InputError as error:
                logger.warning("warning: %s", error)
        return tiers

    def build_metadata(self) -> dict[str, object]:
        """Return the `RecordingMetadata` (see page/types.d.ts)."""
        result = self.result
        return {
            "key": self.key,
            "name": self.name,
            "path": result.path,
            "fingerprints": result.fingerprints,
            "images": [result.get_frame_path(index).name for index in range(len(result.images))],
            "scan": result.scan,
            "pixelAspect": result.pixel_aspect,
            "rate": get_frame_rate(result),
            "sampleRate": SAMPLE_RATE,
            "tiers": list(self.load_tiers().items()),
            "label": result.columns.get("label", ""),
            "overwritten": result.overwritten_frames,
        }


def build_tracing_payload(contours: Contours) -> dict[str, object]:
    """Return the first row of `contours` as a `Tracing` (see page/types.d.ts)."""
    if annotation := extract_annotation(contours, 0):
        annotation.traced = extract_traced_values(contours, 0)
    return {
        "shape": annotation,
        "view": contours.view[0].tolist(),
        "tipLeft": bool(contours.tip_left[0]),
        "probeUp": bool(contours.probe_up[0]),
    }
