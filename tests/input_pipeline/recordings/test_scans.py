import itertools

import nibabel as nib
import numpy as np
import pytest

from input_pipeline.annotations.masks import read_classes
from input_pipeline.geometry.view import View
from input_pipeline.recordings.scans import read_planes, read_scan
from input_pipeline.settings import DataConfig
from tests.helpers import write_image, write_nifti

IDENTITY_WINDOW = (127.5, 255)


@pytest.mark.parametrize("axis_order", list(itertools.permutations(range(3))))
def test_read_scan_any_axis_order_gives_same_slices_and_round_trips(tmp_path, axis_order):
    rng = np.random.default_rng(axis_order)
    volume = nib.Nifti1Image(rng.integers(0, 4, (4, 5, 6), np.uint8), np.diag([1, 3, 2, 1]))
    reoriented_volume = volume.as_reoriented(np.c_[axis_order, rng.choice([-1, 1], 3)])
    nib.save(volume, tmp_path / "a.nii")
    nib.save(reoriented_volume, tmp_path / "b.NII.GZ")
    config = DataConfig(window=IDENTITY_WINDOW, classes=(1, 2, 3))
    expected, actual = (read_scan(tmp_path / name, config) for name in ("a.nii", "b.NII.GZ"))
    np.testing.assert_array_equal(actual.slices, expected.slices)
    assert actual.geometry.spacing_mm == (3, 2, 1)  # coronal, as those slices are the thickest
    voxels = actual.geometry.to_voxels(actual.slices)
    np.testing.assert_array_equal(voxels, reoriented_volume.dataobj)
    classes = read_classes(tmp_path / "b.NII.GZ", expected, config)
    np.testing.assert_array_equal(classes, expected.slices)


def test_read_scan_16_bit_image_with_offset_or_hot_pixel_keeps_contrast(tmp_path):
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64) // 4
    for image in (ramp + 32768, np.where(ramp == ramp.max(), 65535, ramp)):
        scan = read_scan(write_image(tmp_path / "a.png", image), DataConfig())
        np.testing.assert_allclose(scan.slices[0], ramp / 4, atol=1.5)


def test_read_scan_content_roi_excludes_blank_margins(tmp_path):
    image = np.zeros((60, 80), np.uint8)
    image[10:50, 20:65], image[2, 3:5] = 90, 255
    scan = read_scan(write_image(tmp_path / "a.png", image), DataConfig(roi="content"))
    assert scan.view == View(20, 10, 45, 40)


def test_stack_neighbours_volume_is_padded_with_end_slices(tmp_path):
    path = write_nifti(tmp_path / "a.nii", np.broadcast_to(np.uint8([3, 2, 1]), (4, 5, 3)))
    slices = read_scan(path, DataConfig(window=IDENTITY_WINDOW)).stack_neighbours(1)
    assert slices[:, 0, 0].tolist() == [[1, 1, 2], [1, 2, 3], [2, 3, 3]]


@pytest.mark.parametrize(
    ("shape", "planes"), [((3, 4, 5), ["axial", "coronal", "sagittal"]), ((3, 1, 5), ["coronal"])]
)
def test_read_planes_all_gives_three_planes_unless_volume_is_flat(tmp_path, shape, planes):
    path = write_nifti(tmp_path / "a.nii", np.ones(shape, np.uint8))
    assert [scan.geometry.plane for scan in read_planes(path, DataConfig(plane="all"))] == planes
