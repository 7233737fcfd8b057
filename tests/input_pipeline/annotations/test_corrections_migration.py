import json
import os
import time

import numpy as np
import pytest

from input_pipeline.annotations.corrected_frames import (
    extract_corrected_frames,
    get_visible_landmarks,
)
from input_pipeline.annotations.corrections import ImageReference, read_corrections_file
from input_pipeline.annotations.corrections_migration import migrate_corrections_file
from input_pipeline.errors import InputError
from input_pipeline.recordings.images import read_image
from input_pipeline.utils.fingerprints import get_file_fingerprint
from tests.helpers import write_image

FRAMES = np.arange(3, dtype=np.uint8)[:, None, None] * np.ones((16, 16), np.uint8)
LANDMARKS = [[index, 5] for index in range(14)]


@pytest.fixture
def recording_path(tmp_path):
    (tmp_path / "lab").mkdir()
    np.save(tmp_path / "lab/clip.npy", FRAMES)
    return tmp_path / "lab/clip.npy"


def write_format_1_file(directory, recording_path):
    """Write a file that corrects frame 1, and marks frame 2 as having no tongue."""
    frames = {1: LANDMARKS, 2: None}
    path = directory / "clip.corrections.json"
    path.write_text(
        json.dumps({"format_version": 1, "recording": str(recording_path), "frames": frames})
    )
    return path


def test_extract_corrected_frames_format_1_file_gives_image_and_landmarks(tmp_path, recording_path):
    path = write_format_1_file(tmp_path, recording_path)
    ((image_path, origin),) = extract_corrected_frames([path])
    np.testing.assert_array_equal(read_image(image_path), FRAMES[1])
    np.testing.assert_array_equal(get_visible_landmarks(origin.annotation), LANDMARKS)


def test_migrate_corrections_file_image_directory_fingerprints_corrected_images(tmp_path):
    paths = [
        write_image(tmp_path / f"lab/{index}.png", frame) for index, frame in enumerate(FRAMES)
    ]
    file = read_corrections_file(write_format_1_file(tmp_path, tmp_path / "lab"))
    assert migrate_corrections_file(file).document.images == {
        index: ImageReference(paths[index].name, get_file_fingerprint(paths[index]))
        for index in (1, 2)
    }


def test_migrate_corrections_file_moved_with_recording_uses_sibling(recording_path):
    file = read_corrections_file(write_format_1_file(recording_path.parent, r"D:\lab\clip.npy"))
    document = migrate_corrections_file(file).document
    assert document.fingerprint == get_file_fingerprint(recording_path)
    assert document.frames == file.document.frames


def test_migrate_corrections_file_modified_or_missing_recording_raises(tmp_path, recording_path):
    file = read_corrections_file(write_format_1_file(tmp_path, recording_path))
    os.utime(recording_path, (time.time() + 10,) * 2)
    with pytest.raises(InputError, match=r"clip\.npy has changed"):
        migrate_corrections_file(file)
    recording_path.unlink()
    with pytest.raises(InputError, match=r"clip\.npy is missing"):
        migrate_corrections_file(file)
