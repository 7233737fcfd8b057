import cv2
import numpy as np
import pytest

from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.datasets.examples import make_example, read_samples
from input_pipeline.settings import DataConfig

IMAGE_SIZE = 120


@pytest.mark.parametrize("flipped_axes", [(1,), (0, 1)])
@pytest.mark.parametrize("has_jaw", [True, False])
def test_read_samples_probe_up_image_returns_upright_example(tmp_path, flipped_axes, has_jaw):
    angles = np.linspace(2.8, 0.4, 11)
    jaw = np.array([[30, 90], [90, 90], [80, 95]]) * (1 if has_jaw else np.nan)
    landmarks = np.r_[np.c_[60 + 31 * np.cos(angles), 70 - 31 * np.sin(angles)], jaw]
    pixels = np.add.outer(np.arange(IMAGE_SIZE), np.arange(IMAGE_SIZE)).astype(np.uint8)
    examples = []
    for axes in ((), flipped_axes):  # of (x, y)
        path = tmp_path / f"{len(axes)}.png"
        cv2.imwrite(str(path), np.flip(pixels, [1 - axis for axis in axes]))
        points = np.where(np.isin([0, 1], axes), IMAGE_SIZE - 1 - landmarks, landmarks)
        (sample,) = read_samples([LabelledFrame(path, "a", points)], DataConfig(view="tongue"))
        examples.append(make_example(sample, (32, 32), band_px=3))
    for key, tolerance in {"landmarks": 1e-3, "image": 1}.items():
        upright, flipped = (example[key].astype(float) for example in examples)
        np.testing.assert_allclose(flipped, upright, atol=tolerance)
