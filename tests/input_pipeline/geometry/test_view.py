from dataclasses import replace

import numpy as np
import pytest

from input_pipeline.geometry.view import View
from tests.helpers import make_tongue_frame


@pytest.mark.parametrize("seed", range(20))
def test_extract_input_gaussian_blob_lands_where_to_input_maps_its_centre(seed):
    rng = np.random.default_rng(seed)
    view = View(
        *rng.integers(-30, 30, 2).tolist(), *rng.integers(200, 900, 2).tolist(), seed % 2 == 1
    )
    size, point = tuple(rng.integers(64, 128, 2).tolist()), rng.uniform(90, 110, 2)
    y, x = np.mgrid[:300, :400]
    blob = np.exp(-((x - point[0]) ** 2 + (y - point[1]) ** 2) / 300)
    image = view.extract_input(np.rint(255 * blob).astype(np.uint8), size)[..., 0].astype(float)
    centroid = [(image * axis).sum() / image.sum() for axis in np.indices(size)[::-1]]
    np.testing.assert_allclose(centroid, view.to_input(point, size), atol=0.05)
    np.testing.assert_allclose(view.to_frame(view.to_input(point, size), size), point)


def test_crop_frame_outside_frame_or_bounds_is_black():
    frame, view = np.full((10, 10), 9, np.uint8), View(-2, -2, 8, 8)
    assert np.count_nonzero(view.crop_frame(frame)) == 36
    assert np.count_nonzero(replace(view, bounds=View(1, 1, 2, 30)).crop_frame(frame)) == 10
    assert not View(50, -50, 4, 4).crop_frame(frame).any()


def test_from_tongue_landmarks_mirrored_tongue_gives_same_input_points():
    landmarks = make_tongue_frame()[1][None, :11]
    mirrored_landmarks = landmarks * (-1, 1)
    view, mirrored_view = map(View.from_tongue_landmarks, (landmarks, mirrored_landmarks))
    assert (view.mirrored, mirrored_view.mirrored) == (False, True)
    np.testing.assert_allclose(
        mirrored_view.to_input(mirrored_landmarks, (96, 96)), view.to_input(landmarks, (96, 96))
    )


@pytest.mark.parametrize("seed", range(10))
def test_paste_into_frame_coordinate_ramp_matches_to_input(seed):
    rng, size = np.random.default_rng(seed), (24, 32)
    view = View(*rng.integers(-10, 20, 2), *rng.integers(40, 90, 2), mirrored=seed % 2 == 1)
    point = np.array(view.centre).astype(int) + rng.integers(-9, 9, 2)
    for axis, ramp in enumerate(np.mgrid[:24, :32][::-1].astype(np.float32)):
        frame = view.paste_into_frame(ramp, (100, 120), fill_value=-1)
        expected = view.to_input(point, size)[axis]
        assert frame[point[1], point[0]] == pytest.approx(expected, abs=0.04)
        assert frame[-1, -1] == -1
