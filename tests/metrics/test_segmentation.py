import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from daft_jax.metrics.segmentation import score_class, score_classes
from tests.helpers import import_monai


def make_smooth_noise(seed, shape, sigma=2):
    return gaussian_filter(np.random.default_rng(seed).standard_normal(shape), sigma)


def test_score_class_matches_known_values():
    labelled, predicted = np.zeros((2, 5, 8), bool)
    labelled[2, 2:4], predicted[2, 3:6] = True, True  # TP = 1, FN = 1, FP = 2
    # Label to prediction: 1 and 0 columns. Prediction to label: 0, 1 and 2. A column is 0.5.
    # The difference is 1, 0, -1, -1. Its Laplacian is that above and below, and 1, -4, 0, 3, 3, -1
    # along the row. The label's is 1, 1 above and below, and 1, -3, -3, 1 along it.
    assert score_class(predicted, labelled, (3, 0.5)) == pytest.approx(
        {
            **{"DSC": 2 / 5, "ASSD": 0.5 * 4 / 5, "PM": 1 / 2, "CR": (1 - 2 / 2) / 2, "F1": 2 / 5},
            **{"MSE": 3 / 40, "PSNR": 10 * np.log10(40 / 3), "AD": -1 / 40},
            **{"LMSE": (6 + 36) / (4 + 20), "NAE": 3 / 2},
        }
    )


def test_score_class_empty_masks_gives_finite_scores():
    empty, dot = np.zeros((3, 4), bool), np.eye(3, 4, 3, bool)
    for predicted, labelled, expected in [
        (empty, empty, {"DSC": 1, "ASSD": 0, "PM": 1, "CR": 1, "F1": 1, "LMSE": 0, "NAE": 0}),
        (empty, dot, {"DSC": 0, "ASSD": 5, "PM": 0, "CR": 0, "F1": 0, "LMSE": 1, "NAE": 1}),
        (dot, empty, {"DSC": 0, "ASSD": 5, "PM": 1, "CR": 0, "F1": 0, "LMSE": 1, "NAE": 1}),
    ]:
        scores = score_class(predicted, labelled, (1, 1))
        assert {name: scores[name] for name in expected} == expected
        assert np.isfinite(list(scores.values())).all()


def test_score_classes_absent_class_is_excluded_from_mean():
    scores = score_classes(np.array([[1, 1, 0]]), np.array([[1, 1, 3]]), (1, 1), "abc")
    np.testing.assert_equal(
        [scores[f"DSC{name}"] for name in ("", "_a", "_b", "_c")], [0.5, 1, np.nan, 0]
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("shape", [(30, 24), (14, 12, 10)])
def test_score_class_matches_monai(shape):
    monai_metrics = import_monai("metrics")
    import torch

    masks = [make_smooth_noise(seed, shape) > 0.02 for seed in (0, 1)]
    spacing = (0.7, 1.3, 2.0)[: len(shape)]
    tensors = [torch.from_numpy(mask)[None, None].float() for mask in masks]
    confusion_matrix = monai_metrics.get_confusion_matrix(*tensors)
    expected = {
        "DSC": monai_metrics.compute_dice(*tensors),
        "ASSD": monai_metrics.compute_average_surface_distance(
            *tensors, True, True, spacing=spacing
        ),
        "PM": monai_metrics.compute_confusion_matrix_metric("recall", confusion_matrix),
        "F1": monai_metrics.compute_confusion_matrix_metric("f1 score", confusion_matrix),
        "MSE": monai_metrics.MSEMetric()(*tensors),
        "PSNR": monai_metrics.PSNRMetric(1)(*tensors),
    }
    scores = score_class(*masks, spacing)
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value.item(), rel=1e-5), name
