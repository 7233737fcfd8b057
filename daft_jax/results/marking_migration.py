"""Migration of format 1 of `markings.json`, which release 0.3 wrote.

| Difference | Migration |
| --- | --- |
| an exclusion has no `context` or `recording_name` | both are taken from the stored record |
| a scale has no `depth_mm` or `has_stated_stretch` | both are recognised from the stored fans |
"""

import collections
import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from daft_jax.results.exclusion_matching import build_context
from daft_jax.results.record import RecordingResult, read_record
from daft_jax.results.recording_keys import compute_content_key
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.errors import InputError

type JsonObject = dict[str, Any]
type StoredFan = tuple[tuple[float, float], float | None, float, float]  # apex, radii, stretch


def migrate_markings(document: JsonObject, directory: Path) -> None:
    """Convert a valid `document` in place. `directory` is the results directory that holds it."""
    for marking in document.get("markings", []):
        if marking.get("mm_per_px"):
            recover_scale_source(marking, directory)
    if exclusions := document.get("exclusions"):
        recover_contexts(exclusions, directory)


def iter_stored_fans(directory: Path) -> Iterator[StoredFan]:
    for path in sorted(directory.glob("*.fan")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            yield msgspec.json.decode(path.read_bytes(), type=StoredFan)


def recover_scale_source(marking: JsonObject, directory: Path) -> None:
    """Recognise a scale or stretch that was derived from a fan, so that it is derived again."""
    marked_stretch, is_estimated = marking.get("stretch", 1), False
    for _, face_radius, far_radius, stretch in iter_stored_fans(directory):
        if marking.get("points"):
            is_estimated |= stretch == marked_stretch
        elif face_radius is not None:
            depth_mm = marking["mm_per_px"] * (far_radius - face_radius)
            if math.isclose(depth_mm, round(depth_mm, 2), rel_tol=1e-13):
                marking["depth_mm"], is_estimated = round(depth_mm, 2), stretch == marked_stretch
    marking["has_stated_stretch"] = marked_stretch != 1 and not is_estimated


def recover_contexts(exclusions: list[JsonObject], directory: Path) -> None:
    """Set each context, unless the tier was edited and traced again after the exclusion."""
    try:
        recordings = read_record(directory / "record.json").recordings
    except OSError, InputError:
        return
    results_by_key = collections.defaultdict[str, list[RecordingResult]](list)
    for result in recordings:
        results_by_key[compute_content_key(result)].append(result)
    unhashed_results = [result for result in recordings if not result.fingerprints]
    for exclusion in exclusions:
        interval, content_key = (
            Interval(*exclusion["interval"]),
            exclusion["recording"].split(":")[0],
        )
        for result in results_by_key.get(content_key, [])[:1]:
            exclusion.setdefault("recording_name", PureWindowsPath(result.path).stem)
        for result in results_by_key.get(content_key, unhashed_results):
            if interval in (intervals := result.tiers.get(exclusion["tier"], [])):
                context = build_context(intervals, intervals.index(interval))
                exclusion.setdefault("context", msgspec.to_builtins(context))
