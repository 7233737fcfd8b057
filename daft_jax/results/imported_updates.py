"""Imports the markings and exclusions of corrections files.

Each file of an offline page repeats all of that page's updates. A log of the imported ones keeps a
repeat from replacing the table's later change, and lets a later file withdraw an update.
"""

import contextlib
from collections.abc import Iterator
from copy import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from filelock import FileLock
from msgspec import Struct, field

from daft_jax.results.frame_matching import FrameMatcher
from daft_jax.results.marking_updates import (
    ExclusionReplacement,
    InverseUpdate,
    MarkingUpdate,
    StudyUpdate,
    apply_update,
    build_inverse_update,
)
from daft_jax.results.markings import Markings
from daft_jax.results.record import RecordingResult
from daft_jax.utils.files import write_json
from input_pipeline.annotations.corrections import CorrectionsFile
from input_pipeline.errors import InputError
from input_pipeline.utils.fingerprints import compute_short_hash

LOG_FILENAME = "imported-updates.json"


class UpdateHeader(Struct):
    """The fields that a corrections file adds to a `StudyUpdate`."""

    update_id: str = field(default="", name="id")  # equal for a page's versions of one update
    is_withdrawn: bool = field(default=False, name="isWithdrawn")


class SavedUpdate(NamedTuple):
    """An update in a corrections file of the time `saved_ms`, and the result that it applies to."""

    result: RecordingResult
    update: StudyUpdate
    header: UpdateHeader
    saved_ms: float


class LogEntry(Struct):
    """One import of an update.

    Attributes:
        key: The update's ID, followed by the scope that it was applied to.
        update: The update, or None for its withdrawal.
        saved_ms: The time at which its file was saved.
        inverse: The update that restores the previous state, or None if nothing changed.
        inverse_recording: The key of the recording that `inverse` applies to.
        is_undone: True if the import was undone, so that it may be repeated.
    """

    key: list[str]
    update: StudyUpdate | None
    saved_ms: float
    inverse: StudyUpdate | None = None
    inverse_recording: str = ""
    is_undone: bool = False


def read_log(directory: Path) -> list[LogEntry]:
    path = directory / LOG_FILENAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[LogEntry]) if path.exists() else []
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}); delete it to continue") from error


@contextlib.contextmanager
def edit_log(directory: Path) -> Iterator[list[LogEntry]]:
    """Read the log under a lock, and write it if it was changed."""
    with FileLock((directory / LOG_FILENAME).with_suffix(".lock")):
        yield (log := read_log(directory))
        if log != read_log(directory):
            write_json(directory / LOG_FILENAME, log)


def copy_log(source_directory: Path, target_directory: Path) -> None:
    """Copy the log to a table that is being derived again, which repeats its imports."""
    source_log = read_log(source_directory)
    with edit_log(target_directory) as log:
        target_entries = [
            replace(entry, is_undone=True) for entry in log if entry not in source_log
        ]
        log[:] = {
            msgspec.json.encode(entry): entry for entry in source_log + target_entries
        }.values()


def record_undo(directory: Path, update: StudyUpdate) -> None:
    """Mark the imports that `update` is the inverse of as undone."""
    if (directory / LOG_FILENAME).exists():
        with edit_log(directory) as log:
            for entry in log:
                entry.is_undone |= entry.inverse == update


def extract_updates(corrections_file: CorrectionsFile, matcher: FrameMatcher) -> list[SavedUpdate]:
    """Return a file's updates, for each result that they apply to."""
    document = corrections_file.document
    if not document.study:
        return []
    try:
        updates = msgspec.convert(document.study, list[StudyUpdate])
        headers = msgspec.convert(document.study, list[UpdateHeader])
    except msgspec.ValidationError as error:
        raise InputError(f"{corrections_file.path}: its markings are damaged ({error})") from error
    for update, header in zip(updates, headers, strict=True):
        content_id = compute_short_hash(msgspec.json.encode([document.series, update]))
        header.update_id = header.update_id or content_id
    return [
        SavedUpdate(matcher.recordings[address.result_index], update, header, document.saved_ms)
        for address in matcher.match_frame(corrections_file, frame_index=0)
        for update, header in zip(updates, headers, strict=True)
    ]


