"""Updates to a table's markings and exclusions, in the form that the review page sends.

The app applies each update immediately. An offline page saves them in its corrections file.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from daft_jax.results.calibration import compute_ruler_height
from daft_jax.results.exclusion_matching import TokenContext
from daft_jax.results.exclusions import build_tier_matchers, describe_exclusion, locate_exclusion
from daft_jax.results.markings import Markings
from daft_jax.results.markings_file import Exclusion, MarkingLevel, MarkingType, Point
from daft_jax.results.record import RecordingResult
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import compute_arc_length
from input_pipeline.geometry.scanlines import ScanGeometry


class MarkingUpdate(Struct, tag="marking"):
    marking_type: MarkingType = msgspec.field(name="kind")
    level: MarkingLevel
    points: list[Point] | None  # None removes the marking
    length_mm: float | None = None
    mm_per_px: float | None = None
    depth_mm: float | None = None
    stretch: float | None = None  # None estimates it from the fan
    scan: ScanGeometry | None = None  # for a .ult file, the geometry that `points` refer to


class ExclusionUpdate(Struct, tag="exclusion"):
    tier: str
    interval: Interval
    reason: str | None  # None removes the exclusion
    rater: str = ""
    context: TokenContext | None = None  # in the tier that the page showed


class ExclusionReplacement(Struct, tag="replacement"):
    """The inverse of an update, which restores the stored exclusions exactly."""

    removed: list[Exclusion]
    added: list[Exclusion]


type StudyUpdate = MarkingUpdate | ExclusionUpdate | ExclusionReplacement


class InverseUpdate(NamedTuple):
    """An update that restores the previous state, and the result to apply it to."""

    result: RecordingResult
    update: StudyUpdate


def apply_update(markings: Markings, result: RecordingResult, update: StudyUpdate) -> InverseUpdate:
    """Apply `update` to `markings`, and return its inverse."""
    if not isinstance(update, MarkingUpdate):
        before = [entry.exclusion for entry in markings.locate_exclusions(result).located]
        if isinstance(update, ExclusionUpdate):
            apply_exclusion_update(markings, result, update)
        else:
            markings.replace_exclusions(update.removed, update.added)
        after = [entry.exclusion for entry in markings.locate_exclusions(result).located]
        replacement = ExclusionReplacement(
            removed=[exclusion for exclusion in after if exclusion not in before],
            added=[exclusion for exclusion in before if exclusion not in after],
        )
        return InverseUpdate(result, replacement)
    inverse = build_inverse_update(markings, result, update)
    if update.points is None:
        markings.unmark(result, update.marking_type, level=update.level)
        return inverse
    points, length_mm = np.reshape(update.points, (-1, 2)), update.length_mm
    if update.mm_per_px and update.points:  # a stored scale has `mm_per_px` but no `length_mm`
        x_factor = result.pixel_aspect / (update.stretch or 1)
        length_mm = update.mm_per_px * float(compute_arc_length(points * (x_factor, 1))[-1])
    if update.scan and result.scan and update.scan != result.scan:
        points = result.scan.map_points_from(update.scan, points)
    markings.mark(
        result,
        update.marking_type,
        points,
        level=update.level,
        length_mm=length_mm,
        mm_per_px=update.mm_per_px,
        depth_mm=update.depth_mm,
        stretch=update.stretch,
    )
    return inverse


def apply_exclusion_update(
    markings: Markings, result: RecordingResult, update: ExclusionUpdate
) -> None:
    """Apply `update` to its token, whose tier may have been edited since the page showed it."""
    exclusion = Exclusion(
        recording=markings.get_keys(result)[0],
        tier=update.tier,
        interval=update.interval,
        reason=update.reason or "",
        rater=update.rater,
        context=update.context,
    )
    entry = locate_exclusion(exclusion, build_tier_matchers(result))
    if entry.intervals and not entry.uncertainty:
        interval = entry.intervals[0] if entry.tier else update.interval
        markings.exclude(result, entry.tier, interval, update.reason, rater=update.rater)
    elif exclusion.reason.strip():
        markings.replace_exclusions([], [exclusion])  # unsettled, or without a token for now
    else:
        raise InputError(
            f"{result.source}: the token {describe_exclusion(exclusion)} is no longer in its tier"
        )


def build_inverse_update(
    markings: Markings, result: RecordingResult, update: MarkingUpdate
) -> InverseUpdate:
    marking_type, level = update.marking_type, update.level
    new_scope = markings.get_scopes(result, level)[0]
    for marking in markings.scopes.list_markings(result, marking_type, level):
        if update.points is None or level == "recording" or marking.scope == new_scope:
            stretch = marking.stretch if marking.has_stated_stretch else None
            mm_per_px = marking.mm_per_px and compute_ruler_height(
                marking, result.pixel_aspect, stretch or 1
            )
            inverse = MarkingUpdate(
                marking_type,
                level,
                marking.points,
                mm_per_px=mm_per_px,
                depth_mm=marking.depth_mm,
                stretch=stretch,
                scan=marking.scan,
            )
            return InverseUpdate(markings.find_reference_result(marking, result) or result, inverse)
    return InverseUpdate(result, MarkingUpdate(marking_type, level, None))
