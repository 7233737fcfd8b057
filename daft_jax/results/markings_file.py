"""The schema of `markings.json`, and its reading and writing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from filelock import FileLock
from msgspec import Struct

from daft_jax.results.exclusion_matching import TokenContext
from daft_jax.results.marking_migration import migrate_markings
from daft_jax.results.record import FormatHeader
from daft_jax.utils.files import write_json
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import compute_arc_length
from input_pipeline.geometry.scanlines import ScanGeometry

FORMAT_VERSION = 2
MARKINGS_FILENAME = "markings.json"
type MarkingLevel = Literal["recording", "block", "speaker", "table"]
type MarkingType = Literal["scale", "origin", "bite_plane", "palate"]
type Point = tuple[float, float]
MARKING_JSON_KEYS = {"marking_type": "kind", "source_key": "drawn_on", "source_group": "drawn_in"}


class Marking(Struct, kw_only=True, rename=MARKING_JSON_KEYS):
    """A stored scale, origin, bite plane or palate.

    Attributes:
        marking_type: What is marked.
        level: The group of recordings that the marking applies to.
        scope: By level, `[recording key]`, `[speaker, block]`, `[speaker]` or `[]`. A
            recording with no speaker or block also has its directory appended to the middle two.
        source_key: The key of the recording whose pixel coordinates `points` use.
        source_group: The speaker and block of that recording.
        points: The marked (x, y) points.
        mm_per_px: For a scale, the height of a pixel.
        stretch: For a scale, the factor by which the image is stretched horizontally.
        depth_mm: For a scale, the scanner's depth, from which each recording's fan gives its scale.
        has_stated_stretch: For a scale, whether `stretch` overrides the fan's.
        scan: For a `.ult` file, the scan geometry that `points` refer to.
    """

    marking_type: MarkingType
    level: MarkingLevel
    scope: list[str]
    source_key: str
    source_group: list[str] = []
    points: list[Point] = []
    mm_per_px: float | None = None
    stretch: float = 1.0
    depth_mm: float | None = None
    has_stated_stretch: bool = False
    scan: ScanGeometry | None = None

    @property
    def is_calibration(self) -> bool:
        """True if the marking affects the millimetre columns of the contour table."""
        return self.marking_type in ("scale", "origin")

    @property
    def lookup_key(self) -> tuple[str, ...]:
        return (self.marking_type, self.level, *self.scope)

    def realign_to_scan(self, scan: ScanGeometry) -> None:
        """Move the points to the same echoes under `scan`. A ruler keeps its length in mm."""
        if self.points and self.scan and self.scan != scan:
            old_points = np.array(self.points)
            new_points = scan.map_points_from(self.scan, old_points)
            if self.mm_per_px:
                self.mm_per_px *= float(
                    compute_arc_length(old_points)[-1] / compute_arc_length(new_points)[-1]
                )
            self.points, self.scan = [(x, y) for x, y in new_points.tolist()], scan


class Exclusion(Struct, kw_only=True):
    """A token that is excluded from analysis, as it was when it was excluded."""

    recording: str  # the recording's key
    recording_name: str = ""
    tier: str  # empty for the single token of a recording without tiers
    interval: Interval
    reason: str
    rater: str = ""
    context: TokenContext | None = None
    image_fingerprint: str = ""  # for one image of a directory


class MarkingsFile(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    markings: list[Marking] = []
    exclusions: list[Exclusion] = []


def read_markings_file(directory: Path) -> MarkingsFile:
    path = directory / MARKINGS_FILENAME
    if not path.exists():
        return MarkingsFile()
    content = path.read_bytes()
    try:
        version = msgspec.json.decode(content, type=FormatHeader).format_version
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has the newer format {version}; upgrade daft-jax")
        markings_file = msgspec.json.decode(content, type=MarkingsFile)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if version < FORMAT_VERSION:
        migrate_markings(document := msgspec.json.decode(content), directory)
        return msgspec.convert(document, MarkingsFile)
    return markings_file


@contextlib.contextmanager
def edit_markings_file(directory: Path) -> Iterator[MarkingsFile]:
    """Read the file under a lock, so concurrent updates are kept, and write it on success."""
    with FileLock(directory / "markings.lock"):
        yield (content := read_markings_file(directory))
        content.format_version = FORMAT_VERSION
        write_json(directory / MARKINGS_FILENAME, content)


def persist_markings_migration(directory: Path) -> None:
    """Store the migrated file, before the record and fans that migration reads are replaced."""
    if read_markings_file(directory).format_version < FORMAT_VERSION:
        with edit_markings_file(directory):
            pass