def is_in_effect(markings: Markings, result: RecordingResult, entry: LogEntry) -> bool:
    """Return True if the table still has what the import `entry` stored."""
    if isinstance(entry.inverse, ExclusionReplacement):
        stored = markings.content.exclusions
        return all(exclusion in stored for exclusion in entry.inverse.removed) and not any(
            exclusion in stored for exclusion in entry.inverse.added
        )
    if not isinstance(imported := entry.update, MarkingUpdate):
        return True
    current = build_inverse_update(markings, result, imported).update
    if not (isinstance(current, MarkingUpdate) and current.points and imported.points):
        return isinstance(current, MarkingUpdate) and current.points == imported.points
    points = np.array(imported.points)
    if current.scan and imported.scan:
        points = current.scan.map_points_from(imported.scan, points)
    return len(points) == len(current.points) and np.allclose(points, current.points, atol=1e-3)


def withdraw_update(
    markings: Markings, result: RecordingResult, history: list[LogEntry]
) -> list[InverseUpdate]:
    """Reverse the imports in `history` that are still in effect, and return the inverses."""
    inverses = []
    for entry in reversed(history):
        if entry.update and entry.inverse and is_in_effect(markings, result, entry):
            sources = (
                candidate
                for candidate in markings.results.record.recordings
                if entry.inverse_recording in markings.get_keys(candidate)
            )
            inverses.append(apply_update(markings, next(sources, result), entry.inverse))
    return inverses


def describe_update(update: StudyUpdate) -> str:
    if isinstance(update, MarkingUpdate):
        return f"the {update.level}'s {update.marking_type.replace('_', ' ')}"
    return "an exclusion"


def import_update(
    markings: Markings, saved: SavedUpdate, log: list[LogEntry]
) -> tuple[list[InverseUpdate], str]:
    """Apply `saved` unless `log` shows it to be outdated. Return the inverses and any warning."""
    result, update = saved.result, saved.update
    level = update.level if isinstance(update, MarkingUpdate) else "recording"
    key = [saved.header.update_id, *markings.get_scopes(result, level)[0]]
    history = [entry for entry in log if entry.key == key]
    new_entry = LogEntry(key, None if saved.header.is_withdrawn else update, saved.saved_ms)
    name, warning = describe_update(update), ""
    if latest := next((entry for entry in reversed(history) if not entry.is_undone), None):
        if latest.update == update == new_entry.update:
            latest.saved_ms = max(latest.saved_ms, saved.saved_ms)
            if not is_in_effect(markings, result, latest):
                warning = f"{name} was changed after it was loaded, and that change is kept"
            return [], warning
        if latest.saved_ms > saved.saved_ms:
            return [], f"{name} is left as it is, because a newer file was loaded"
    snapshot = snapshot_markings(markings)
    if saved.header.is_withdrawn:
        inverses = withdraw_update(markings, result, history)
        warning = f"the file withdraws {name}"
    else:
        inverses = [apply_update(markings, result, update)]
        if (
            isinstance(previous := inverses[0].update, MarkingUpdate)
            and previous.points is not None
        ):
            warning = f"the file replaces {name}"
    log.append(new_entry)
    if snapshot_markings(markings) == snapshot:
        return [], ""
    new_entry.inverse = inverses[0].update
    new_entry.inverse_recording = markings.get_keys(inverses[0].result)[0]
    return inverses, warning


def apply_saved_updates(
    markings: Markings, updates: list[SavedUpdate]
) -> tuple[list[InverseUpdate], list[str]]:
    """Apply the updates of corrections files, skipping invalid and outdated ones.

    Returns:
        The inverse of each change, and a warning for each update that was skipped, was withdrawn or
        replaced a marking.
    """
    all_inverses, warnings = [], []
    with edit_log(markings.results.directory) as log:
        for saved in updates:
            try:
                inverses, warning = import_update(markings, saved, log)
            except InputError as error:
                warnings.append(f"a marking was left out: {error}")
                continue
            all_inverses += inverses
            if warning:
                warnings.append(f"{saved.result.source}: {warning}")
    return all_inverses, warnings


def snapshot_markings(markings: Markings) -> set[bytes]:
    return set(map(msgspec.json.encode, [*markings.content.markings, *markings.content.exclusions]))
