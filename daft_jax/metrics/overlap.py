"""Overlap metrics for batches of boolean masks. Two empty masks score 1."""

import numpy as np

from daft_jax.metrics.validation import check_same_shape


def _divide_or_one(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.where(denominator > 0, numerator / np.maximum(denominator, 1), 1.0)


def _count_pixels(masks: np.ndarray) -> np.ndarray:
    if masks.dtype != bool:  # `&` and `~` would operate bitwise on class indices
        raise TypeError(
            f"expected boolean masks, not {masks.dtype}; threshold them first, as in x > 0"
        )
    return masks.reshape(len(masks), -1).sum(axis=1)


def _count_intersection(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    check_same_shape(predicted=predicted, labelled=labelled)
    return _count_pixels(predicted & labelled)


def foreground_iou(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Compute the foreground's intersection over union, |P ∩ L| / |P ∪ L|.

    Args:
        predicted: The predicted boolean masks P, `[batch, ...]`.
        labelled: The ground-truth boolean masks L, with the same shape.

    Returns:
        A score from 0 to 1 per mask, `[batch]`. Two empty masks score 1.

    Raises:
        TypeError: If the masks are not boolean.
        ValueError: If their shapes differ.

    Examples:
        >>> import daft_jax, numpy as np
        >>> predicted, labelled = np.array([[[1, 1, 0, 0]], [[1, 0, 0, 0]]], bool)
        >>> print(daft_jax.foreground_iou(predicted, labelled).round(3))
        [0.5]
    """
    return _divide_or_one(
        _count_intersection(predicted, labelled), _count_pixels(predicted | labelled)
    )


def mean_iou(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Compute the mean of the foreground's and the background's intersection over union.

    Args:
        predicted: The predicted boolean masks, `[batch, ...]`.
        labelled: The ground-truth boolean masks, with the same shape.

    Returns:
        A score from 0 to 1 per mask, `[batch]`.

    Raises:
        TypeError: If the masks are not boolean.
        ValueError: If their shapes differ.
    """
    return (foreground_iou(predicted, labelled) + foreground_iou(~predicted, ~labelled)) / 2


def dice(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Compute the Dice coefficient, 2 |P ∩ L| / (|P| + |L|).

    Args:
        predicted: The predicted boolean masks P, `[batch, ...]`.
        labelled: The ground-truth boolean masks L, with the same shape.

    Returns:
        A score from 0 to 1 per mask, `[batch]`. Two empty masks score 1.

    Raises:
        TypeError: If the masks are not boolean.
        ValueError: If their shapes differ.

    Examples:
        >>> import daft_jax, numpy as np
        >>> print(daft_jax.dice(np.array([[True, True, True]]), np.array([[True, False, False]])))
        [0.5]
    """
    return _divide_or_one(
        2 * _count_intersection(predicted, labelled),
        _count_pixels(predicted) + _count_pixels(labelled),
    )


def recall(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Compute |P ∩ L| / |L|, also called percent match (PM). It is 1 if `labelled` is empty."""
    return _divide_or_one(_count_intersection(predicted, labelled), _count_pixels(labelled))


def f1_score(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Compute the harmonic mean of precision and recall, which equals `dice` for masks."""
    precision, sensitivity = recall(labelled, predicted), recall(predicted, labelled)
    return 2 * precision * sensitivity / np.maximum(precision + sensitivity, 1e-30)


def correspondence_ratio(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Compute (TP - FP / 2) / |L|. If L is empty, return 1 for an empty prediction, otherwise 0."""
    ratio = _divide_or_one(
        _count_intersection(predicted, labelled) - _count_pixels(predicted & ~labelled) / 2,
        _count_pixels(labelled),
    )
    return np.where((_count_pixels(labelled) == 0) & (_count_pixels(predicted) > 0), 0.0, ratio)
