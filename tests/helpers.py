"""Constants, assertions and data builders shared by the tests."""

import time
from pathlib import Path
from unittest import mock

import chex
import jax
import nibabel as nib
import numpy as np
import pydicom
import pytest
from PIL import Image

from daft_jax.config import load_config
from input_pipeline.datasets.synthetic import make_synthetic_frame, make_synthetic_landmarks

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
ABLATIONS = [
    "unet",
    "unet-simple",
    "unet-ag",
    "unet-cbam",
    "unet-ag-cbam",
    "unet-simple-ag",
    "unet-simple-cbam",
    "daft-net",
]
SEGMENTERS = ["unet-plus-plus", "sa-unet", "segan", "deeplabv3", "rda-unet"]
ENCODERS = ["dcae", "dcae-paper", "dae"]
MODELS = [*ABLATIONS, "daft-tracker", *SEGMENTERS]
TINY_OVERRIDES = ["model.width=4", "model.multipliers=[1,2,3]", "data.size=[32,24]", "batch_size=4"]


def load_tiny_config(name, *overrides):
    model_config = load_config(name).model
    size_overrides = (
        ["data.size=[30,20]", "model.code_size=12"] if model_config.is_encoder else TINY_OVERRIDES
    )
    batch_overrides = [] if model_config.family_spec.is_closed_form else ["batch_size=4"]
    return load_config(name, [*size_overrides, *batch_overrides, *overrides])


def import_monai(module):
    """Import a MONAI submodule, stubbing `torch.jit.interface`, which PyTorch has removed."""
    torch = pytest.importorskip("torch")
    with mock.patch.object(torch.jit, "interface", lambda cls: cls, create=True):
        return pytest.importorskip(f"monai.{module}")


def to_set_options(settings):
    return [argument for setting in settings for argument in ("--set", setting)]


def make_random_images(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def make_tongue_frame(time_s=0.3, seed=0):
    landmarks = make_synthetic_landmarks(time_s)
    return make_synthetic_frame(landmarks, np.random.default_rng(seed)), landmarks


def assert_close(actual, expected, tolerance=1e-4):
    """Assert that each array is within `tolerance`, relative to its largest expected magnitude."""
    chex.assert_trees_all_equal_shapes(actual, expected)
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, actual_array), expected_array in pairs:
        atol = tolerance * np.abs(expected_array).max() + 1e-7
        np.testing.assert_allclose(
            actual_array, expected_array, rtol=0, atol=atol, err_msg=str(path)
        )


def wait_until(condition, describe_failure=str):
    """Poll until `condition()` is true, and fail after a timeout of 60 seconds."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, describe_failure()
        time.sleep(0.03)


def write_textgrid(path, intervals, end=10, encoding="utf-8"):
    """Write a short-format TextGrid with one tier, `phones`."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, end, "<exists>", 1]
    lines += ['"IntervalTier"', '"phones"', 0, end, len(intervals)]
    for start, stop, label in intervals:
        lines += [start, stop, '"' + label.replace('"', '""') + '"']
    path.write_text("".join(f"{line}\n" for line in lines), encoding=encoding)
    return path


def write_nifti(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)
    return path


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)
    return path


def write_ct_series(directory, hounsfield, slice_spacing_mm=2.5, order=None):
    """Write `hounsfield`, `[slices, rows, columns]`, as one axial DICOM file per slice.

    Rows are 0.5 mm apart and columns 0.75 mm. `order` gives the number in each slice's file name.
    """
    directory.mkdir(parents=True)
    for index, name in enumerate(order or range(len(hounsfield))):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data((hounsfield[index] + 1024).astype(np.uint16), "MONOCHROME2", 16)
        dataset.update(
            {
                "SOPClassUID": pydicom.uid.CTImageStorage,
                "SeriesInstanceUID": "1.2.3",
                "ImagePositionPatient": [10, 20, 30 + slice_spacing_mm * index],
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [0.5, 0.75],
                "RescaleSlope": 1,
                "RescaleIntercept": -1024,
            }
        )
        dataset.save_as(directory / f"IM{name}", enforce_file_format=True)
    return directory


def read_kaldi(path):
    """Read the float matrices or double vectors of a binary Kaldi archive, by key."""
    arrays, remainder = {}, path.read_bytes()
    while remainder:
        key, remainder = remainder.split(b" \0B", 1)
        dtype, rank = {b"FM ": ("<f4", 2), b"DV ": ("<f8", 1)}[remainder[:3]]
        shape = np.frombuffer(remainder, "i1,<i4", rank, offset=3)["f1"]
        values = np.frombuffer(remainder, dtype, shape.prod(), offset=3 + 5 * rank)
        arrays[key.decode()], remainder = (
            values.reshape(shape),
            remainder[3 + 5 * rank + values.nbytes :],
        )
    return arrays
