"""Synthetic results with analytically known contours, built without a tracker."""

import dataclasses

import numpy as np

from daft_jax.results.publishing import publish_results, reserve_tables
from daft_jax.results.record import Record, RecordingResult
from daft_jax.results.rows import write_rows
from daft_jax.results.store import Results
from daft_jax.results.voice_activity import CACHE_FILENAME
from daft_jax.tracking.contours import Contours
from daft_jax.tracking.settings import TraceSettings
from daft_jax.utils.files import write_json
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.recordings.recording import Scale

ORIGIN, MM_PER_PX = (160.0, 220.0), 0.5
SCALE = Scale((MM_PER_PX, MM_PER_PX), ORIGIN, origin_is_probe=True)
FRAME_RATE = 100


def make_arc(radius, points=100, degrees=50):
    """Return an arc around the probe from root to tip, as `[..., points, 2]` in millimetres."""
    angles = np.radians(np.linspace(-degrees, degrees, points))
    return np.multiply.outer(radius, np.c_[np.sin(angles), np.cos(angles)])


def to_pixels(points_mm, tip_left=False):
    return np.asarray(points_mm) / MM_PER_PX * (-1 if tip_left else 1, -1) + ORIGIN


def make_recording(
    name, radii, intervals=(), *, transform=lambda points_mm: points_mm, tip_left=False, **columns
):
    """Return a result and its contours, with one arc for each of `radii`, at `FRAME_RATE`."""
    radii, frame_count = np.asarray(radii, float), len(radii)
    jaw_landmarks = np.broadcast_to([[-25, 15], [25, 10], [22, 18]], (frame_count, 3, 2))
    contours = dataclasses.replace(
        Contours.create_blank(frame_count),
        time_s=np.arange(frame_count) / FRAME_RATE,
        points=to_pixels(transform(make_arc(radii)), tip_left),
        landmarks=to_pixels(transform(np.hstack([make_arc(radii, 11), jaw_landmarks])), tip_left),
    )
    contours.confidence[:], contours.landmark_confidence[:] = 0.9, 0.9
    contours.seen[:] = contours.landmark_seen[:] = contours.found[:, None]
    contours.tip_left[:], contours.view[:] = tip_left, (40, 20, 240, 240)
    result = RecordingResult(
        source=f"{name}.avi",
        path=f"/nowhere/{name}.avi",
        file_stem=f"{name}-{'0' * 16}",
        frame_count=frame_count,
        total_frame_count=frame_count,
        frame_step_s=1 / FRAME_RATE,
        scale=SCALE,
        fingerprints=[name],
        columns=columns,
        tiers={"phones": [Interval(*interval) for interval in intervals]} if intervals else {},
    )
    return result, contours


def make_results(directory, *recordings):
    """Write `t.csv` in `directory` from outputs of `make_recording`, and return its results."""
    record = Record(daft_jax="0", model="known", model_digest="", settings=TraceSettings())
    results = Results(directory / "t.csv", record)
    for result, contours in recordings:
        write_rows([contours], results.get_rows_path(result))
        record.recordings.append(result)
    # Cache "no speech" for every recording, because none has audio to read.
    speech_intervals = {
        f"{fingerprint} ": None
        for result in record.recordings
        for fingerprint in result.fingerprints
    }
    write_json(results.directory / CACHE_FILENAME, speech_intervals)
    publish_results(results, reserve_tables(results.table, "trace"))
    return results
