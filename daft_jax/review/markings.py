"""Projects the markings that apply to a recording into its pixel coordinates.

A palate or bite plane can apply to an entire block or speaker. The page shows it where the study's
measures locate it. On a mirrored or shifted image, that differs from the pixels it was drawn on.
"""

import functools
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from msgspec import Struct, field

from daft_jax.analysis.tokens import iter_recording_tokens
from daft_jax.results.exclusions import describe_exclusion
from daft_jax.results.marking_scopes import MARKING_TYPES, get_scope_type
from daft_jax.results.markings import Markings
from daft_jax.results.markings_file import Marking, MarkingLevel, Point
from daft_jax.results.record import RecordingResult
from daft_jax.review.calibration import build_calibration_payload
from daft_jax.review.recordings import ReviewRecording
from daft_jax.review.snapshot import TableSnapshot
from input_pipeline.errors import InputError

if TYPE_CHECKING:
    from daft_jax.analysis.coordinates import Study

MAX_CACHED_RECORDINGS = 16


class ProjectedMarking(Struct):
    level: MarkingLevel
    points: list[Point]
    error_message: str = field(default="", name="problem")  # set if the projection failed


def build_study_payload(recording: ReviewRecording) -> dict[str, object]:
    """Return the recording's `StudyState` (see page/study-types.d.ts)."""
    markings, result = Markings(recording.results), recording.result
    exclusions = markings.locate_exclusions(result)
    return {
        **project_markings(recording, msgspec.json.encode(markings.content.markings)),
        "calibration": build_calibration_payload(markings.get_calibrated_result(result)),
        "hasDirectoryScope": not (result.speaker or result.block),
        "scopeTypes": {
            marking_type: get_scope_type(marking)
            for marking_type in MARKING_TYPES
            if (marking := markings.find_marking(result, marking_type))
        },
        "overrides": list_overrides(markings, result),
        "tokens": [
            {
                "tier": token.tier,
                "interval": token.interval,
                "excluded": exclusions.get_reason(token.tier, token.interval),
            }
            for tier in result.tiers or [""]
            for token in iter_recording_tokens(result, recording.name, tier, None)
        ],
        "unsettled": [
            {
                "description": describe_exclusion(entry.exclusion),
                "reason": entry.exclusion.reason,
                "tier": entry.tier,
                "candidates": entry.intervals,
            }
            for entry in exclusions.unsettled
        ],
    }


def list_overrides(markings: Markings, result: RecordingResult) -> list[dict[str, object]]:
    """Return a `MarkingOverride` for each marking that overrides one which covers `result`."""
    overrides = [
        override
        for override in markings.scopes.list_overrides()
        if override.overridden
        in markings.scopes.iter_applicable(result, override.marking.marking_type)
    ]
    recordings = TableSnapshot(markings.results).recordings if overrides else []
    keys_by_stem = {recording.result.file_stem: recording.key for recording in recordings}
    return [
        {
            "kind": marking.marking_type,
            "level": marking.level,
            "scopeType": get_scope_type(marking),
            "overriddenScopeType": get_scope_type(overridden),
            "recording": keys_by_stem[(result if result in results else results[0]).file_stem],
        }
        for marking, overridden, results in overrides
    ]


@functools.lru_cache(MAX_CACHED_RECORDINGS)
def project_markings(recording: ReviewRecording, _revision: bytes) -> dict[str, object]:
    """Return the `markings` and `sides` fields of the recording's `StudyState`.

    The result is cached because a projection may read the contours of an entire block.
    `_revision` is only a cache key, which must change whenever the markings do.
    """
    markings, result = Markings(recording.results), recording.result

    @functools.cache
    def load_study() -> Study:
        from daft_jax.analysis.coordinates import Study  # Polars is slow to import

        return Study(recording.results)

    def project_marking(marking: Marking) -> ProjectedMarking:
        source = markings.find_reference_result(marking, result)
        if source is result:
            return ProjectedMarking(marking.level, marking.points)
        if marking.is_calibration:  # its points are meaningless on another image
            return ProjectedMarking(marking.level, [])
        return project_curve(load_study(), result, marking)

    orientation = None
    if recording.has_mixed_orientation:
        x_sign, y_sign = load_study().get_axis_signs(result).tolist()
        orientation = {"tipLeft": x_sign < 0, "probeUp": y_sign > 0}
    projections = {
        marking_type: project_marking(marking)
        for marking_type in MARKING_TYPES
        if (marking := markings.find_marking(result, marking_type))
    }
    return {"markings": projections, "sides": orientation}


def project_curve(study: Study, result: RecordingResult, marking: Marking) -> ProjectedMarking:
    """Project a palate or bite plane drawn on another recording into the pixels of `result`.

    Error messages name no recording, because the page may be shared or be in blind mode.
    """
    from daft_jax.analysis.geometry import transform_points

    def build_failure(message: str) -> ProjectedMarking:
        return ProjectedMarking(marking.level, [], message)

    # Unlike `result`, the study's copy of it has the marked scale.
    target = next(copy for copy in study.recordings if copy.file_stem == result.file_stem)
    if (source := study.markings.find_reference_result(marking, target)) is None:
        return build_failure("it is from a block that is no longer in the table, so mark it again")
    try:
        marked_curve = study.find_marked_curve(target, marking.marking_type)
    except InputError:
        return build_failure("this recording is flipped, so give it a block of its own")
    if marked_curve is None or has_same_fan_position(study, source, target):
        return ProjectedMarking(marking.level, marking.points)
    if not all(
        study.has_unit(recording_result) and study.get_origin(recording_result) is not None
        for recording_result in (source, target)
    ):
        return build_failure(
            "it is from another image, and both need a scale and the probe's origin"
        )
    try:
        source_to_target = np.linalg.inv(study.get_transform(target)) @ study.get_transform(source)
    except InputError:
        return build_failure("it is from another block, and both need a bite plane")
    # The map from pixels to probe coordinates is affine in each axis, so two points invert it.
    offset, unit_point = study.to_probe_coordinates(
        target, np.array([[0, 0], [1, 1]]), study.get_axis_signs(target)
    )
    pixels = (transform_points(marked_curve[0], source_to_target) - offset) / (unit_point - offset)
    return ProjectedMarking(marking.level, [(x, y) for x, y in pixels.tolist()])


def has_same_fan_position(study: Study, lhs: RecordingResult, rhs: RecordingResult) -> bool:
    """Return True if two recordings share a block and a scale, and their fans' positions match."""
    return (lhs.speaker, lhs.block) == (rhs.speaker, rhs.block) and study.has_same_screen(lhs, rhs)
