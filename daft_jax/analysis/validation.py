"""Checks that a study's recordings share a coordinate system and can be compared."""

import collections
import itertools
from collections.abc import Iterable

from daft_jax.analysis.coordinates import Study
from daft_jax.results.calibration import get_calibration
from daft_jax.results.calibration_text import describe_origin
from daft_jax.results.layout_index import is_same_size
from daft_jax.results.record import RecordingResult
from input_pipeline.errors import InputError
from input_pipeline.geometry.view import View

MIN_VIEW_OVERLAP = 0.3  # the IoU of two views in which the tongue covers about the same pixels


def check_comparable(study: Study, recordings: Iterable[RecordingResult]) -> None:
    """Raise `InputError` if any speaker's recordings are not in one coordinate system."""
    recordings_by_speaker = collections.defaultdict(list)
    # A recording without the study's unit is reported as lost, and is never compared.
    for result in filter(study.get_screen_geometry, filter(study.has_unit, recordings)):
        recordings_by_speaker[result.speaker].append(result)
    for speaker, speaker_recordings in recordings_by_speaker.items():
        if incompatibility := find_incompatibility(study, speaker_recordings):
            description = f"the recordings of {speaker}" if speaker else "these recordings"
            raise InputError(
                f"{description} {incompatibility}, so comparing them would mislead; give each one "
                "a speaker, scale and origin in a `manifest`, or select one with `recording`"
            )


def find_incompatibility(study: Study, recordings: list[RecordingResult]) -> str | None:
    """Return how one speaker's recordings differ, as a verb phrase, or None if they do not."""
    tips_by_block, views = collections.defaultdict[str, set[bool]](set), set[View]()
    for result in recordings:
        if screen := study.get_screen_geometry(result):
            tips_by_block[result.block] |= screen.tip_left_values
            views |= screen.views
    origins = [study.get_origin(result) for result in recordings]
    is_calibrated = study.unit == "mm" and all(origin is not None for origin in origins)
    # Calibrated blocks may mirror each other. Without calibration, all recordings must agree.
    tip_groups = tips_by_block.values() if is_calibrated else [set().union(*tips_by_block.values())]
    if any(len(tips) > 1 for tips in tip_groups):
        return "have the tongue tip on different sides"
    if is_calibrated:
        return None
    calibrations = {
        (result.scale, origin is None) for result, origin in zip(recordings, origins, strict=True)
    }
    if len(calibrations) > 1:
        return "differ in scale or origin"
    sectors = {get_calibration(result).layout.sector for result in recordings}
    if not all(itertools.starmap(is_same_size, itertools.combinations(filter(None, sectors), 2))):
        return "have fans of different sizes"
    narrowest_view = min(views, key=lambda view: (view.width, view.left, view.top))
    views_overlap = all(view.compute_iou(narrowest_view) > MIN_VIEW_OVERLAP for view in views)
    return None if views_overlap else "differ in framing"


def check_origins(study: Study, recordings: Iterable[RecordingResult]) -> None:
    """Raise `InputError` if the probe's origin is unknown in a recording that has a tongue."""
    for result in filter(study.get_screen_geometry, filter(study.has_unit, recordings)):
        if study.get_origin(result) is None:
            raise InputError(
                f"{result.source}: angles need the probe's origin, but it has "
                f"{describe_origin(result)}"
            )
