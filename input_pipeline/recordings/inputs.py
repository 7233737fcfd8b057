"""Discovery and opening of the recordings that paths and glob patterns refer to."""

import glob
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from input_pipeline.errors import InputError, escape_invalid_utf8, wrap_decode_errors
from input_pipeline.recordings.arrays import ArrayRecording
from input_pipeline.recordings.images import (
    IMAGE_SUFFIXES,
    ImageSequencePath,
    ImageStackRecording,
    StillImageRecording,
    get_natural_sort_key,
    is_dicom,
    is_image,
    is_image_stack,
    list_images,
)
from input_pipeline.recordings.recording import Recording
from input_pipeline.recordings.sidecars import RESULTS_SUFFIX
from input_pipeline.recordings.ult import RawUltrasoundRecording
from input_pipeline.recordings.video import VideoRecording, has_video_stream
from input_pipeline.utils.provenance import is_generated_output

logger = logging.getLogger(__name__)

type Inputs = str | Path | Iterable[str | Path]
type RecordingFormat = Literal["images", "ult", "array", "dicom", "video"]

# An unreadable file with one of these suffixes is an error. Other files are probed for video.
VIDEO_SUFFIXES = {
    *(".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".wmv", ".asf", ".3gp", ".3g2", ".mxf"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".mts", ".m2ts", ".ts", ".flv", ".dv", ".ogv"),
}
NON_VIDEO_SUFFIXES = {".wav", ".txt", ".param", ".textgrid", ".csv", ".tsv", ".json", ".parquet"}
TIMES_SUFFIX = ".times.npy"
MIN_ARRAY_FRAME_SIZE = 16  # a discovered array with smaller frames is assumed to hold measurements


def detect_recording_format(path: Path) -> RecordingFormat:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in IMAGE_SUFFIXES:
        return "images"
    if suffix == ".ult":
        return "ult"
    if suffix == ".npy":
        return "array"
    return "dicom" if is_dicom(path) else "video"


def open_recording(
    source: str | Path | np.ndarray, colour: bool = False, depth_mm: float | None = None
) -> Recording:
    """Open a recording with the reader for its format.

    Args:
        source: A video, `.ult`, DICOM or `.npy` file, an image, a directory of images, or an array
            of frames.
        colour: Whether frames are RGB instead of greyscale.
        depth_mm: For a `.ult` file, the scan depth to use instead of its parameter file's.

    Raises:
        InputError: The source is missing or unreadable.
    """
    if not isinstance(source, str | os.PathLike):
        return ArrayRecording(source, colour=colour)
    path = source if isinstance(source, Path) else Path(source)
    check_utf8_name(path)
    with wrap_decode_errors(path, "cannot be read"):
        if not path.exists():
            reason = (
                "the link's target is missing" if path.is_symlink() else "no such file or directory"
            )
            raise InputError(f"{path}: {reason}")
        match detect_recording_format(path):
            case "images":
                if (
                    not path.is_dir()
                    and (stack := ImageStackRecording(path, colour)).frame_count != 1
                ):
                    return stack
                recording = StillImageRecording(path, colour)
                for image_path in recording.paths:
                    check_utf8_name(image_path)
                return recording
            case "ult":
                return RawUltrasoundRecording(path, colour, depth_mm)
            case "array":
                return ArrayRecording(open_array_memmap(path), source=str(path), colour=colour)
            case "dicom":
                # Imported here because pydicom is slow to import.
                from input_pipeline.recordings.dicom import DicomRecording

                return DicomRecording(path, colour)
            case "video":
                return VideoRecording(path, colour)


def check_utf8_name(path: Path) -> None:
    """Reject a path that is not valid UTF-8, which tables and records could not store."""
    if escape_invalid_utf8(path.absolute()) != str(path.absolute()):
        raise InputError(
            f"{escape_invalid_utf8(path.absolute())}: the name is not valid UTF-8; rename the file"
        )


def open_array_memmap(path: Path) -> np.ndarray:
    with wrap_decode_errors(path, "not a numeric NumPy array"):
        return np.lib.format.open_memmap(path, "r")


def as_input_iterable(inputs: Inputs) -> Iterable[str | Path]:
    return [inputs] if isinstance(inputs, str | Path) else inputs


def find_recordings(inputs: Inputs, group_image_sequences: bool = False) -> list[Path]:
    """Expand glob patterns and directories into recording paths, without duplicates.

    An input that matches nothing is kept, so that opening it reports the error.

    Args:
        inputs: One or more files, directories or glob patterns.
        group_image_sequences: Combine individually listed images into one `ImageSequencePath` per
            directory.
    """
    input_paths = [
        name if isinstance(name, Path) else Path(name) for name in as_input_iterable(inputs)
    ]
    # Skip macOS AppleDouble files, unless there is no other input.
    input_paths = [path for path in input_paths if not path.name.startswith("._")] or input_paths
    paths = deduplicate_paths(
        [path for input_path in input_paths for path in expand_input(input_path) or [input_path]]
    )
    # Drop each image that is already a frame of a directory among the recordings.
    image_directories = {path.parent for path in paths if is_image(path)}
    directory_ids = set(map(get_file_id, filter(Path.is_dir, paths)))
    frame_paths = {
        image_path
        for directory in image_directories
        if get_file_id(directory) in directory_ids and os.access(directory, os.R_OK)
        for image_path in list_images(directory)
    }
    paths = [path for path in paths if path not in frame_paths]
    return group_into_image_sequences(paths) if group_image_sequences else paths


def expand_glob(pattern: Path) -> list[Path]:
    """Return the paths that match `pattern`, as Windows shells leave globbing to the program."""
    if os.path.lexists(pattern):
        return [pattern]
    matches = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
    return sorted(map(Path, matches), key=get_natural_sort_key)


def expand_input(input_path: Path) -> list[Path]:
    """Return the recordings that a file, a directory or a glob pattern refers to."""
    if os.path.lexists(input_path):
        if input_path.is_dir() and not isinstance(input_path, ImageSequencePath):
            return find_recordings_in_directory(input_path)
        return [input_path]
    recording_paths, searched_directories = [], set[Path]()
    for path in expand_glob(input_path):
        is_result = any(component.endswith(RESULTS_SUFFIX) for component in path.parts)
        is_searched = not searched_directories.isdisjoint(path.parents)
        if is_result or (is_searched and not is_image(path)):
            continue
        if path.is_dir():
            searched_directories.add(path)
            recording_paths += find_recordings_in_directory(path)
        elif (is_image(path) and not is_generated_output(path)) or is_recording(path):
            recording_paths.append(path)
    return recording_paths


def get_file_id(path: Path) -> object:
    """Return a hashable ID that is equal for all paths and links to the same file."""
    try:
        stat = path.stat()
    except (OSError, ValueError):
        return path.absolute()
    return (stat.st_dev, stat.st_ino) if stat.st_ino else path.resolve()


def deduplicate_paths(paths: list[Path]) -> list[Path]:
    """Keep one path per file, preferring a path that is not a symbolic link."""
    paths_by_id: dict[object, Path] = {}
    for path in paths:
        previous_path = paths_by_id.setdefault(file_id := get_file_id(path), path)
        if previous_path != path and is_symlinked(previous_path) and not is_symlinked(path):
            paths_by_id[file_id] = path
    return list(paths_by_id.values())


def is_symlinked(path: Path) -> bool:
    return path.is_symlink() or path.parent.is_symlink()


def group_into_image_sequences(paths: list[Path]) -> list[Path]:
    groups: dict[object, list[Path]] = {}
    for path in paths:
        is_frame = is_image(path) and path.is_file() and not is_image_stack(path)
        groups.setdefault(get_file_id(path.parent) if is_frame else path, []).append(path)
    return [
        ImageSequencePath(group[0].parent, sorted(group, key=get_natural_sort_key))
        if len(group) > 1
        else group[0]
        for group in groups.values()
    ]


def is_recording(path: Path) -> bool:
    """Return whether a file discovered by a search, not listed explicitly, is a recording."""
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return is_image_stack(path) and not is_generated_output(path)
    if is_generated_output(path):
        return False
    if suffix == ".npy":
        return is_frame_array(path)
    if suffix in VIDEO_SUFFIXES or suffix == ".ult":
        return True
    return suffix not in NON_VIDEO_SUFFIXES and (is_dicom(path) or has_video_stream(path))


def is_frame_array(path: Path) -> bool:
    """Return whether a `.npy` file is a stack of frames.

    A 2-D array may be a table of measurements, so it is opened only if it is listed explicitly.
    """
    try:
        shape = open_array_memmap(path).shape
    except InputError:
        return True  # opening it reports the error
    if len(shape) in (3, 4) and min(shape[1:3]) >= MIN_ARRAY_FRAME_SIZE:
        return True
    if not path.name.endswith(TIMES_SUFFIX) and not path.with_suffix(TIMES_SUFFIX).exists():
        logger.warning(
            "warning: skipped %s: its shape is %s, expected [frames, height, width] with a height "
            "and width of at least %d",
            path,
            list(shape),
            MIN_ARRAY_FRAME_SIZE,
        )
    return False


def find_recordings_in_directory(
    directory: Path, ancestor_ids: frozenset[object] = frozenset()
) -> list[Path]:
    """Search `directory` recursively.

    The images of a directory form one recording, unless the directory contains recording files.
    """
    try:
        entries = sorted(sorted(directory.iterdir()), key=get_natural_sort_key)
    except OSError:
        return [directory]  # opening it reports the error
    entries = [
        path for path in entries if not path.name.startswith(".") and path.suffix != RESULTS_SUFFIX
    ]
    recording_paths = [path for path in entries if not path.is_dir() and is_recording(path)]
    if image_paths := list_images(directory):
        if recording_paths:
            logger.warning(
                "warning: skipped %d images that share a directory with recordings, such as %s",
                len(image_paths),
                image_paths[0],
            )
        recording_paths = recording_paths or [directory]
    ancestor_ids |= {get_file_id(directory)}
    subdirectories = [
        path
        for path in entries
        if path.is_dir()
        # A symbolic link may point to a directory on the search path, or to an ancestor.
        and get_file_id(path) not in ancestor_ids
        and not directory.resolve().is_relative_to(path.resolve())
    ]
    return recording_paths + [
        path
        for subdirectory in subdirectories
        for path in find_recordings_in_directory(subdirectory, ancestor_ids)
    ]
