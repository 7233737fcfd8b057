import os

import numpy as np
import pytest

from daft_jax.localization.regions import load_encoder_inputs
from input_pipeline.datasets.examples import compute_dataset_fingerprint
from input_pipeline.datasets.unlabelled_frames import list_recordings
from input_pipeline.settings import DataConfig


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE_FUNCTIONS = [flip_bit, lambda path: os.truncate(path, 256), lambda path: path.unlink()]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DAFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_frame_cache_damaged_entry_is_rewritten(cache_directory, clip, damage):
    recordings, config = list_recordings(clip), DataConfig(size=(16, 16))
    expected = np.array(load_encoder_inputs(recordings, config))
    damage(*(path for path in cache_directory.glob("frames/*") if not path.suffix))
    np.testing.assert_array_equal(load_encoder_inputs(recordings, config), expected)


def test_frame_cache_older_version_is_ignored(cache_directory, clip):
    recordings, config = list_recordings(clip), DataConfig(size=(16, 16))
    (cache_directory / "frames").mkdir(parents=True)
    fingerprint = compute_dataset_fingerprint(recordings, config)
    (cache_directory / "frames" / f"1-{fingerprint}").write_bytes(bytes(256))
    assert load_encoder_inputs(recordings, config).any()
