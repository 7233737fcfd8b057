"""Single-frame and multi-frame DICOM recordings, with the frame times and scale of the header."""

import contextlib
import functools
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import override

import av
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_fragments, parse_basic_offsets
from pydicom.pixels import apply_color_lut, iter_pixels

from input_pipeline.errors import InputError, wrap_decode_errors
from input_pipeline.recordings import dicom_jpeg
from input_pipeline.recordings.bit_depth import (
    IntensityRange,
    convert_channels,
    get_sample_frame_indices,
)
from input_pipeline.recordings.recording import (
    Frame,
    FrameFilter,
    Recording,
    Scale,
    accept_all_frames,
    check_frame_size,
)

REGION_2D, CENTIMETRES = 1, 3  # codes of DICOM PS3.3, C.8.5.5.1
MAX_FRAMES = 10_000_000

dicom_jpeg.register_plugin()


class DicomRecording(Recording):
    def __init__(self, path: Path, colour: bool = False) -> None:
        self.source, self._path, self._colour = str(path), path, colour
        with wrap_decode_errors(path, "not a readable DICOM image"):
            header = self._header = pydicom.dcmread(path, stop_before_pixels=True)
            check_frame_size(path, int(header.Rows), int(header.Columns))
            self.frame_count = self._frame_count = int(header.get("NumberOfFrames") or 1)
            if not 1 <= self._frame_count <= MAX_FRAMES:
                raise InputError(
                    f"{path}: the header declares {self._frame_count} frames, "
                    f"expected 1 to {MAX_FRAMES}"
                )
            self._times_s = get_frame_times(header, self._frame_count)
            if spacing := get_pixel_spacing(header):
                self.scale, self.pixel_aspect = Scale(spacing), spacing[0] / spacing[1]
            elif (aspect := header.get("PixelAspectRatio")) and min(aspect) > 0:
                self.pixel_aspect = aspect[1] / aspect[0]

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        frame_indices = list(filter(frame_filter, range(self._frame_count)))
        for frame_index, image in self._iter_images(frame_indices):
            pixels = image if image.dtype == np.uint8 else self._intensity_range.to_uint8(image)
            yield Frame(self.source, frame_index, self._times_s[frame_index], pixels)

    @override
    def read_times(self) -> np.ndarray:
        return self._times_s

    @functools.cached_property
    def _intensity_range(self) -> IntensityRange:
        return IntensityRange.from_images(
            image for _, image in self._iter_images(get_sample_frame_indices(self._frame_count))
        )

    @functools.cached_property
    def _palette(self) -> np.ndarray:
        """The uint8 RGB colour of each stored value."""
        values = np.arange(2**self._header.BitsStored, dtype=np.uint16)
        colours = apply_color_lut(values, self._header)[:, :3]
        # Entries have 16 bits, but some scanners fill only the low 8.
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)

    def _iter_images(self, frame_indices: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (frame index, image) as a viewer displays it, at the stored bit depth."""
        interpretation, decoded_count = self._header.get("PhotometricInterpretation"), 0
        with wrap_decode_errors(self._path, "the pixel data cannot be decoded"):
            for frame_index, image in zip(
                frame_indices, self._iter_raw_images(frame_indices), strict=False
            ):
                if interpretation == "PALETTE COLOR":
                    image = self._palette.take(image, axis=0, mode="clip")
                elif interpretation == "MONOCHROME1":  # the minimum value is white
                    image = -image if image.dtype.kind == "f" else ~image
                decoded_count += 1
                yield frame_index, convert_channels(image, self._colour)
        if len(frame_indices) == self._frame_count > decoded_count:
            if not decoded_count:
                raise InputError(f"{self._path}: no frame can be decoded")
            self.log_warning(
                f"the file ends after {decoded_count} of the {self._frame_count} frames that its "
                "header declares"
            )

    def _iter_raw_images(self, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
        syntax, index_set = self._header.file_meta.TransferSyntaxUID, set(frame_indices)
        if syntax in uid.MPEGTransferSyntaxes:
            return (
                frame.to_ndarray(format="rgb24")
                for frame_index, frame in enumerate(iter_video_frames(pydicom.dcmread(self._path)))
                if frame_index in index_set
            )
        # pydicom converts YBR to RGB. With `indices=None` it locates all compressed frames in one
        # pass. It cannot read incrementally if the file is deflated or misstates its encoding, or
        # if it must correct the sign of JPEG 2000 samples; those files are loaded whole.
        with contextlib.suppress(ValueError, StopIteration):
            if not syntax.is_deflated:
                is_all = len(index_set) == self._frame_count
                images = iter_pixels(self._path, indices=None if is_all else frame_indices)
                return itertools.chain([next(images)], images)
        return iter_pixels(pydicom.dcmread(self._path), indices=frame_indices)


def iter_video_frames(dataset: pydicom.Dataset) -> Iterator[av.VideoFrame]:
    """Decode MPEG-2, H.264 or HEVC pixel data, which is one video file split into fragments."""
    pixel_data = io.BytesIO(dataset.PixelData)
    parse_basic_offsets(pixel_data)
    video = io.BytesIO(b"".join(generate_fragments(pixel_data)))
    formats = "mov,mpegts,mpeg,mpegvideo,h264,hevc"  # excludes playlists, which name other files
    with av.open(video, "r", options={"format_whitelist": formats}) as container:
        yield from container.decode(video=0)


def get_frame_times(header: pydicom.Dataset, frame_count: int) -> np.ndarray:
    """Return seconds from the first frame, or NaN. The recommended display rate is ignored."""
    steps_ms = np.atleast_1d(np.array(header.get("FrameTimeVector") or [], float))
    if len(steps_ms) == frame_count and (steps_ms[1:] > 0).all():
        return np.cumsum(steps_ms) / 1000
    if (interval_ms := float(header.get("FrameTime") or 0)) > 0:
        return np.arange(frame_count) * (interval_ms / 1000)
    frame_rate = float(header.get("CineRate") or 0)
    return np.arange(frame_count) / (frame_rate if frame_rate > 0 else math.nan)


def get_pixel_spacing(header: pydicom.Dataset) -> tuple[float, float] | None:
    """Return a pixel's (width, height) in mm, or None unless the header has exactly one scale."""
    spacings = {
        (10 * abs(region.PhysicalDeltaX), 10 * abs(region.PhysicalDeltaY))
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("RegionSpatialFormat") == REGION_2D
        and region.get("PhysicalUnitsXDirection") == CENTIMETRES
        and region.get("PhysicalUnitsYDirection") == CENTIMETRES
        # A region that extends past the image was measured before the image was downscaled.
        and region.get("RegionLocationMaxX1", 0) <= header.Columns
        and region.get("RegionLocationMaxY1", 0) <= header.Rows
    }
    if not spacings and (spacing := header.get("PixelSpacing")):
        spacings = {(float(spacing[1]), float(spacing[0]))}
    valid_spacings = [spacing for spacing in spacings if min(spacing) > 0]
    return valid_spacings[0] if len(valid_spacings) == 1 else None
