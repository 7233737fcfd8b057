import numpy as np
import pytest

from daft_jax import Ensemble, InputError, UNet, fit
from daft_jax.models.pixel_range import BatchRangeChecker, check_pixel_range
from daft_jax.training.fitting import make_range_checker

LEVELS = np.arange(256, dtype=np.uint8)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int16", "int32", "int64", "uint16"])
@pytest.mark.parametrize("level_count", [8, 256])
def test_check_pixel_range_8_bit_levels_in_wider_dtype_raises(dtype, level_count):
    with pytest.raises(InputError, match="give uint8"):
        check_pixel_range(LEVELS[:level_count].astype(dtype), z_score=False)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1000.5])
def test_check_pixel_range_invalid_float_raises(value):
    with pytest.raises(InputError, match="floats from 0 to 1"):
        check_pixel_range(np.array([0.5, value]), z_score=False)


def test_check_pixel_range_valid_range_is_accepted():
    for images in (LEVELS, LEVELS > 9, LEVELS / 200, LEVELS * np.uint16(257), np.zeros(3, int)):
        assert check_pixel_range(images, z_score=False) is None
    assert check_pixel_range(LEVELS * 4.0, z_score=True) is None


def test_batch_range_checker_dark_integer_batch_after_bright_batch_is_accepted():
    check_batch = BatchRangeChecker(z_score=False)
    check_batch(LEVELS * np.uint16(257))
    assert check_batch(LEVELS.astype(np.uint16)) is None


def test_make_range_checker_ensemble_of_standardising_networks_accepts_any_floats():
    assert make_range_checker(Ensemble(UNet(z_score=True), 2))(LEVELS * 4.0) is None


@pytest.mark.parametrize("split", ["data", "validation"])
def test_fit_misscaled_later_batch_raises(split, unoptimised):
    images = np.zeros((1, 2, 2, 1), np.float32)
    splits = {"data": [(images, images)], split: [(images, images), (images + 255, images)]}
    with pytest.raises(InputError, match="floats from 255 to 255"):
        fit(UNet(width=1, multipliers=(1,), block_depth=1), **splits)
