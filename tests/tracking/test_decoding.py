import numpy as np

from daft_jax.metrics.distance import mean_sum_of_distances
from daft_jax.tracking.decoding import decode_masks
from input_pipeline.geometry.curves import compute_band_mask
from tests.tracking.helpers import TRUE_CONTOUR


def test_decode_masks_band_gives_centre_line_and_empty_mask_gives_nan():
    expected = TRUE_CONTOUR * 0.4
    mask = compute_band_mask(expected, (96, 128), 3.25)
    mask[2, 2] = True  # a small component, which must be ignored
    logits = np.stack([mask, np.zeros_like(mask)])[..., None] * 20.0 - 10
    curves = decode_masks({"mask": logits})
    assert mean_sum_of_distances(curves.points[0], expected) < 0.5
    assert np.isnan(curves.points[1]).all()
