"""The groups of recordings that markings apply to, and which marking takes precedence."""

import collections
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

from daft_jax.results.markings_file import Marking, MarkingLevel, MarkingType
from daft_jax.results.record import RecordingResult
from daft_jax.results.recording_keys import RecordingKeys
from daft_jax.results.store import Results

LEVELS: tuple[MarkingLevel, ...] = get_args(MarkingLevel.__value__)  # in order of precedence
MARKING_TYPES: tuple[MarkingType, ...] = get_args(MarkingType.__value__)
GROUP_LENGTHS = {"table": 0, "speaker": 1, "block": 2}  # of a prefix of [speaker, block]


class Override(NamedTuple):
    """A marking that some recordings use instead of a broader one."""

    marking: Marking
    overridden: Marking
    results: list[RecordingResult]


class ScopeIndex:
    """Looks up the scopes and markings of the recordings in `results`."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.markings_by_key: dict[tuple[str, ...], Marking] = {}
        self.narrowed_markings: list[Marking] = []  # stored for all directories, now for one
        self._directories: dict[str, str] = {}

    @functools.cached_property
    def keys(self) -> RecordingKeys:
        return RecordingKeys(self.results.record.recordings, self.results.list_names())

    def _get_directory(self, result: RecordingResult) -> str:
        """Return the recording's directory, relative to the table's if they share a drive."""
        if (parent := os.path.dirname(result.path)) not in self._directories:  # noqa: PTH120
            try:
                directory = os.path.relpath(parent, self.results.table.resolve().parent)
            except ValueError:
                directory = parent
            self._directories[parent] = Path(directory).as_posix()
        return self._directories[parent]

    def get_scopes(self, result: RecordingResult, level: str) -> list[list[str]]:
        """Return the values of `Marking.scope` that match `result`. New markings use the first.

        If nothing says who is speaking, each directory is a speaker.
        """
        if level == "recording":
            return [[key] for key in self.keys.keys_by_stem[result.file_stem]]
        group = [result.speaker, result.block][: GROUP_LENGTHS[level]]
        if level == "table" or result.speaker or result.block:
            return [group]
        return [[*group, self._get_directory(result)], group]

    def index_markings(self, markings: list[Marking]) -> None:
        """Index `markings`, and update their scopes if speakers, blocks or directories changed.

        A palate or bite plane follows its source recording. A scale or origin does so only if its
        scope no longer exists. Neither replaces a marking in the new scope. So a palate or bite
        plane that was stored with no speaker and no directory gets its recording's directory.
        """
        grouped = [marking for marking in markings if marking.level in ("block", "speaker")]
        existing_scopes = {
            (level, *scope)
            for level in {marking.level for marking in grouped}
            for result in self.results.record.recordings
            for scope in self.get_scopes(result, level)
        }
        moves = [
            (marking, scope)
            for marking in grouped
            if not (marking.is_calibration and marking.lookup_key[1:] in existing_scopes)
            and (source := self.keys.results_by_key.get(marking.source_key))
            and marking.scope != (scope := self.get_scopes(source, marking.level)[0])
        ]
        occupied_keys = {marking.lookup_key for marking in markings}
        occupied_keys -= {marking.lookup_key for marking, _ in moves}
        self.narrowed_markings = []
        for marking, scope in moves:
            if (new_key := (marking.marking_type, marking.level, *scope)) not in occupied_keys:
                if scope[:-1] == marking.scope and len(set(self._directories.values())) > 1:
                    self.narrowed_markings.append(marking)
                marking.scope = scope
                occupied_keys.add(new_key)
        self.markings_by_key = {marking.lookup_key: marking for marking in markings}

    def list_markings(
        self, result: RecordingResult, marking_type: MarkingType, level: MarkingLevel
    ) -> list[Marking]:
        """Return the markings whose scope at `level` contains `result`, in order of precedence."""
        keys = ((marking_type, level, *scope) for scope in self.get_scopes(result, level))
        return [self.markings_by_key[key] for key in keys if key in self.markings_by_key]

    def iter_applicable(
        self, result: RecordingResult, marking_type: MarkingType
    ) -> Iterator[Marking]:
        """Yield the marking that `result` uses, and then those that it overrides."""
        # Only a marking of the recording itself overrides a scale or origin embedded in its file.
        is_embedded = result.has_embedded_scale and (
            marking_type == "scale" or (marking_type == "origin" and result.is_raw_scan)
        )
        for level in LEVELS[: 1 if is_embedded else None] if self.markings_by_key else ():
            yield from self.list_markings(result, marking_type, level)

    def list_overrides(self) -> list[Override]:
        """Return each marking that is used instead of the next broader one of its type."""
        type_counts = collections.Counter(key[0] for key in self.markings_by_key)
        overrides: dict[object, Override] = {}
        for marking_type in filter(lambda name: type_counts[name] > 1, MARKING_TYPES):
            for result in self.results.record.recordings:
                if len(applicable := list(self.iter_applicable(result, marking_type))) > 1:
                    marking, overridden = applicable[:2]
                    key = marking.lookup_key, overridden.lookup_key
                    overrides.setdefault(key, Override(marking, overridden, [])).results.append(
                        result
                    )
        return list(overrides.values())


def get_scope_type(marking: Marking) -> str:
    """Return what a marking covers: a "recording", "block", "speaker", "directory" or "table"."""
    if marking.level == "recording":
        return "recording"
    if len(marking.scope) > GROUP_LENGTHS[marking.level]:
        return "directory"
    return marking.level if any(marking.scope) else "table"
