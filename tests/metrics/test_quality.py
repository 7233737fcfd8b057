import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from daft_jax.metrics.quality import complex_wavelet_ssim


@pytest.mark.parametrize("seed", range(5))
def test_cw_ssim_satisfies_defining_properties(seed):
    rngs = [np.random.default_rng((seed, index)) for index in (0, 1)]
    image, unrelated_image = (
        0.5 + gaussian_filter(rng.standard_normal((1, 50, 60)), 1) for rng in rngs
    )

    def compute_similarity(candidate):
        return complex_wavelet_ssim(candidate, image).item()

    assert compute_similarity(image) == pytest.approx(1)
    assert compute_similarity(image + 0.2) == pytest.approx(1)  # brightness
    assert compute_similarity(2 * image) == pytest.approx(2 * 2 / (1 + 2**2), abs=1e-3)  # contrast
    assert compute_similarity(unrelated_image) == pytest.approx(
        complex_wavelet_ssim(image, unrelated_image).item()
    )
    assert 0 < compute_similarity(unrelated_image) < 0.7
    shifted_image = np.roll(image, 1, axis=2)  # a uniform phase shift barely affects CW-SSIM
    noisy_image = (
        image + (unrelated_image - 0.5) * (shifted_image - image).std() / unrelated_image.std()
    )
    assert compute_similarity(shifted_image) > max(0.96, compute_similarity(noisy_image))
