"""A demo on a synthetic clip, which needs no data."""

from pathlib import Path

import numpy as np

from daft_jax.corpus.tracing import trace
from daft_jax.output.overlay import write_contact_sheet
from daft_jax.results.store import Results
from daft_jax.utils.files import reserve_output
from daft_jax.utils.video_writer import write_video
from input_pipeline.datasets.synthetic import make_synthetic_frame, make_synthetic_landmarks
from input_pipeline.utils.provenance import DEMO_WRITER

FRAME_RATE, DURATION_S = 60, 2
CLIP_FILE, TABLE_FILE, CONTACT_SHEET_FILE = "synthetic.mp4", "synthetic.csv", "synthetic.png"


def write_synthetic_clip(path: Path, frame_count: int = FRAME_RATE * DURATION_S) -> None:
    rng, times_s = np.random.default_rng(0), np.arange(frame_count) / FRAME_RATE
    frames = (
        (time_s, make_synthetic_frame(make_synthetic_landmarks(time_s), rng)) for time_s in times_s
    )
    with (
        reserve_output(path, DEMO_WRITER).write_atomically() as temporary_path,
        temporary_path.open("wb") as file,
    ):
        write_video(file, frames, FRAME_RATE)


def write_demo(output_directory: str | Path) -> Results:
    """Write a synthetic clip, its contour table and a contact sheet to `output_directory`."""
    output_directory = Path(output_directory)
    write_synthetic_clip(output_directory / CLIP_FILE)
    results = trace(output_directory / CLIP_FILE, output_directory / TABLE_FILE)
    write_contact_sheet(results, output_directory / CONTACT_SHEET_FILE)
    return results
