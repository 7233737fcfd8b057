"""A study's coordinate system: x towards the tip, y up, and zero at the probe's origin."""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from daft_jax.analysis.contour_cache import ContourCache
from daft_jax.analysis.geometry import (
    build_rotation,
    build_translation,
    compute_contour_distances,
    fit_rigid_transform,
    transform_points,
)
from daft_jax.analysis.normalisation import compute_normalisations
from daft_jax.analysis.screens import (
    DEFAULT_AXIS_SIGNS,
    ScreenGeometry,
    compute_axis_signs,
    find_first_tongue_chunk,
)
from daft_jax.corpus.refresh import refresh_results
from daft_jax.results.calibration import get_calibration, get_pixel_shape
from daft_jax.results.calibration_text import list_calibration_problems
from daft_jax.results.markings import Markings, apply_calibration
from daft_jax.results.markings_file import MarkingType
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.results.tables import mask_unseen_points
from daft_jax.tracking.contours import Contours
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import resample_curves

logger = logging.getLogger(__name__)

ALIGNMENTS = ("bite-plane", "palate", "none")
REFERENCE_MARKING_TYPES: tuple[MarkingType, ...] = ("bite_plane", "palate")

type Alignment = Literal["bite-plane", "palate", "none"]


class MarkedCurve(NamedTuple):
    """A bite plane or palate, and the recording in whose probe coordinates it is expressed."""

    points: np.ndarray  # [points, 2], from back to front
    result: RecordingResult


def find_missing_calibration(result: RecordingResult) -> str | None:
    """Return what a calibrated recording lacks for millimetres from the probe, or None."""
    if result.scale is None:
        return "no scale"
    # Contours without a recording have no image corner, and keep the zero of their file.
    return "no origin" if get_calibration(result).origin_problem else None


