"""Raw scanline recordings (`.ult`) from Articulate Assistant Advanced and UltraSuite."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import override

import cv2
import numpy as np

from input_pipeline.errors import InputError, wrap_decode_errors
from input_pipeline.geometry.scanlines import ScanGeometry
from input_pipeline.recordings.bit_depth import convert_channels
from input_pipeline.recordings.recording import (
    Frame,
    FrameFilter,
    Recording,
    Scale,
    accept_all_frames,
    check_frame_size,
)
from input_pipeline.recordings.sidecars import find_sidecar
from input_pipeline.utils.delimited_text import parse_number, read_text

PARAMETER_SUFFIXES = (".param", "US.txt")
PLAUSIBLE_DEPTH_RANGE_MM = (50, 250)  # a shallower scan cannot reach the tongue from the chin


@dataclass(frozen=True)
class ScanParameters:
    """The contents of a `.ult` file's parameter file."""

    lines: int  # scanlines per frame
    samples: int  # samples per scanline
    zero_offset: float  # samples from the fan's origin to the first sample
    line_angle: float  # radians between scanlines
    samples_per_mm: float
    frame_rate: float
    first_time_s: float
    probe_type: float  # 0 is a radial probe; other values are undocumented

    @property
    def depth_mm(self) -> float:
        return self.samples / self.samples_per_mm

    @property
    def has_plausible_depth(self) -> bool:
        return PLAUSIBLE_DEPTH_RANGE_MM[0] <= self.depth_mm <= PLAUSIBLE_DEPTH_RANGE_MM[1]

    @property
    def geometry(self) -> ScanGeometry:
        return ScanGeometry(self.lines, self.samples, self.zero_offset, self.line_angle)


def read_parameters(path: Path, depth_mm: float | None = None) -> ScanParameters:
    """Read a file of `Key=value` lines. `depth_mm` overrides the depth that the file implies."""
    entries: dict[str, set[str]] = {}
    for line in read_text(path).splitlines():
        key, _, text = line.partition("=")
        entries.setdefault(key.strip().casefold(), set()).add(text.strip())

    def get_value(key: str, lower_bound: float = 0, default: float | None = None) -> float:
        values = {parse_number(text, f"{path}, {key}") for text in entries.get(key.casefold(), ())}
        if len(values) > 1:
            conflicts = ", ".join(f"{value:g}" for value in sorted(values))
            raise InputError(f"{path}: {key} has several values ({conflicts}), expected one")
        value = values.pop() if values else default
        if value is None or math.isnan(value):
            raise InputError(f"{path}: {key} is missing; expected a line {key}=NUMBER")
        if value <= lower_bound:
            raise InputError(f"{path}: {key} is {value:g}, expected more than {lower_bound:g}")
        return value

    if (bit_depth := get_value("BitsPerPixel", default=8)) != 8:
        raise InputError(f"{path}: BitsPerPixel is {bit_depth:g}, but only 8 is supported")
    line_count, sample_count = get_value("NumVectors", 1), get_value("PixPerVector", 1)
    line_angle = get_value("Angle")
    if line_count % 1 or sample_count % 1:
        raise InputError(
            f"{path}: NumVectors is {line_count:g} and PixPerVector is {sample_count:g}, "
            "expected integers"
        )
    check_frame_size(path, int(sample_count), int(line_count))
    if line_angle * (line_count - 1) > math.pi:
        raise InputError(
            f"{path}: Angle={line_angle:g} gives a fan of over 180°; expected the angle between "
            "scanlines in radians"
        )
    return ScanParameters(
        int(line_count),
        int(sample_count),
        get_value("ZeroOffset", lower_bound=-1),
        line_angle,
        sample_count / depth_mm if depth_mm else get_value("PixelsPerMm"),
        get_value("FramesPerSec"),
        get_value("TimeInSecsOfFirstFrame", lower_bound=-math.inf),
        get_value("Kind", lower_bound=-1, default=0),
    )


