import numpy as np
import pytest

from daft_jax.features.matching import (
    compute_aligned_differences,
    compute_dtw_distances,
    fit_standardiser,
    fit_within_label_whitening,
    predict_labels,
)
from input_pipeline.annotations.clips import Clip


def make_clips(repetitions):
    return [Clip(None, label, repetition) for repetition in repetitions for label in "ab"]


@pytest.mark.parametrize("seed", range(5))
def test_dtw_random_sequences_matches_naive_recurrence(seed):
    rng = np.random.default_rng(seed)
    query, template = (rng.normal(size=(rng.integers(1, 9), 3)) for _ in range(2))
    table = np.full((len(query) + 1, len(template) + 1), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(len(query), len(template)):
        cost = np.square(query[i] - template[j]).sum()
        table[i + 1, j + 1] = cost + min(table[i, j], table[i + 1, j], table[i, j + 1])
    lengths = np.array([len(template), 1, (len(template) + 1) // 2])
    distances = compute_dtw_distances(query, [template[:length] for length in lengths])
    assert distances == pytest.approx(table[-1, lengths] / (len(query) + lengths))
    path_cost = np.square(compute_aligned_differences(query, template)).sum()
    assert path_cost == pytest.approx(table[-1, -1])


def test_predict_labels_identical_template_in_same_repetition_is_excluded():
    vectors = [np.array([[value]]) for value in (0.0, 10.0, 9.0, 1.0)]
    assert predict_labels(make_clips("12"), vectors, vectors) == list("baba")


def test_predict_labels_nearly_constant_feature_does_not_dominate():
    templates = [np.array([[value, value, value / 1e4]]) for value in (0.0, 10.0, 0.0, 10.0)]
    queries = [np.add(template, [0, 0, 0.5]) for template in templates]
    assert predict_labels(make_clips("12"), templates, queries) == list("abab")


@pytest.mark.filterwarnings("error")
def test_predict_labels_constant_clips_avoids_division_by_zero():
    clips = make_clips("123")
    vectors = [np.ones((4, 3), np.float32)] * len(clips)
    assert predict_labels(clips, vectors, vectors) == ["a"] * len(clips)


def test_fit_standardiser_random_walks_gives_features_and_deltas_unit_variance():
    walks = list(np.random.default_rng(0).normal(size=(4, 30, 3)).cumsum(axis=1) * [5, 6, 7] + 100)
    features, deltas = np.hsplit(np.concatenate(list(map(fit_standardiser(walks), walks))), 2)
    np.testing.assert_allclose(features.mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose([*features.std(axis=0), deltas.std()], 1, atol=1e-4)


def test_fit_within_label_whitening_drifting_repetitions_attenuates_only_drift():
    drift, contrast = np.array([[1.0, 1.0], [1.0, -1.0]])
    templates = [(sign * contrast + step * drift)[None] for step in (0, 3) for sign in (-1, 1)]
    whitening = fit_within_label_whitening(templates, "abab")
    norms = np.linalg.norm([drift, contrast] @ whitening, axis=1)
    np.testing.assert_allclose(norms, np.sqrt([2 / 3, 2]), atol=1e-5)
    np.testing.assert_array_equal(fit_within_label_whitening(templates, "abcd"), np.eye(2))