class Study:
    """A table's contours in one coordinate system.

    The x axis points towards the tongue tip, the y axis points up, and zero is the probe's
    origin. Contours and markings are cached, so create a new `Study` after changing either.

    Args:
        results: The path of a table that `trace` or `import` wrote, or its loaded results.
        align: How to align a speaker's blocks. `"bite-plane"` rotates each recording so that its
            bite plane is horizontal, and `export` then aligns every format. `"palate"` registers
            each block's palate to that of the speaker's first block. `"none"` keeps the probe's
            axes. None is `"bite-plane"` for the speakers who have one.
        normalise: Give every speaker's mean contour the same centre and size.
        inferred: Also use the points that were not seen.

    Attributes:
        unit: `"mm"` if any recording has a scale and an origin, otherwise `"px"`.
        recordings: The result of each recording, with the scale and origin that are in use.
        speakers: The same results, grouped by speaker.

    Raises:
        InputError: If `align` is unknown or the table cannot be read.
    """

    def __init__(
        self,
        results: Results | str | Path,
        *,
        align: Alignment | None = None,
        normalise: bool = False,
        inferred: bool = False,
    ) -> None:
        if align not in (None, *ALIGNMENTS):
            raise InputError(f"`align` must be one of {', '.join(ALIGNMENTS)}")
        self.results = apply_calibration(refresh_results(results), needs_fans=True)
        self.markings, self.recordings = Markings(self.results), self.results.record.recordings
        self.requested_align, self.align = align, align or "bite-plane"
        self.normalise, self.inferred = normalise, inferred
        self.unit = "px" if all(map(find_missing_calibration, self.recordings)) else "mm"
        self.speakers: dict[str, list[RecordingResult]] = collections.defaultdict(list)
        for result in self.recordings:
            self.speakers[result.speaker].append(result)
        # A caller may pass an uncalibrated copy of a result, such as one from `trace`.
        self._results_by_stem = {result.file_stem: result for result in self.recordings}
        self.contour_cache = ContourCache(self.results)
        self._screens: dict[str, ScreenGeometry | None] = {}
        self._alignments: dict[object, np.ndarray] = {}
        self._references: dict[str, RecordingResult | None] = {}
        self._logged_problems: set[str] = set()

    def copy_in_pixels(self) -> Study:
        """Return a copy of the study whose unit is `"px"`, which every recording has."""
        study = Study(
            self.results,
            align=self.requested_align,
            normalise=self.normalise,
            inferred=self.inferred,
        )
        study.unit = "px"
        return study

    def has_unit(self, result: RecordingResult) -> bool:
        """Return whether a recording can be expressed in the study's unit.

        Args:
            result: One of `recordings`.

        Returns:
            False if the study is in millimetres and the recording has no scale or no origin.
        """
        return self.get_unit_loss(result) is None

    def get_unit_loss(self, result: RecordingResult) -> str | None:
        """Return why a recording cannot be expressed in the study's unit.

        Args:
            result: One of `recordings`.

        Returns:
            `"no scale"` or `"no origin"`, or None if it can be.
        """
        result = self._results_by_stem[result.file_stem]
        return None if self.unit == "px" else find_missing_calibration(result)

    def get_screen_geometry(self, result: RecordingResult) -> ScreenGeometry | None:
        """Return the orientation and position of the tongue in a recording's frames.

        Args:
            result: One of `recordings`.

        Returns:
            The geometry, or None if no frame has a tongue.
        """
        if result.file_stem not in self._screens:
            chunk = find_first_tongue_chunk(self.contour_cache.get_chunks(result))
            screen = None if chunk is None else ScreenGeometry.from_contours(chunk)
            self._screens[result.file_stem] = screen
        return self._screens[result.file_stem]

    def get_origin(self, result: RecordingResult) -> np.ndarray | None:
        """Return the probe's origin: the stated or marked one, or else the apex of the fan.

        Args:
            result: One of `recordings`.

        Returns:
            The `[2]` origin in pixels, or None if it is not known to within 2 mm.
        """
        origin_px = get_calibration(self._results_by_stem[result.file_stem]).origin_px
        return None if origin_px is None else np.array(origin_px)

    def has_same_screen(self, lhs: RecordingResult, rhs: RecordingResult) -> bool:
        """Return whether the pixels of two recordings have the same geometry.

        Args:
            lhs: One of `recordings`.
            rhs: Another of `recordings`.

        Returns:
            False if their scales or fans differ or, where a fan is unclear, their views do.
        """
        if lhs.scale != rhs.scale:
            return False
        sectors = [get_calibration(result).layout.sector for result in (lhs, rhs)]
        if all(sectors):
            return sectors[0] == sectors[1]
        lhs_screen, rhs_screen = self.get_screen_geometry(lhs), self.get_screen_geometry(rhs)
        return not (lhs_screen and rhs_screen) or lhs_screen.is_similar_to(rhs_screen)

    def to_probe_coordinates(
        self, result: RecordingResult, pixels: np.ndarray, axis_signs: np.ndarray
    ) -> np.ndarray:
        """Convert pixels to coordinates relative to the probe, before any alignment.

        Args:
            result: One of `recordings`. If its origin is unknown, zero is the top-left pixel.
            pixels: `[..., 2]` points in the recording's frames.
            axis_signs: The signs of x and y, broadcastable to `pixels`.

        Returns:
            `[..., 2]` points in the study's unit, or NaN if the recording lacks that unit.
        """
        result = self._results_by_stem[result.file_stem]
        scale = result.scale if self.unit == "mm" else None
        pixel_size = scale.mm_per_px if scale else get_pixel_shape(result)
        origin = self.get_origin(result)
        offsets = pixels if origin is None else pixels - origin
        return offsets * (axis_signs * pixel_size if self.has_unit(result) else np.nan)

    def find_marked_curve(
        self, result: RecordingResult, marking_type: MarkingType
    ) -> MarkedCurve | None:
        """Find the bite plane or palate that applies to a recording.

        Args:
            result: One of `recordings`.
            marking_type: `"bite_plane"` or `"palate"`.

        Returns:
            The curve in probe coordinates, or None if none is marked.

        Raises:
            InputError: If the curve's block has left the table, or if it was marked on a
                recording of the same block that has another orientation.
        """
        if (marking := self.markings.find_marking(result, marking_type)) is None:
            return None
        marking_name = marking_type.replace("_", " ")
        if (reference := self.markings.find_reference_result(marking, result)) is None:
            raise InputError(
                f"the {marking_name} of {result.source} was marked in a block that is no longer in "
                "the table; restore that recording, mark it again, or `clear` it"
            )
        reference = reference if self.has_unit(reference) else result
        axis_signs = self.get_axis_signs(reference)
        is_same_block = (reference.speaker, reference.block) == (result.speaker, result.block)
        if is_same_block and (axis_signs != self.get_axis_signs(result)).any():
            raise InputError(
                f"{reference.source}, on which the {marking_name} is marked, was traced with its "
                f"tip or probe on the other side from {result.source}; give it the correct `tip` "
                "in the manifest or, if it is mirrored, a block of its own"
            )
        points = self.to_probe_coordinates(reference, np.array(marking.points), axis_signs)
        return MarkedCurve(points if points[0, 0] < points[-1, 0] else points[::-1], reference)

    def get_axis_signs(self, result: RecordingResult) -> np.ndarray:
        """Return the signs that convert a recording's pixel axes to the study's.

        Args:
            result: One of `recordings`. If it has no tongue, as with a bite plate, it takes the
                orientation of its block, or else of its speaker.

        Returns:
            The `[2]` signs of x and y.
        """
        speaker_results = self.speakers[result.speaker]
        block = (other for other in speaker_results if other.block == result.block)
        candidates = itertools.chain([result], block, speaker_results)
        screen = next(filter(None, map(self.get_screen_geometry, candidates)), None)
        return screen.axis_signs if screen else DEFAULT_AXIS_SIGNS

    def _get_reference(self, speaker: str) -> RecordingResult | None:
        """Return the recording with the speaker's first bite plane, or else the first palate."""
        if speaker not in self._references:
            candidates = (
                curve.result if curve.result.speaker == speaker else result
                for marking_type in REFERENCE_MARKING_TYPES[: 1 + (self.align == "palate")]
                for result in filter(self.has_unit, self.speakers[speaker])
                if (curve := self.find_marked_curve(result, marking_type))
            )
            self._references[speaker] = next(candidates, None)
        return self._references[speaker]

    def _compute_levelling(self, result: RecordingResult) -> tuple[np.ndarray, float]:
        """Return the rotation that makes the bite plane horizontal, and the plane's new height."""
        if (plane := self.find_marked_curve(result, "bite_plane")) is None:
            return np.eye(3), 0.0
        dx, dy = plane.points[1] - plane.points[0]
        rotation = build_rotation(-np.arctan2(dy, dx))
        return rotation, transform_points(plane.points, rotation)[0, 1]

    def _get_alignment(self, result: RecordingResult) -> np.ndarray:
        """Return the 3×3 transform from a recording's probe coordinates to its speaker's."""
        if self.align == "none" or not self.has_unit(result):
            return np.eye(3)
        reference = self._get_reference(result.speaker)
        if self.requested_align is None and reference is None:
            return np.eye(3)
        marking_type: MarkingType = "palate" if self.align == "palate" else "bite_plane"
        curve = self.find_marked_curve(result, marking_type)
        reference_curve = reference and self.find_marked_curve(reference, marking_type)
        if not (curve and reference_curve and reference):
            unmarked_result = reference if curve and reference else result
            raise InputError(
                f"{unmarked_result.source} has no {marking_type.replace('_', ' ')}, so it cannot "
                "be aligned with the speaker's other recordings; mark one for its block, or choose "
                "another `align`"
            )
        if (key := (result.speaker, curve.points.tobytes())) not in self._alignments:
            rotation, reference_height = self._compute_levelling(reference)
            if marking_type == "palate":
                self._alignments[key] = rotation @ self._align_palates(curve, reference_curve)
            else:
                rotation, height = self._compute_levelling(result)
                self._alignments[key] = build_translation(0, reference_height - height) @ rotation
        return self._alignments[key]

    def _align_palates(self, moving: MarkedCurve, fixed: MarkedCurve) -> np.ndarray:
        """Return the transform that registers `moving` to `fixed`, and log its residual."""
        matrix = fit_rigid_transform(moving.points, fixed.points)
        if not np.array_equal(moving.points, fixed.points):
            aligned_points = resample_curves(transform_points(moving.points, matrix))
            fixed_points = resample_curves(fixed.points)
            logger.info(
                "%s: rotated by %.1f°, its palate lies %.1f %s from that of %s",
                moving.result.source,
                np.degrees(np.arctan2(matrix[1, 0], matrix[0, 0])),
                compute_contour_distances(aligned_points[None], fixed_points[None])[0][0],
                self.unit,
                fixed.result.source,
            )
        return matrix

    def _list_speech_recordings(self, speaker: str) -> list[RecordingResult]:
        """Return a speaker's recordings, except those with a palate or bite plane but no tier."""
        reference_markings = (
            marking
            for marking in self.markings.content.markings
            if marking.marking_type in REFERENCE_MARKING_TYPES
        )
        marked_stems = {
            result.file_stem
            for result in map(self.markings.find_source_result, reference_markings)
            if result
        }
        recordings = list(filter(self.has_unit, self.speakers[speaker]))
        speech_recordings = [
            result for result in recordings if result.tiers or result.file_stem not in marked_stems
        ]
        return speech_recordings or recordings

    @functools.cached_property
    def _normalisation_matrices(self) -> dict[str, np.ndarray]:
        """The transform that gives each speaker's mean contour the study's centre and size."""

        def iter_aligned_chunks(speaker: str) -> Iterator[Contours]:
            for result in self._list_speech_recordings(speaker):
                yield from self._transform_chunks(result, self._get_alignment(result))

        return compute_normalisations({name: iter_aligned_chunks(name) for name in self.speakers})

    def get_transform(self, result: RecordingResult, speaker: str | None = None) -> np.ndarray:
        """Return the transform from a recording's probe coordinates to the study's.

        Args:
            result: One of `recordings`.
            speaker: The speaker whose normalisation applies. Defaults to the recording's.

        Returns:
            A `[3, 3]` homogeneous matrix: the alignment, followed by any normalisation.
        """
        normalisations = self._normalisation_matrices if self.normalise else {}
        normalisation = normalisations.get(speaker or result.speaker, np.eye(3))
        return normalisation @ self._get_alignment(result)

    def iter_chunks(
        self, result: RecordingResult, *, keep_unseen: bool = False
    ) -> Iterator[Contours]:
        """Iterate over a recording's corrected contours in the study's coordinates.

        Args:
            result: One of `recordings`.
            keep_unseen: Keep the coordinates of unseen points, even if `inferred` is not set.

        Returns:
            Chunks of consecutive rows. Unseen points are NaN unless `inferred` is set. Frames
            with another depth or screen layout than the calibrated one are NaN.
        """
        result = self._results_by_stem[result.file_stem]
        for problem in list_calibration_problems(result):
            if problem not in self._logged_problems:
                self._logged_problems.add(problem)
                logger.warning("warning: %s: %s", result.source, problem)
        return self._transform_chunks(result, self.get_transform(result), keep_unseen=keep_unseen)

    def _transform_chunks(
        self, result: RecordingResult, matrix: np.ndarray, *, keep_unseen: bool = False
    ) -> Iterator[Contours]:
        for chunk in self.contour_cache.get_chunks(result):
            axis_signs = compute_axis_signs(chunk)[:, None]
            chunk = chunk if self.inferred or keep_unseen else mask_unseen_points(chunk)
            points, landmarks = (
                transform_points(self.to_probe_coordinates(result, pixels, axis_signs), matrix)
                for pixels in (chunk.points, chunk.landmarks)
            )
            is_uncalibrated = get_calibration(result).is_uncalibrated(chunk.frame)
            points[is_uncalibrated] = landmarks[is_uncalibrated] = np.nan
            yield dataclasses.replace(
                chunk,
                points=points.astype(np.float32),
                landmarks=landmarks.astype(np.float32),
                scale=None,
            )

    def get_palate(self, result: RecordingResult) -> np.ndarray | None:
        """Return the palate that applies to a recording, in the study's coordinates.

        Args:
            result: One of `recordings`.

        Returns:
            `[points, 2]` coordinates from back to front, or None if no palate is marked.
        """
        if (palate := self.find_marked_curve(result, "palate")) is None:
            return None
        return transform_points(palate.points, self.get_transform(palate.result, result.speaker))


def as_study(study: Study | Results | str | Path) -> Study:
    return study if isinstance(study, Study) else Study(study)
