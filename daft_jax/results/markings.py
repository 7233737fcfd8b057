"""A table's markings (scale, origin, bite plane and palate) and excluded tokens.

They are stored in `markings.json` in the results directory, which tracing never modifies. That file
identifies a recording by its content, so markings survive moving or retracing the recording.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from daft_jax.results.calibration import calibrate_recordings
from daft_jax.results.calibration_check import check_marked_calibration
from daft_jax.results.exclusion_matching import build_context
from daft_jax.results.image_exclusions import (
    IMAGE_TIER,
    build_image_interval,
    get_image_fingerprint,
)
from daft_jax.results.marking_checks import check_geometry
from daft_jax.results.marking_lookup import MarkingLookup
from daft_jax.results.markings_file import (
    Exclusion,
    Marking,
    MarkingLevel,
    MarkingsFile,
    MarkingType,
    edit_markings_file,
    read_markings_file,
)
from daft_jax.results.record import RecordingResult
from daft_jax.results.recording_keys import compute_path_key
from daft_jax.results.store import Results
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import compute_arc_length

STRETCH_RANGE = (0.5, 2)
MIN_LINE_LENGTH_PX = 5

POINT_COUNTS = {"scale": (0, 2), "origin": (1,), "bite_plane": (2,), "palate": range(2, 10_000)}


class Markings(MarkingLookup):
    """The markings and exclusions of a table. Every update is written to disk immediately.

    After marking a scale or an origin, call `load_results` again. It rewrites the table's
    millimetres, and returns results whose contours have the new scale.

    Args:
        results: The table's results, such as from `load_results`.

    Raises:
        InputError: The stored markings are damaged, or have a newer format.
    """

    def mark(
        self,
        result: RecordingResult,
        marking_type: MarkingType,
        points: object = (),
        *,
        level: MarkingLevel = "speaker",
        length_mm: float | None = None,
        mm_per_px: float | None = None,
        depth_mm: float | None = None,
        stretch: float | None = None,
    ) -> None:
        """Store a marking, replacing any of the same type and scope.

        Args:
            result: The recording whose pixel coordinates `points` use.
            marking_type: "scale", "origin", "bite_plane" or "palate".
            points: The (x, y) points, `[count, 2]`: one for an origin, two for a bite plane, and
                two or more for a palate. A scale has two with `length_mm`, or none with
                `mm_per_px` or `depth_mm`.
            level: Apply the marking to this "recording", its "block", its "speaker" or the whole
                "table". With no speaker or block, both of those mean its directory.
            length_mm: For a scale, the distance between the two points.
            mm_per_px: For a scale without points, the height of a pixel.
            depth_mm: For a scale without points, the scanner's depth, instead of `mm_per_px`.
            stretch: For a scale, the factor from 0.5 to 2 by which the image is stretched
                horizontally. By default the fan's is used.

        Raises:
            InputError: The arguments do not suit `marking_type`, or the marking is anatomically
                implausible.
        """
        has_stated_stretch, stretch = stretch is not None, 1.0 if stretch is None else stretch
        if not STRETCH_RANGE[0] <= stretch <= STRETCH_RANGE[1]:
            raise InputError("`stretch` must be from {} to {}".format(*STRETCH_RANGE))
        points_px = np.asarray(points, float).reshape(-1, 2)
        name = marking_type.replace("_", " ")
        if len(points_px) not in POINT_COUNTS[marking_type] or not np.isfinite(points_px).all():
            raise InputError(f"these {len(points_px)} points do not make a {name}")
        if len(points_px) > 1:
            x_factor = result.pixel_aspect / stretch
            length_px = float(compute_arc_length(points_px * (x_factor, 1))[-1])
            if length_px < MIN_LINE_LENGTH_PX:
                raise InputError(f"the points of the {name} must lie further apart")
            mm_per_px = (length_mm or 0) / length_px if marking_type == "scale" else None
        if marking_type == "scale" and not 0 < (mm_per_px or depth_mm or 0) < np.inf:
            raise InputError("a scale needs a length in millimetres, above 0")
        check_geometry(self.results, result, marking_type, points_px)
        marking = Marking(
            marking_type=marking_type,
            level=level,
            scope=self.get_scopes(result, level)[0],
            source_key=self.get_keys(result)[0],
            source_group=[result.speaker, result.block],
            points=[(x, y) for x, y in points_px.tolist()],
            mm_per_px=mm_per_px,
            depth_mm=depth_mm,
            stretch=stretch,
            has_stated_stretch=has_stated_stretch,
            scan=result.scan,
        )
        with self._open_transaction() as content:
            replaced = self.scopes.list_markings(result, marking_type, level)
            content.markings = [
                other
                for other in content.markings
                if other not in replaced or (level != "recording" and other.scope != marking.scope)
            ] + [marking]
            self._build_index(content)
            if marking.is_calibration:
                self._check_calibration(marking, result)

    def _check_calibration(self, marking: Marking, result: RecordingResult) -> None:
        """Raise `InputError` if a new scale or origin is implausible, or can have no effect."""
        covered_results = [
            candidate
            for candidate in self.results.record.recordings
            if marking in self.scopes.iter_applicable(candidate, marking.marking_type)
        ]
        if not covered_results:
            raise InputError(
                f"{result.source} states its own {marking.marking_type}, which only a marking "
                "for that recording replaces"
            )
        try:
            check_marked_calibration(self, marking)
        except InputError:
            self.check_markings(covered_results)  # an impossible origin is the better explanation
            raise

    def unmark(
        self, result: RecordingResult, marking_type: MarkingType, *, level: MarkingLevel = "speaker"
    ) -> bool:
        """Remove a marking, if it exists.

        Args:
            result: A recording in the marking's scope.
            marking_type: "scale", "origin", "bite_plane" or "palate".
            level: "recording", "block", "speaker" or "table".

        Returns:
            False if there was no such marking.
        """
        with self._open_transaction() as content:
            removed = self.scopes.list_markings(result, marking_type, level)
            removed = removed if level == "recording" else removed[:1]
            content.markings = [marking for marking in content.markings if marking not in removed]
        return bool(removed)

    def exclude(
        self,
        result: RecordingResult,
        tier: str,
        interval: Interval,
        reason: str | None,
        *,
        rater: str = "",
    ) -> None:
        """Exclude a token from every token table and figure, or include it again.

        The exclusion follows the token when its tier is edited. Either decision also settles an
        exclusion that may refer to this token.

        Args:
            result: The recording's result.
            tier: The name of the token's tier, or "" for a whole recording without tiers.
            interval: The token's start and end in seconds, and its label.
            reason: Why the token is excluded. None removes the exclusion.
            rater: The name of the person who excludes it.

        Raises:
            InputError: `reason` is blank, or `tier` has no such token.
        """
        if reason is not None and not reason.strip():
            raise InputError("an exclusion needs a reason")
        intervals, interval = result.tiers.get(tier, []), Interval(*interval)
        is_image = tier == IMAGE_TIER
        if tier and not is_image and interval not in intervals:
            raise InputError(
                f"{result.source}: the tier '{tier}' has no token '{interval.label}' from "
                f"{interval.start:g} to {interval.end:g} s"
            )
        with self._open_transaction() as content:
            removed = self.locate_exclusions(result).list_replaced(tier, interval, reason)
            content.exclusions = [entry for entry in content.exclusions if entry not in removed]
            if reason:
                exclusion = Exclusion(
                    recording=self.get_keys(result)[0],
                    recording_name=self.scopes.keys.names_by_stem[result.file_stem],
                    tier=tier,
                    interval=interval,
                    reason=reason,
                    rater=rater,
                )
                if is_image:
                    exclusion.image_fingerprint = get_image_fingerprint(result, int(interval.start))
                elif tier:
                    exclusion.context = build_context(intervals, intervals.index(interval))
                content.exclusions.append(exclusion)

    def exclude_image(self, result: RecordingResult, frame_index: int, reason: str | None) -> None:
        """Exclude one frame of a recording that has no times, or include it again.

        Args:
            result: The recording's result, such as that of a directory of images.
            frame_index: The index of the frame, which ends the name of its token.
            reason: Why the frame is excluded. None removes the exclusion.

        Raises:
            InputError: `reason` is blank, or the recording has no such frame without a time.
        """
        if not (result.has_untimed_frames and 0 <= frame_index < result.total_frame_count):
            raise InputError(f"{result.source} has no frame {frame_index} without a time")
        self.exclude(result, IMAGE_TIER, build_image_interval(result, frame_index), reason)

    def replace_exclusions(self, removed: Sequence[Exclusion], added: Sequence[Exclusion]) -> None:
        """Remove and add entries of `content.exclusions` as they are.

        Args:
            removed: The exclusions to remove, if they are stored.
            added: The exclusions to add, unless they are stored.
        """
        with self._open_transaction() as content:
            retained = [entry for entry in content.exclusions if entry not in removed]
            content.exclusions = retained + [entry for entry in added if entry not in retained]

    def copy_to(self, target: Results) -> None:
        """Copy the markings and exclusions to a table that is derived from this one.

        Args:
            target: The derived table's results. Its existing markings take precedence.
        """
        if (
            not (self.content.markings or self.content.exclusions)
            or target.directory.resolve() == self.results.directory.resolve()
        ):
            return
        with (target_markings := Markings(target))._open_transaction() as content:
            content.markings += [
                marking
                for key, marking in self.scopes.markings_by_key.items()
                if key not in target_markings.scopes.markings_by_key
            ]
        target_markings.replace_exclusions([], self.content.exclusions)

    def rekey_entries(self) -> None:
        """Store under content keys the entries that identify a recording by its path.

        A retraced recording is identified only by its content, so retracing would lose them.
        """
        new_keys = {
            compute_path_key(result): self.get_keys(result)[0]
            for result in self.results.record.recordings
            if result.fingerprints and not result.hashed_when_traced
        }
        if not new_keys or not (self.content.markings or self.content.exclusions):
            return
        with self._open_transaction() as content:
            for marking in content.markings:
                marking.source_key = new_keys.get(marking.source_key, marking.source_key)
                if marking.level == "recording":
                    scope = [new_keys.get(key, key) for key in marking.scope]
                    if (
                        marking.marking_type,
                        marking.level,
                        *scope,
                    ) not in self.scopes.markings_by_key:
                        marking.scope = scope
            for exclusion in content.exclusions:
                exclusion.recording = new_keys.get(exclusion.recording, exclusion.recording)

    @contextlib.contextmanager
    def _open_transaction(self) -> Iterator[MarkingsFile]:
        try:
            with edit_markings_file(self.results.directory) as content:
                self._build_index(content)
                yield content
        finally:
            self._build_index(read_markings_file(self.results.directory))


def apply_calibration(results: Results, *, needs_fans: bool = False) -> Results:
    """Return `results` with the scale and origin that `calibrate_recordings` decides."""
    return replace_recordings(
        results, calibrate_recordings(Markings(results), needs_fans=needs_fans)
    )


def replace_recordings(results: Results, recordings: list[RecordingResult]) -> Results:
    record = msgspec.structs.replace(results.record, recordings=recordings)
    return dataclasses.replace(results, record=record)
