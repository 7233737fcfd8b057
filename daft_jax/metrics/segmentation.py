"""The ten metrics of the residual double attention U-Net paper, for one image or volume."""

from collections.abc import Sequence

import numpy as np

from daft_jax.metrics import overlap, quality
from daft_jax.metrics.distance import average_surface_distance
from daft_jax.metrics.validation import check_class_indices, check_same_shape

METRIC_NAMES = ("DSC", "ASSD", "PM", "CR", "F1", "PSNR", "MSE", "AD", "LMSE", "NAE")


def score_class(
    predicted: np.ndarray, labelled: np.ndarray, spacing: Sequence[float]
) -> dict[str, float]:
    """Score two boolean masks. PSNR, MSE, AD, LMSE and NAE treat them as images of 0 and 1."""
    mask_batches, images = (
        (predicted[None], labelled[None]),
        np.array([predicted, labelled], np.float32),
    )
    return {
        "DSC": overlap.dice(*mask_batches).item(),
        "ASSD": average_surface_distance(predicted, labelled, spacing),
        "PM": overlap.recall(*mask_batches).item(),
        "CR": overlap.correspondence_ratio(*mask_batches).item(),
        "F1": overlap.f1_score(*mask_batches).item(),
        "PSNR": quality.peak_signal_noise_ratio(*images),
        "MSE": quality.mean_squared_error(*images),
        "AD": quality.average_difference(*images),
        "LMSE": quality.laplacian_mean_squared_error(*images),
        "NAE": quality.normalised_absolute_error(*images),
    }


def score_classes(
    predicted: np.ndarray,
    labelled: np.ndarray,
    spacing: Sequence[float],
    names: Sequence[object] = (),
) -> dict[str, float]:
    """Score a multi-class segmentation of one image or volume.

    Each metric is averaged over the foreground classes that occur in either class map.

    Args:
        predicted: The predicted class indices, `[height, width]` or `[slices, height, width]`,
            with 0 for the background.
        labelled: The ground-truth class indices, with the same shape.
        spacing: The pixel size along each axis, for ASSD.
        names: The names of classes 1, 2 and so on. If there are several, the result also contains
            `DSC_<name>` for each, which is NaN for a class that occurs in neither map.

    Returns:
        A dict with the keys DSC, ASSD, PM, CR, F1, PSNR, MSE, AD, LMSE and NAE.

    Raises:
        ValueError: If the shapes differ, a value is not a class index, or `spacing` does not have
            one size per axis.

    Examples:
        >>> import daft_jax, numpy as np
        >>> daft_jax.score_classes(np.array([[1, 2]]), np.array([[1, 0]]), spacing=(1, 1))["DSC"]
        0.5
    """
    check_same_shape(predicted=predicted, labelled=labelled)
    check_class_indices(predicted=predicted, labelled=labelled)
    class_indices = np.union1d(predicted[predicted > 0], labelled[labelled > 0]).tolist()
    scores = {
        index: score_class(predicted == index, labelled == index, spacing)
        for index in class_indices or [1]
    }
    means = {
        name: float(np.mean([class_scores[name] for class_scores in scores.values()]))
        for name in METRIC_NAMES
    }
    return means | {
        f"DSC_{name}": scores[index]["DSC"] if index in class_indices else np.nan
        for index, name in enumerate(names, 1)
        if len(names) > 1
    }
