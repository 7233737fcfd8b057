"""Recordings of images: a single image, a directory of images, or the pages of one file."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import override

import numpy as np

from input_pipeline.errors import InputError
from input_pipeline.recordings.bit_depth import (
    IntensityRange,
    convert_channels,
    get_sample_frame_indices,
    to_uint8,
)
from input_pipeline.recordings.pages import TIFF_SUFFIXES, open_pages
from input_pipeline.recordings.recording import Frame, FrameFilter, Recording, accept_all_frames
from input_pipeline.utils.provenance import is_generated_output

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".webp", *TIFF_SUFFIXES}
DICOM_SUFFIXES = {".dcm", ".dicom"}


class ImageSequencePath(Path):
    """The path of a directory, restricted to the images in `image_paths`."""

    def __init__(self, directory: Path, image_paths: Sequence[Path] = ()) -> None:
        super().__init__(directory)
        self.image_paths = list(image_paths)

    @override
    def with_segments(self, *segments: str | os.PathLike[str]) -> Path:  # type: ignore[override]
        """Return a plain `Path`, so that derived paths do not inherit the restriction."""
        return Path(*segments)

    @override
    def __reduce__(self) -> tuple[type, tuple[Path, list[Path]]]:
        return ImageSequencePath, (Path(self), self.image_paths)


def get_natural_sort_key(path: Path) -> list[str | int]:
    """Return a case-insensitive key that sorts `img2` before `img10`."""
    tokens = re.split(r"(\d+)", path.as_posix().casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def is_image_stack(path: Path) -> bool:
    """Return whether `path` is a multi-page TIFF, which is a recording by itself."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        with contextlib.suppress(InputError), open_pages(path) as reader:
            return reader.page_count > 1
    return False


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    if path.name.upper() != "DICOMDIR" and path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"  # scanners often write files with no suffix
    return False


def list_images(directory: Path) -> list[Path]:
    """Return the images that are the frames of `directory`, in natural order.

    Image stacks, outputs of daft-jax and symbolic links to sibling images are excluded.
    """
    if isinstance(directory, ImageSequencePath):
        return directory.image_paths
    image_paths = [path for path in directory.iterdir() if is_image(path) and not path.is_dir()]
    real_directory = directory.resolve()
    real_paths = {real_directory / path.name for path in image_paths if not path.is_symlink()}
    frame_paths = [
        path
        for path in image_paths
        if not (path.is_symlink() and path.resolve() in real_paths)
        and not (is_generated_output(path) or is_image_stack(path))
    ]
    return sorted(sorted(frame_paths), key=get_natural_sort_key)


def read_raw_image(path: Path, colour: bool) -> np.ndarray:
    """Read a single-page image at its stored bit depth."""
    with open_pages(path) as reader:
        if reader.page_count > 1:
            raise InputError(
                f"{path} has {reader.page_count} frames, expected a still image; "
                "move it to a separate directory"
            )
        return convert_channels(reader.read_page(0), colour)


def read_image(path: Path, colour: bool = False) -> np.ndarray:
    """Read an image as uint8 `[height, width]`, or as RGB `[height, width, 3]` if `colour`."""
    return to_uint8(read_raw_image(path, colour))


class StillImageRecording(Recording):
    """One still image, or the images of a directory in natural order. Frames have no times.

    High-bit-depth images of the same shape and dtype are assumed to come from one scanner, and
    share an intensity range.
    """

    has_still_images = True

    def __init__(self, path: Path, colour: bool = False) -> None:
        self.source, self._colour = str(path), colour
        self.paths = list_images(path) if path.is_dir() else [path]
        if not self.paths:
            raise InputError(f"{path}: the directory contains no recordings or images")
        self.frame_count = len(self.paths)

    @functools.cached_property
    def _intensity_ranges(self) -> dict[object, IntensityRange]:
        """The intensity range for each (shape, dtype)."""
        ranges_by_format: dict[object, list[IntensityRange]] = {}
        for frame_index in get_sample_frame_indices(len(self.paths)):
            with contextlib.suppress(InputError):  # raised again if that frame is requested
                image = read_raw_image(self.paths[frame_index], self._colour)
                ranges_by_format.setdefault((image.shape, image.dtype), []).append(
                    IntensityRange.from_images([image])
                )
        return {
            image_format: IntensityRange(
                min(black for black, _ in ranges), max(white for _, white in ranges)
            )
            for image_format, ranges in ranges_by_format.items()
        }

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        for frame_index in filter(frame_filter, range(len(self.paths))):
            image = read_raw_image(self.paths[frame_index], self._colour)
            if image.dtype != np.uint8:
                image = to_uint8(image, self._intensity_ranges.get((image.shape, image.dtype)))
            yield Frame(str(self.paths[frame_index]), frame_index, math.nan, image)

    @override
    def read_times(self) -> np.ndarray:
        return np.full(len(self.paths), math.nan)


class ImageStackRecording(Recording):
    """The pages of a TIFF or the frames of an animation, as an image sequence with no times."""

    def __init__(self, path: Path, colour: bool = False) -> None:
        self.source, self._path, self._colour = str(path), path, colour
        with open_pages(path) as reader:
            self.frame_count = self._page_count = reader.page_count

    @functools.cached_property
    def _intensity_range(self) -> IntensityRange:
        with open_pages(self._path) as reader:
            samples = map(reader.read_page, get_sample_frame_indices(reader.page_count))
            return IntensityRange.from_images(
                convert_channels(image, self._colour) for image in samples
            )

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        with open_pages(self._path) as reader:
            height, width = reader.read_page(0).shape[:2]
            for frame_index in filter(frame_filter, range(reader.page_count)):
                image = convert_channels(reader.read_page(frame_index), self._colour)
                if image.shape[:2] != (height, width):
                    raise InputError(
                        f"{self._path}: pages differ in size: frame {frame_index} is "
                        f"{image.shape[1]}×{image.shape[0]}, expected {width}×{height}"
                    )
                pixels = image if image.dtype == np.uint8 else self._intensity_range.to_uint8(image)
                yield Frame(self.source, frame_index, math.nan, pixels)

    @override
    def read_times(self) -> np.ndarray:
        return np.full(self._page_count, math.nan)
