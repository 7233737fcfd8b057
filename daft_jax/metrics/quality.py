"""Full-reference image quality metrics for pixel values from 0 to 1.

The error measures follow Eskicioglu and Fisher 1995.
"""

import functools

import numpy as np
from scipy.fft import fft2, ifft2
from scipy.ndimage import laplace, uniform_filter

from daft_jax.metrics.validation import check_same_shape

ORIENTATION_COUNT, WINDOW_SIZE = 8, 7
CENTRE_FREQUENCY = 1 / 8  # cycles per pixel, at the pyramid's second scale
STABILITY_CONSTANT = 1e-7  # K, for images from 0 to 1


def _normalise_error(error: float, reference_norm: float) -> float:
    """Return `error / reference_norm`. If the norm is 0, return 1 for any nonzero error."""
    return float(error / reference_norm if reference_norm else error > 0)


def mean_squared_error(image: np.ndarray, reference: np.ndarray) -> float:
    return float(np.square(reference - image).mean())


def peak_signal_noise_ratio(image: np.ndarray, reference: np.ndarray) -> float:
    """Compute the PSNR in dB for a peak value of 1.

    Identical images are assigned a total squared error of 0.5, so that the result is finite.
    """
    return float(-10 * np.log10(mean_squared_error(image, reference) or 0.5 / image.size))


def average_difference(image: np.ndarray, reference: np.ndarray) -> float:
    """Compute the signed mean of `reference - image`."""
    return float((reference - image).mean())


def laplacian_mean_squared_error(image: np.ndarray, reference: np.ndarray) -> float:
    """Compute Σ (∇² reference - ∇² image)² / Σ (∇² reference)²."""
    return _normalise_error(
        np.square(laplace(reference - image)).sum(), np.square(laplace(reference)).sum()
    )


def normalised_absolute_error(image: np.ndarray, reference: np.ndarray) -> float:
    """Compute Σ |reference - image| / Σ |reference|."""
    return _normalise_error(np.abs(reference - image).sum(), np.abs(reference).sum())


@functools.cache
def build_steerable_filters(height: int, width: int) -> np.ndarray:
    """Return the spectra of one complex steerable pyramid scale, `[orientations, H, W]`."""
    frequency_y, frequency_x = np.meshgrid(
        np.fft.fftfreq(height), np.fft.fftfreq(width), indexing="ij"
    )
    octaves = np.log2(np.maximum(np.hypot(frequency_y, frequency_x), 1e-9) / CENTRE_FREQUENCY)
    radial = np.cos(np.pi / 2 * octaves) * (np.abs(octaves) < 1)
    orientations = np.pi * np.arange(ORIENTATION_COUNT)[:, None, None] / ORIENTATION_COUNT
    angles = np.arctan2(frequency_y, frequency_x) - orientations
    angular = np.maximum(np.cos(angles), 0) ** (ORIENTATION_COUNT - 1)
    return (radial * angular).astype(np.float32)


def complex_wavelet_ssim(images: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Compute the complex wavelet structural similarity (CW-SSIM) of pairs of images.

    This is (2 |Σ a b*| + K) / (Σ |a|² + Σ |b|² + K) over 7×7 windows of the complex wavelet
    coefficients a and b, averaged over windows and orientations. Sampat et al. 2009, IEEE TIP
    18(11).

    Args:
        images: Grey levels from 0 to 1, `[batch, height, width]`.
        references: The reference images, with the same shape and range.

    Returns:
        A score per image, `[batch]`. It is 1 for equal images, and insensitive to small shifts.

    Raises:
        ValueError: If the shapes differ, or are not `[batch, height, width]` of at least 7×7.
    """
    check_same_shape(images=images, references=references)
    if images.ndim != 3 or min(images.shape[1:]) < WINDOW_SIZE:
        raise ValueError(
            f"expected images [batch, height, width] of at least {WINDOW_SIZE}×{WINDOW_SIZE} "
            f"pixels, not {images.shape}"
        )
    filters, margin = build_steerable_filters(*images.shape[1:]), WINDOW_SIZE // 2
    a, b = (
        ifft2(fft2(batch.astype(np.float32))[:, None] * filters) for batch in (images, references)
    )

    def compute_window_means(coefficients: np.ndarray) -> np.ndarray:
        return uniform_filter(coefficients, WINDOW_SIZE, axes=(2, 3))[
            ..., margin:-margin, margin:-margin
        ]

    correlation, energy = (
        np.abs(compute_window_means(a * b.conj())),
        compute_window_means(np.abs(a) ** 2 + np.abs(b) ** 2),
    )
    return ((2 * correlation + STABILITY_CONSTANT) / (energy + STABILITY_CONSTANT)).mean(
        axis=(1, 2, 3)
    )
