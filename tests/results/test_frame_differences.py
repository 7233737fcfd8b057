import numpy as np
import pytest

from daft_jax.corpus.tracing import trace
from daft_jax.results.frame_differences import (
    find_repeats,
    get_differences_path,
    load_pixel_differences,
    load_repeated_frames,
)
from daft_jax.tracking.settings import TraceSettings
from tests.helpers import make_tongue_frame


def test_find_repeats_with_slow_movement_flags_only_repeated_frames():
    differences = np.array(
        [np.nan, 2.2, 0.3, 2.7, 0.1, 0.1, 2.6, 2.5, 2.5, 6.6, 6.8, 0.9, 5.7, 2.4]
    )
    assert np.flatnonzero(find_repeats(differences)).tolist() == [2, 4, 5, 11]


def test_load_pixel_differences_from_cache_or_recording_returns_same_norms(tmp_path):
    source_indices = (0, 1, 1, 2, 3, 3, 3, 4)
    frames = np.array([make_tongue_frame(index / 50, index)[0] for index in source_indices])
    np.save(tmp_path / "a.npy", frames)
    results = trace(tmp_path / "a.npy", tmp_path / "t.csv", settings=TraceSettings(frame_rate=50))
    expected = np.linalg.norm(np.diff(frames.astype(float), axis=0), axis=(1, 2))
    result, backup_path = results.choose(None), tmp_path / "backup.npz"

    get_differences_path(results, result).rename(backup_path)
    assert load_pixel_differences(results, result)[1:] == pytest.approx(expected)

    backup_path.rename(get_differences_path(results, result))
    (tmp_path / "a.npy").unlink()
    assert load_pixel_differences(results, result)[1:] == pytest.approx(expected)
    assert load_repeated_frames(results, result).tolist() == [2, 5, 6]
