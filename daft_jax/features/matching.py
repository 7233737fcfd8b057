"""A nearest-neighbour recogniser over labelled templates, using dynamic time warping (DTW)."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.ndimage import correlate1d

from daft_jax.features.extraction import DELTA_WEIGHTS
from input_pipeline.annotations.clips import Clip

# The minimum scale of a feature, as a fraction of the median standard deviation. Without it,
# standardising would amplify the noise of a nearly constant feature until it dominated.
DEVIATION_FLOOR = 0.5
EPSILON = 1e-6  # avoids division by zero for constant features

type FeatureTransform = Callable[[np.ndarray], np.ndarray]  # on vectors [frames, features]


def iter_dtw_rows(query: np.ndarray, templates: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the rows of the DTW cost table against all `templates` at once.

    In row `i`, element `[t, j]` is the minimum sum of squared distances over the alignments of
    `query[:i]` with `templates[t][:j]`. There are `len(query) + 1` rows.
    """
    lengths = np.array([len(template) for template in templates])
    template_frames = np.concatenate(templates, dtype=float)
    squared_norms = np.vecdot(template_frames, template_frames)
    is_valid = np.arange(lengths.max()) < lengths[:, None]
    costs, row = np.zeros(is_valid.shape), np.full((len(lengths), lengths.max() + 1), np.inf)
    row[:, 0] = 0
    yield row
    for frame in query:
        # Expanding the squared distance is faster than `cdist`.
        costs[is_valid] = squared_norms - template_frames @ (2 * frame) + frame @ frame
        # After subtracting the row's cumulative cost, horizontal steps are a running minimum.
        cumulative_costs = costs.cumsum(axis=1)
        entry_costs = costs + np.minimum(row[:, :-1], row[:, 1:])
        row = np.full_like(row, np.inf)
        row[:, 1:] = cumulative_costs + np.minimum.accumulate(
            entry_costs - cumulative_costs, axis=1
        )
        yield row


def compute_dtw_distances(query: np.ndarray, templates: Sequence[np.ndarray]) -> np.ndarray:
    """Return the DTW cost from `query` to each template, divided by the sum of their lengths."""
    lengths = np.array([len(template) for template in templates])
    (last_row,) = deque(iter_dtw_rows(query, templates), maxlen=1)
    return last_row[np.arange(len(lengths)), lengths] / (len(query) + lengths)


def compute_aligned_differences(lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Return `lhs[i] - rhs[j]` for each pair on the optimal DTW path, from last to first."""
    table = [row[0] for row in iter_dtw_rows(lhs, [rhs])]
    i, j, differences = len(lhs), len(rhs), []
    while i and j:
        differences.append(lhs[i - 1] - rhs[j - 1])
        i, j = min((i - 1, j - 1), (i - 1, j), (i, j - 1), key=lambda cell: table[cell[0]][cell[1]])
    return np.array(differences)


def fit_standardiser(templates: Sequence[np.ndarray]) -> FeatureTransform:
    """Fit a transform that standardises features, and appends deltas scaled to equal weight."""
    frames = np.concatenate(templates, dtype=float)
    mean, std = frames.mean(axis=0), frames.std(axis=0)
    scale = np.maximum(std, DEVIATION_FLOOR * np.median(std)) + EPSILON

    def compute_deltas(vectors: np.ndarray) -> np.ndarray:
        return correlate1d(vectors / scale, DELTA_WEIGHTS, axis=0, mode="nearest")

    delta_scale = np.concatenate(list(map(compute_deltas, templates))).std() + EPSILON
    return lambda vectors: np.hstack(
        [(vectors - mean) / scale, compute_deltas(vectors) / delta_scale]
    )


def fit_within_label_whitening(
    templates: Sequence[np.ndarray], labels: Sequence[str]
) -> np.ndarray:
    """Fit a matrix that attenuates the directions in which repetitions of one label differ.

    The matrix whitens the within-label covariance. That covariance is shrunk towards the identity
    by 0.5, because a few clips estimate it poorly.
    """
    templates_by_label: dict[str, list[np.ndarray]] = {}
    for label, template in zip(labels, templates, strict=True):
        templates_by_label.setdefault(label, []).append(template)
    identity = np.eye(templates[0].shape[1])
    scatter = np.zeros_like(identity)
    for repetitions in templates_by_label.values():
        for pair in pairwise(repetitions):
            differences = compute_aligned_differences(*pair)
            scatter += differences.T @ differences
    covariance = scatter / (scatter.diagonal().mean() + EPSILON) + identity
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def fit_feature_transform(
    templates: Sequence[np.ndarray], labels: Sequence[str]
) -> FeatureTransform:
    """Fit the transform applied before matching: standardisation, whitening and L2 normalisation.

    For unit vectors, the squared Euclidean distance is proportional to the cosine distance.
    """
    standardise = fit_standardiser(templates)
    whitening = fit_within_label_whitening(list(map(standardise, templates)), labels)

    def transform_vectors(vectors: np.ndarray) -> np.ndarray:
        vectors = standardise(vectors) @ whitening
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + EPSILON)

    return transform_vectors


def predict_labels(
    clips: Sequence[Clip], templates: list[np.ndarray], queries: list[np.ndarray]
) -> list[str]:
    """Label each query with its nearest template, leaving one repetition out.

    `templates[i]` and `queries[i]` are both features of `clips[i]`. The feature transform is
    fitted only to the templates of the other repetitions.
    """
    labels = [""] * len(clips)
    for repetition in {clip.repetition for clip in clips}:
        train_indices = [index for index, clip in enumerate(clips) if clip.repetition != repetition]
        train_templates = [templates[index] for index in train_indices]
        train_labels = [clips[index].label for index in train_indices]
        transform = fit_feature_transform(train_templates, train_labels)
        train_templates = list(map(transform, train_templates))
        for index in set(range(len(clips))).difference(train_indices):
            distances = compute_dtw_distances(transform(queries[index]), train_templates)
            labels[index] = train_labels[np.argmin(distances)]
    return labels
