import numpy as np
import pytest

from daft_jax.tracking.contours import Contours
from daft_jax.tracking.smoothing import smooth_stream

TIMES_S = np.arange(200) / 120


def smooth_signal(signal, times_s=TIMES_S, confidence=1.0, chunk_size=128):
    """Smooth a scalar signal as contour coordinates, with a standard deviation of 15 ms."""
    contours = Contours.create_blank(len(times_s))
    contours.time_s[:], contours.points[:] = times_s, signal[:, None, None]
    contours.confidence[:] = np.reshape(confidence, (-1, 1))
    chunks = (contours[start : start + chunk_size] for start in range(0, len(times_s), chunk_size))
    return Contours.concatenate(smooth_stream(chunks, 15)).points[:, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_smooth_stream_linear_motion_with_irregular_times_has_no_lag(seed):
    times_s = np.random.default_rng(seed).uniform(0.004, 0.02, 200).cumsum()
    np.testing.assert_allclose(smooth_signal(50 * times_s, times_s), 50 * times_s, atol=0.01)


@pytest.mark.parametrize("chunk_size", [1, 3, 50])
def test_smooth_stream_any_chunk_size_matches_single_chunk(chunk_size):
    noise = np.random.default_rng(0).normal(size=200)
    expected = smooth_signal(noise, chunk_size=200)
    np.testing.assert_allclose(smooth_signal(noise, chunk_size=chunk_size), expected, atol=1e-6)


def test_smooth_stream_white_noise_is_attenuated():
    assert smooth_signal(np.random.default_rng(0).normal(size=200)).std() < 0.6


def test_smooth_stream_8_hz_gesture_is_preserved():
    gesture = np.sin(2 * np.pi * 8 * TIMES_S)
    np.testing.assert_allclose(smooth_signal(gesture)[9:-9], gesture[9:-9], atol=0.05)


def test_smooth_stream_low_confidence_outlier_is_suppressed_and_nan_is_preserved():
    signal, confidence = np.zeros(200), np.full(200, 0.8)
    signal[[50, 90]], confidence[[50, 90]] = (10, np.nan), (0.1, 0)
    actual = smooth_signal(signal, confidence=confidence)
    assert np.flatnonzero(np.isnan(actual)).tolist() == [90]
    assert np.nanmax(np.abs(actual)) < 0.2
