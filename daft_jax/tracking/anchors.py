"""Self-distillation examples, which keep uncorrected landmarks in place during fine-tuning.

A few corrected frames show few tongue shapes, so a model that trains only on them changes its
output for all other shapes. An anchor is another frame of the same recordings, labelled by the
starting model. The corrected landmarks, and the mask around them, have no target in it.
"""

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from daft_jax.inference.leakage import compute_input_fingerprint
from daft_jax.models.trained_model import Model
from daft_jax.tracking.contours import Contours
from daft_jax.tracking.decoding import TOLERANCE_FRACTION
from daft_jax.tracking.tracker import Tracker
from input_pipeline.annotations.corrected_frames import CorrectedFrame
from input_pipeline.annotations.corrections import points_to_array
from input_pipeline.datasets.examples import Sample
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import LANDMARKS, SURFACE
from input_pipeline.geometry.view import View
from input_pipeline.utils.fingerprints import compute_short_hash

logger = logging.getLogger(__name__)

ANCHOR_COUNT = 256  # over all recordings
MIN_ANCHORS_PER_RECORDING = 4
MAX_STRAY_FRACTION = 0.1  # a landmark that moved in no more of the edited frames is not corrected


@dataclass(frozen=True)
class Anchors:
    """The anchors for fine-tuning `model` on `corrected_frames`."""

    model: Model
    corrected_frames: Sequence[CorrectedFrame]

    @property
    def recording_paths(self) -> list[Path]:
        paths = [frame.source for frame in self.corrected_frames]
        return list(dict.fromkeys([*paths, *self.corrected_frames[0].other_recordings]))

    def compute_cache_key(self) -> str:
        """Return a hash of what the anchors depend on, other than the corrected landmarks."""
        key = [
            self.model.digest,
            self.model.calibration,
            [compute_input_fingerprint(path) for path in self.recording_paths],
            [frame.annotation for frame in self.corrected_frames],
        ]
        return compute_short_hash(repr(key).encode())

    def mix_samples(self, samples: Iterable[Sample], sample_count: int) -> Iterator[Sample]:
        """Yield the anchors, and `samples` repeated to make up at least half of the total."""
        tracker = Tracker(self.model)
        traces = dict(self._iter_traces(tracker))
        is_corrected, anchor_count = find_corrected_landmarks(self.corrected_frames, traces), 0
        logger.info(
            "corrected landmarks: %s", ", ".join(np.array(LANDMARKS)[is_corrected]) or "none"
        )
        for path, contours in traces.items() if not is_corrected.all() else ():
            labelled = [
                frame.frame_index for frame in self.corrected_frames if frame.source == path
            ]
            is_anchor = contours.landmark_seen[:, SURFACE].any(axis=1)
            anchors = contours[is_anchor & ~np.isin(contours.frame, labelled)]
            anchor_count += len(anchors)
            yield from iter_anchor_samples(tracker, path, anchors, is_corrected)
        for sample in samples:
            yield from [sample] * max(math.ceil(anchor_count / sample_count), 1)

    def _iter_traces(self, tracker: Tracker) -> Iterator[tuple[Path, Contours]]:
        """Trace each recording's corrected frames, and evenly spaced others."""
        paths = self.recording_paths
        anchor_count = max(ANCHOR_COUNT // len(paths), MIN_ANCHORS_PER_RECORDING)
        for path in paths:
            with contextlib.suppress(InputError):  # such as a screen with two tongues
                recording = tracker.open_recording(path)
                frame_count = recording.frame_count or len(recording.read_times())
                indices = set(np.linspace(0, frame_count - 1, anchor_count).astype(int).tolist())
                indices |= {
                    frame.frame_index for frame in self.corrected_frames if frame.source == path
                }
                yield path, Contours.concatenate(tracker.stream(recording, indices.__contains__))


def find_corrected_landmarks(
    corrected_frames: Sequence[CorrectedFrame], traces: dict[Path, Contours]
) -> np.ndarray:
    """Return a mask `[14]` of the landmarks that the raters moved, or that `traces` get wrong."""
    is_moved = np.zeros((len(corrected_frames), len(LANDMARKS)), bool)
    for flags, frame in zip(is_moved, corrected_frames, strict=True):
        labels = points_to_array(frame.annotation.landmarks)
        contours = traces.get(frame.source, Contours.create_blank(0))
        flags[:] = True
        for row in np.flatnonzero(contours.frame == frame.frame_index):
            distances = np.linalg.norm(contours.landmarks[row] - labels, axis=-1)
            flags[:] = ~(distances <= TOLERANCE_FRACTION * contours.view[row, 3])
        if (is_edited := frame.annotation.find_moved_landmarks()) is not None:
            flags |= is_edited
        flags &= ~np.isnan(labels[:, 0])
    return is_moved.sum(axis=0) > MAX_STRAY_FRACTION * is_moved.any(axis=1).sum()


def iter_anchor_samples(
    tracker: Tracker, path: Path, contours: Contours, is_corrected: np.ndarray
) -> Iterator[Sample]:
    """Yield the frames of `contours` from the recording `path`, labelled by `contours`."""
    rows = {frame_index: row for row, frame_index in enumerate(contours.frame.tolist())}
    for frame in tracker.open_recording(path).iter_frames(rows.__contains__) if rows else ():
        row = rows[frame.frame_index]
        view = replace(
            View(*contours.view[row].tolist()),
            mirrored=bool(contours.tip_left[row]),
            upside_down=bool(contours.probe_up[row]),
        )
        yield Sample(
            frame.pixels,
            view,
            contours.landmarks[row],
            training_landmarks=np.where(is_corrected[:, None], np.nan, contours.landmarks[row]),
            is_mask_unknown=(is_corrected | ~contours.landmark_seen[row])[SURFACE],
        )
