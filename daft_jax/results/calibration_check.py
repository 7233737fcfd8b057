"""The plausibility check of a scale and origin against the contours."""

import numpy as np

from daft_jax.results.calibration import MarkingIndex, calibrate_recordings, get_calibration
from daft_jax.results.calibration_text import describe_scale
from daft_jax.results.markings_file import Marking
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import compute_arc_length
from input_pipeline.recordings.recording import Scale

CONTOUR_LENGTH_RANGE_MM = (30, 180)  # from an infant's tongue to the longest adult's
PROBE_DISTANCE_RANGE_MM = (15, 160)  # from the probe's origin to a contour


def check_calibration(results: Results, result: RecordingResult, scale: Scale | None) -> None:
    """Raise `InputError` if `scale` gives the contours an implausible length or position."""
    is_uncalibrated = get_calibration(result).is_uncalibrated
    chunks = (
        chunk[chunk.found & ~is_uncalibrated(chunk.frame)] for chunk in results.iter_chunks(result)
    )
    if scale is None or (contours := next(filter(len, chunks), None)) is None:
        return
    sample_px = contours.points[:: len(contours) // 32 + 1]
    sample_mm = scale.to_mm(sample_px) * (1, -1 if contours.probe_up[0] else 1)
    length_mm = np.median(compute_arc_length(sample_mm)[:, -1])
    if not CONTOUR_LENGTH_RANGE_MM[0] <= length_mm <= CONTOUR_LENGTH_RANGE_MM[1]:
        raise InputError(
            f"{result.source}: at {scale.mm_per_px[1]:.4g} mm per pixel the tongue would be "
            f"{length_mm:.0f} mm long, but about 100 mm is expected; check the scale"
        )
    x, y = np.median(sample_mm.mean(axis=1), axis=0)
    min_distance_mm, max_distance_mm = PROBE_DISTANCE_RANGE_MM
    if scale.origin_is_probe and not (
        min_distance_mm <= y <= max_distance_mm and abs(x) <= y * 1.5
    ):
        raise InputError(
            f"{result.source}: the tongue would lie {y:.0f} mm above the probe's origin and "
            f"{abs(x):.0f} mm to one side; the origin is the fan's apex, below the tongue"
        )


def check_marked_calibration(markings: MarkingIndex, marking: Marking) -> None:
    """Raise `InputError` if a stored scale or origin is implausible, or its depth is unusable."""
    marked_results = [
        result
        for result in calibrate_recordings(markings)
        if markings.find_marking(result, marking.marking_type) is marking
    ]
    if marking.depth_mm and not any(result.scale for result in marked_results):
        result = marked_results[0]
        raise InputError(f"{result.source}: `depth_mm` gives {describe_scale(result)}")
    for result in marked_results:
        check_calibration(markings.results, result, result.scale)
