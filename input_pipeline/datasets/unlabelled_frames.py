"""Unlabelled recordings as a memory-mapped file of downscaled frames."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.datasets.examples import compute_dataset_fingerprint
from input_pipeline.errors import InputError
from input_pipeline.recordings.inputs import find_recordings
from input_pipeline.recordings.sidecars import find_sidecar
from input_pipeline.recordings.ult import PARAMETER_SUFFIXES
from input_pipeline.settings import DataConfig
from input_pipeline.utils.cache import get_or_create_entry_path

CACHE_VERSION = 2  # increment when the framing or a reader's decoded pixels change


def list_recordings(data_path: Path) -> list[LabelledFrame]:
    """Return one `LabelledFrame` without labels per recording, so that `split_frames` applies."""
    if not data_path.exists():
        raise InputError(f"{data_path}: no such file or directory")
    # A symlink to a file is not resolved, because its sidecar files are next to the link.
    path = (
        data_path.resolve() if data_path.is_dir() else data_path.parent.resolve() / data_path.name
    )
    root = path if data_path.is_dir() else path.parent
    return [
        LabelledFrame(
            recording,
            recording.relative_to(root).as_posix() if recording != root else recording.name,
        )
        for recording in find_recordings([path])
    ]


def compute_recordings_fingerprint(recordings: list[LabelledFrame], config: DataConfig) -> str:
    """Hash the recordings, their scan parameter files and the framing settings."""
    sidecars = (find_sidecar(recording.image, *PARAMETER_SUFFIXES) for recording in recordings)
    parameter_files = [LabelledFrame(path, "") for path in sidecars if path]
    return compute_dataset_fingerprint(recordings + parameter_files, config)


def memory_map_frames(
    cache_key: str, frames: Iterable[np.ndarray], config: DataConfig
) -> np.ndarray:
    """Return `frames` as a memory-mapped uint8 array, `[frames, height, width, channels]`.

    `frames` is consumed only if the cache has no valid entry for `cache_key`.
    """

    def write_frames(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(frame.tobytes() for frame in frames)

    path = get_or_create_entry_path("frames", f"{CACHE_VERSION}-{cache_key}", write_frames)
    return np.memmap(path, np.uint8, "r").reshape(-1, *config.size, config.channels)
