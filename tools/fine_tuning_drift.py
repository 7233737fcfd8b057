"""Measure how far fine-tuning moves each landmark, when only three of them are corrected.

python tools/fine_tuning_drift.py VIDEO --mm-per-px 0.52 --frames 20:40
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from daft_jax.config import load_config
from daft_jax.tracking.contours import Contours
from daft_jax.tracking.tracker import Tracker
from daft_jax.training.run import train
from daft_jax.utils.files import write_json
from input_pipeline.annotations.corrections import (
    FORMAT_VERSION,
    CorrectionDetails,
    CorrectionsDocument,
    array_to_points,
)
from input_pipeline.geometry.curves import LANDMARKS
from input_pipeline.utils.fingerprints import get_file_fingerprint

MOVED_LANDMARKS = slice(3, 6)
SHIFT_MM = 3


def build_corrections(video: Path, contours: Contours, shift_px: float) -> CorrectionsDocument:
    """Return corrections that raise `MOVED_LANDMARKS` by `shift_px` in each of `contours`."""
    landmarks = contours.landmarks.copy()
    landmarks[:, MOVED_LANDMARKS, 1] -= shift_px
    frame_indices = contours.frame.tolist()
    return CorrectionsDocument(
        format_version=FORMAT_VERSION,
        recording=str(video.resolve()),
        fingerprint=get_file_fingerprint(video),
        frames=dict(zip(frame_indices, map(array_to_points, landmarks), strict=True)),
        details={
            frame_index: CorrectionDetails(unseen=np.flatnonzero(~is_seen).tolist())
            for frame_index, is_seen in zip(frame_indices, contours.landmark_seen, strict=True)
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("video", type=Path)
    parser.add_argument("--mm-per-px", type=float, required=True)
    parser.add_argument("--frames", required=True, help="the frames to correct, START:STOP[:STEP]")
    options = parser.parse_args()
    before = Tracker().trace(options.video)
    is_corrected = np.isin(before.frame, range(*map(int, options.frames.split(":"))))
    corrections = build_corrections(
        options.video, before[is_corrected & before.found], SHIFT_MM / options.mm_per_px
    )
    with tempfile.TemporaryDirectory() as directory:
        write_json(path := Path(directory, "drift.corrections.json"), corrections)
        model = train(load_config("fine-tune"), path, Path(directory, "run"))
        after = Tracker(model).trace(options.video)
    offsets_mm = (after.landmarks - before.landmarks)[~is_corrected] * options.mm_per_px
    distances_mm = np.nanmean(np.linalg.norm(offsets_mm, axis=-1), axis=0)
    rises_mm = -np.nanmean(offsets_mm[..., 1], axis=0)
    for name, distance_mm, rise_mm in zip(LANDMARKS, distances_mm, rises_mm, strict=True):
        print(f"| {name} | moved {distance_mm:.1f} mm | rose {rise_mm:.1f} mm |")


if __name__ == "__main__":
    main()
