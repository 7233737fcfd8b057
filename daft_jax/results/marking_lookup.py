"""Finds the markings and exclusions that apply to each recording of a table."""

import itertools
import logging
from collections.abc import Iterable

import numpy as np

from daft_jax.results.calibration import calibrate_recordings
from daft_jax.results.exclusions import (
    ExclusionIndex,
    RecordingExclusions,
    format_settling_request,
)
from daft_jax.results.marking_checks import get_geometry_error
from daft_jax.results.marking_scopes import ScopeIndex, get_scope_type
from daft_jax.results.markings_file import (
    Marking,
    MarkingsFile,
    MarkingType,
    read_markings_file,
)
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.errors import InputError
from input_pipeline.recordings.recording import Scale

logger = logging.getLogger(__name__)


class MarkingLookup:
    """The queries of `Markings`, which adds the updates."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.scopes = ScopeIndex(results)
        self._build_index(read_markings_file(results.directory))

    def _build_index(self, content: MarkingsFile) -> None:
        self.content = content
        self._calibrated_results: dict[str, RecordingResult] = {}
        self.scopes.index_markings(content.markings)
        for marking in content.markings:
            if marking.scan and (source := self.find_source_result(marking)) and source.scan:
                marking.realign_to_scan(source.scan)
        self._exclusions = (
            ExclusionIndex(content.exclusions, self.scopes.keys) if content.exclusions else None
        )

    def get_keys(self, result: RecordingResult) -> list[str]:
        """Return the keys that identify a recording in the markings file.

        Args:
            result: The recording's result.

        Returns:
            The keys. New entries use the first, which is a hash of the content, followed by the
            recording's name if the table has several recordings with that content.
        """
        return self.scopes.keys.keys_by_stem[result.file_stem]

    def get_scopes(self, result: RecordingResult, level: str) -> list[list[str]]:
        """Return the scopes that contain a recording at one level.

        Args:
            result: The recording's result.
            level: "recording", "block", "speaker" or "table".

        Returns:
            The values of `Marking.scope` that match. New markings use the first.
        """
        return self.scopes.get_scopes(result, level)

    def describe_scope(self, marking: Marking) -> str:
        """Name the recordings that a marking applies to.

        Args:
            marking: One of these markings.

        Returns:
            A phrase such as "speaker ann" or "the table".
        """
        if (scope_type := get_scope_type(marking)) == "recording":
            result = self.find_result(marking.scope[0])
            return (
                f"recording {result.source}" if result else "a recording that is not in the table"
            )
        return (
            "the table"
            if scope_type == "table"
            else " ".join(filter(None, [scope_type, *marking.scope]))
        )

    def find_marking(self, result: RecordingResult, marking_type: MarkingType) -> Marking | None:
        """Find the marking that applies to a recording.

        Args:
            result: The recording's result.
            marking_type: "scale", "origin", "bite_plane" or "palate".

        Returns:
            The marking at the narrowest level that has one, or None.
        """
        return next(self.scopes.iter_applicable(result, marking_type), None)

    def find_source_result(self, marking: Marking) -> RecordingResult | None:
        """Find the recording that a marking was drawn on.

        Args:
            marking: One of these markings.

        Returns:
            The recording's result, or None if it is no longer in the table.
        """
        return self.find_result(marking.source_key)

    def find_reference_result(
        self, marking: Marking, result: RecordingResult
    ) -> RecordingResult | None:
        """Find the recording in whose pixel coordinates to interpret a marking.

        If the source recording is no longer in the table, only a recording of the same block can
        substitute for it, because another block's image may be mirrored or shifted.

        Args:
            marking: One of these markings.
            result: The recording that `marking` is applied to.

        Returns:
            The result of the source recording or of a substitute, or None if there is neither.
        """
        if source := self.find_source_result(marking):
            return source
        if marking.level in ("recording", "block") or not marking.source_group:
            return result
        substitutes = (
            candidate
            for candidate in itertools.chain([result], self.results.record.recordings)
            if [candidate.speaker, candidate.block] == marking.source_group
        )
        return next(substitutes, None)

    def find_result(self, key: str) -> RecordingResult | None:
        """Find a recording by its key.

        Args:
            key: A key from `get_keys`.

        Returns:
            The recording's result, or None if it is not in the table.
        """
        return self.scopes.keys.results_by_key.get(key)

    def get_calibrated_result(self, result: RecordingResult) -> RecordingResult:
        """Return a copy of a result with the scale and origin that are in use.

        Args:
            result: The recording's result.

        Returns:
            The copy, whose `calibration` has the origin and the sources.
        """
        if not self._calibrated_results:
            self._calibrated_results = {copy.file_stem: copy for copy in calibrate_recordings(self)}
        return self._calibrated_results[result.file_stem]

    def get_scale(self, result: RecordingResult) -> Scale | None:
        """Return a recording's effective scale.

        Args:
            result: The recording's result.

        Returns:
            The scale from tracing, overridden by any marked scale and origin. None if there is no
            scale.
        """
        return self.get_calibrated_result(result).scale

    def get_exclusion_reason(
        self, result: RecordingResult, tier: str, interval: Interval
    ) -> str | None:
        """Return the reason why a token is excluded.

        Args:
            result: The recording's result.
            tier: The name of the token's tier, or "" for a recording without tiers.
            interval: The token's start and end in seconds, and its label.

        Returns:
            The reason, or None if the token is not excluded.
        """
        return self.locate_exclusions(result).get_reason(tier, interval)

    def locate_exclusions(self, result: RecordingResult) -> RecordingExclusions:
        """Find the tokens that a recording's exclusions refer to in its current tiers.

        Args:
            result: The recording's result.

        Returns:
            The exclusions. Those in `unsettled` may refer to any of several tokens.
        """
        return (
            self._exclusions.locate_exclusions(result)
            if self._exclusions
            else RecordingExclusions([])
        )

    def warn_of_unsettled_exclusions(self) -> None:
        """Log a warning for each exclusion whose token can no longer be identified."""
        for result in self.results.record.recordings if self._exclusions else ():
            for entry in self.locate_exclusions(result).unsettled:
                name = self.scopes.keys.names_by_stem[result.file_stem]
                logger.warning("warning: %s", format_settling_request(entry, result, name))

    def check_markings(self, recordings: Iterable[RecordingResult]) -> None:
        """Check that the stored origins and bite planes are still anatomically possible.

        Args:
            recordings: The results whose markings to check.

        Raises:
            InputError: A marking is impossible. The message says how to remove it.
        """
        for marking in self.scopes.narrowed_markings:
            logger.warning(
                "warning: the %s that was stored for an unnamed speaker applies only to %s; if the "
                "other directories have the same speaker, say so in a manifest",
                marking.marking_type.replace("_", " "),
                self.describe_scope(marking),
            )
        markings = {
            marking.lookup_key: (marking, result)
            for result in (recordings if self.content.markings else ())
            for marking in (
                self.find_marking(result, "origin"),
                self.find_marking(result, "bite_plane"),
            )
            if marking
        }
        for marking, result in markings.values():
            source, points = self.find_source_result(marking) or result, np.array(marking.points)
            if error := get_geometry_error(self.results, source, marking.marking_type, points):
                name = self.scopes.keys.names_by_stem[result.file_stem]
                type_name = marking.marking_type.replace("_", "-")
                command = f"daft-jax mark TABLE `clear` {type_name} `level` {marking.level}"
                raise InputError(
                    f"{self.describe_scope(marking)}: {error}; mark it again, or remove it with "
                    f"{command} `recording` {name}"
                )
