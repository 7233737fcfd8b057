import numpy as np

from daft_jax.tracking.ridge import SPACING_WEIGHT, snap_to_ridge

EMPTY_MASK = np.full((96, 96), -20.0)


def make_flat_surface(y):
    return np.column_stack([np.linspace(10, 80, 11), np.full(11, y)])


def test_snap_to_ridge_moves_contour_only_where_mask_has_ridge():
    ridge = np.broadcast_to(3 - np.square(np.arange(96, dtype=np.float32) - 41)[:, None], (96, 96))
    surfaces = np.stack([make_flat_surface(40.0)] * 2)
    contours, landmarks = snap_to_ridge(surfaces, np.stack([ridge, EMPTY_MASK]))
    np.testing.assert_allclose(contours[..., 1].mean(axis=1), [41, 40], atol=0.15)
    np.testing.assert_allclose(landmarks[..., 1].mean(axis=1), [41, 40], atol=0.15)


def test_snap_to_ridge_with_spacing_shifts_landmarks_along_contour():
    surfaces = np.stack([make_flat_surface(20.0), make_flat_surface(40.0)])
    spacing, masks = np.linspace(0, 1, 11) ** 2, np.stack([EMPTY_MASK] * 2)
    default_contours, default_landmarks = snap_to_ridge(surfaces, masks)
    contours, landmarks = snap_to_ridge(surfaces, masks, tuple(spacing))
    np.testing.assert_allclose(default_landmarks, surfaces, atol=1e-3)
    np.testing.assert_array_equal(contours, default_contours)
    expected = surfaces.copy()
    expected[..., 0] += SPACING_WEIGHT * (10 + 70 * spacing - surfaces[..., 0])
    np.testing.assert_allclose(landmarks, expected, atol=1e-3)