def read_scan_geometry(path: Path) -> ScanGeometry | None:
    """Return the geometry in the parameter file of a `.ult` file, or None if there is none."""
    parameter_file = path.suffix.lower() == ".ult" and find_sidecar(path, *PARAMETER_SUFFIXES)
    # The geometry does not depend on the depth, and passing one makes PixelsPerMm optional.
    return read_parameters(parameter_file, depth_mm=1).geometry if parameter_file else None


def read_valid_depth(path: Path) -> float | None:
    """Return the depth in mm that a `.ult` file's parameters imply, or None unless plausible."""
    with contextlib.suppress(InputError, OSError):  # opening the recording reports the error
        parameter_file = path.suffix.lower() == ".ult" and find_sidecar(path, *PARAMETER_SUFFIXES)
        if parameter_file and (parameters := read_parameters(parameter_file)).has_plausible_depth:
            return parameters.depth_mm
    return None


class RawUltrasoundRecording(Recording):
    """A `.ult` file, scan-converted with the probe at the bottom and scanline 0 on the left."""

    def __init__(self, path: Path, colour: bool = False, depth_mm: float | None = None) -> None:
        self.source, self._path, self._colour = str(path), path, colour
        self.parameter_file = find_sidecar(path, *PARAMETER_SUFFIXES)
        if self.parameter_file is None:
            raise InputError(
                f"{path}: no parameter file; expected {path.stem}.param or {path.stem}US.txt in "
                "the same directory"
            )
        parameters = self.parameters = read_parameters(self.parameter_file, depth_mm)
        byte_count = path.stat().st_size
        self.frame_count, remainder = divmod(byte_count, parameters.lines * parameters.samples)
        if remainder or not self.frame_count:
            raise InputError(
                f"{path} has {byte_count} bytes, expected a whole number of frames of "
                f"{parameters.lines}×{parameters.samples}; the file is truncated, or "
                f"{self.parameter_file.name} belongs to another recording"
            )
        if parameters.probe_type:
            self.log_warning(
                f"Kind={parameters.probe_type:g} is undocumented; assuming a radial probe (Kind=0)"
            )
        samples_per_px, apex = parameters.geometry.samples_per_px, parameters.geometry.apex
        y, x = np.mgrid[: apex[1] + 1, : 2 * apex[0] + 1]
        sample_indices, line_indices = parameters.geometry.to_scan(x, y)
        self._remap_indices = sample_indices.astype(np.float32), line_indices.astype(np.float32)
        self._blur_size = 2 * int(samples_per_px / 2 + 0.25) + 1  # anti-aliasing along a scanline
        min_depth_mm, max_depth_mm = PLAUSIBLE_DEPTH_RANGE_MM
        if depth_mm or parameters.has_plausible_depth:
            mm_per_px = samples_per_px / parameters.samples_per_mm
            self.scale = Scale((mm_per_px, mm_per_px), apex, origin_is_probe=True)
            self.metadata = {"depth_mm": round(parameters.depth_mm, 2)}
        else:
            self.log_warning(
                f"no scale in millimetres: {self.parameter_file.name} implies a depth of "
                f"{parameters.depth_mm:.0f} mm, expected {min_depth_mm} to {max_depth_mm} mm; "
                "set `depth_mm` to the true depth"
            )

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        times_s, shape = self.read_times(), (self.parameters.lines, self.parameters.samples)
        with wrap_decode_errors(self._path, "cannot be read"), self._path.open("rb") as file:
            for frame_index in filter(frame_filter, range(len(times_s))):
                # Map one frame at a time: a map of the entire file would stay resident once read.
                scanlines = np.memmap(file, np.uint8, "r", frame_index * math.prod(shape), shape)
                blurred_scanlines = cv2.blur(scanlines, (self._blur_size, 1))
                image = cv2.remap(blurred_scanlines, *self._remap_indices, cv2.INTER_LINEAR)
                pixels = convert_channels(image, self._colour)
                yield Frame(self.source, frame_index, times_s[frame_index], pixels)

    @override
    def read_times(self) -> np.ndarray:
        parameters = self.parameters
        return parameters.first_time_s + np.arange(self.frame_count or 0) / parameters.frame_rate
