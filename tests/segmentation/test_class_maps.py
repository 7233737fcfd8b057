from copy import replace

import numpy as np
import pytest

from daft_jax.config import load_config
from daft_jax.localization.view_selection import ViewSelector
from daft_jax.models.trained_model import Model
from daft_jax.segmentation.class_maps import predict_classes
from daft_jax.tracking.tracker import Tracker
from input_pipeline.errors import InputError
from input_pipeline.recordings.scans import read_planes
from tests.helpers import write_nifti

OVERRIDES = ["data.size=[16,16]", "data.plane=all", "data.neighbours=2", "data.classes=[1,2]"]
MODEL = Model(load_config("unet", [*OVERRIDES, "data.window=[127.5,255]"]), {})
ROTATED_AFFINE = np.array([[0, 0, -1.0, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


class BrightnessPredictor:
    """A fake predictor whose class index is the centre slice's grey level divided by 100."""

    model = MODEL

    def __call__(self, images):
        levels = np.float32(images)[..., 2:3] / 100
        return {"mask": np.square(levels) - np.square(levels - np.float32([1, 2]))}


@pytest.fixture
def voxel_labels():
    blocks = np.random.default_rng(0).integers(0, 3, (8, 8, 8), np.uint8)
    return np.kron(blocks, np.ones((2, 2, 2), np.uint8))  # resizing would blur single voxels


@pytest.fixture
def volume_path(tmp_path, voxel_labels):
    return write_nifti(tmp_path / "a.nii", 100 * voxel_labels, ROTATED_AFFINE)


def test_predict_classes_three_planes_recovers_every_voxel(volume_path, voxel_labels):
    scans = read_planes(volume_path, MODEL.config.data)
    class_map = predict_classes(ViewSelector(BrightnessPredictor()), scans)
    assert len(scans) == 3
    np.testing.assert_array_equal(scans[0].geometry.to_voxels(class_map), voxel_labels)


def test_read_planes_with_roi_returns_one_plane(volume_path):
    scans = read_planes(volume_path, replace(MODEL.config.data, roi=(2, 3, 8, 8)))
    assert [scan.geometry.plane for scan in scans] == ["axial"]


def test_tracker_model_with_neighbouring_slices_raises():
    with pytest.raises(InputError, match="slices of volumes"):
        Tracker(MODEL)
