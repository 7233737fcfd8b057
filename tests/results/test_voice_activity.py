import numpy as np
import pytest

from daft_jax.results.voice_activity import detect_speech_interval


def test_detect_speech_interval_with_closure_and_click_includes_closure_but_not_click():
    samples = np.random.default_rng(0).normal(0, 1e-3, 16_000)
    for start, end in [(800, 900), (4000, 6400), (7200, 10_400)]:
        samples[start:end] *= 100
    assert detect_speech_interval(np.array_split(samples, 7), 8000) == pytest.approx((0.5, 1.3))
    assert detect_speech_interval([samples[11_000:]], 8000) is None
