import numpy as np
import pytest
from scipy.fft import dctn

from daft_jax.features.extraction import Extractor, Features, interpolate_missing_vectors
from input_pipeline.geometry.view import View


@pytest.fixture
def features():
    """Twenty frames with one quadratic and one constant feature."""
    steps = np.arange(20.0)
    return Features("", steps, np.c_[steps**2, np.ones(20)].astype(np.float32))


@pytest.mark.parametrize(("model", "row_count"), [("dct", 5), ("dct-60", 10)])
def test_extract_dct_matches_scipy(random_frames, model, row_count):
    images = np.stack(
        [View.from_frame(frame).extract_input(frame, (50, 60))[..., 0] for frame in random_frames]
    )
    expected = dctn(images / 255, axes=(1, 2), norm="ortho")[:, :row_count, :6].reshape(20, -1)
    actual = Extractor(model, (0, 0, 60, 50)).extract(random_frames).vectors
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_extract_landmarks_matches_tracker(clip, tracker):
    expected = tracker.trace(clip).landmarks.reshape(40, 28)
    np.testing.assert_array_equal(Extractor("landmarks").extract(clip).vectors, expected)


def test_with_deltas_quadratic_feature_appends_derivatives(features):
    np.testing.assert_allclose(features.with_deltas().vectors[10], [100, 1, 20, 0, 2, 0], atol=1e-5)


def test_normalised_varying_and_constant_features_have_zero_mean(features):
    vectors = features.normalised().vectors
    np.testing.assert_allclose(vectors.mean(axis=0), [0, 0], atol=1e-6)
    np.testing.assert_allclose(vectors.std(axis=0), [1, 0], atol=1e-6)


def test_interpolate_missing_vectors_nan_rows_are_filled_linearly():
    vectors = np.array([[np.nan], [1], [np.nan], [3]])
    assert interpolate_missing_vectors(vectors, "").ravel().tolist() == [1, 1, 2, 3]
