"""Exports that normally have the image's axes, in the study's coordinates instead."""

import dataclasses
from collections.abc import Iterator
from copy import replace

import numpy as np
import polars as pl

from daft_jax.analysis.coordinates import Study
from daft_jax.results.calibration_record import Calibration
from daft_jax.results.record import RecordingResult
from daft_jax.results.tables import TableLayout, build_chunk_table
from daft_jax.tracking.contours import Contours
from daft_jax.utils.streams import iter_with_progress
from input_pipeline.errors import InputError
from input_pipeline.recordings.recording import Scale

UNIT_SCALE = Scale((1.0, 1.0), (0.0, 0.0), origin_is_probe=True)
FLIP_Y = np.array([1, -1], np.float32)
ALL_POINT_TABLES = ("contours", "landmarks")  # these also have the points that were not seen


def is_alignment_requested(study: Study) -> bool:
    return study.normalise or study.requested_align not in (None, "none")


def align_recording(
    study: Study, result: RecordingResult, table_type: str
) -> tuple[RecordingResult, Iterator[Contours]]:
    """Return a result and contours for which the usual conversion gives study coordinates.

    They describe a virtual image with the probe at (0, 0), whose pixel is one of the study's unit.

    Raises:
        InputError: If `table_type` is in millimetres from the probe, and `result` has none.
    """
    if table_type in ("polar", "aaa") and (study.unit != "mm" or not study.has_unit(result)):
        raise InputError(
            f"{result.source}: the format {table_type} needs a scale and the probe's origin; "
            "give `mm_per_px` or `origin` to mark"
        )

    def flip_chunk(chunk: Contours) -> Contours:
        flags = np.zeros(len(chunk), bool)
        if study.inferred and table_type == "aaa":
            chunk = dataclasses.replace(chunk, seen=np.ones_like(chunk.seen))
        return dataclasses.replace(
            chunk,
            points=chunk.points * FLIP_Y,
            landmarks=chunk.landmarks * FLIP_Y,
            tip_left=flags,
            probe_up=flags,
            scale=UNIT_SCALE,
        )

    calibration = Calibration(origin_px=(0.0, 0.0))
    chunks = study.iter_chunks(result, keep_unseen=table_type in ALL_POINT_TABLES)
    virtual_result = replace(result, scale=UNIT_SCALE, pixel_aspect=1.0, calibration=calibration)
    return virtual_result, map(flip_chunk, chunks)


def iter_aligned_tables(study: Study, table_type: str, *, for_csv: bool) -> Iterator[pl.DataFrame]:
    """Yield chunks of a table whose x and y are in the study's coordinates and unit only."""
    layout = TableLayout.from_results(study.results)._replace(has_scale=True)
    axes = ["highest_x", "highest_y"] if table_type == "measures" else ["x", "y"]
    for result in iter_with_progress(study.recordings):
        virtual_result, chunks = align_recording(study, result, table_type)
        for chunk in chunks:
            table = build_chunk_table(layout, virtual_result, chunk, table_type, for_csv)
            if table_type != "polar":
                table = table.drop(f"{axis}_px" for axis in axes)
                table = table.rename({f"{axis}_mm": f"{axis}_{study.unit}" for axis in axes})
            yield table
