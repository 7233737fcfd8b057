"""Pixel range checks. This module must not import Flax, which cached programs do not need."""

import numpy as np

from input_pipeline.errors import InputError

MAX_FLOAT_PIXEL = 16  # noise can raise a pixel value above 1, but not this far


def check_pixel_range(images: np.ndarray, *, z_score: bool) -> None:
    """Raise `InputError` if `to_unit_range` would scale `images` incorrectly.

    That function cannot do the check itself, because values are abstract under `jit`.
    """
    if images.dtype in (np.uint8, np.bool_):
        return
    minimum, maximum = images.min(), images.max()
    if images.dtype.kind in "iu":
        dtype_maximum = np.iinfo(images.dtype).max
        black_level = max(dtype_maximum >> 8, 255) if images.itemsize > 1 else 0
        if 0 < max(-int(minimum), int(maximum)) <= black_level:
            raise InputError(
                f"the images are {images.dtype} with a maximum of {maximum}, so dividing by "
                f"{dtype_maximum} makes them black; give uint8, or floats from 0 to 1"
            )
    elif not np.isfinite([minimum, maximum]).all():
        raise InputError("the images contain NaN or infinity; give uint8, or floats from 0 to 1")
    elif not z_score and (
        max(-minimum, maximum) > MAX_FLOAT_PIXEL
        or (maximum > 1 and (images == np.rint(images)).all())  # the levels of a dark image
    ):
        raise InputError(
            f"the images are floats from {float(minimum):g} to {float(maximum):g}; "
            "give uint8, or floats from 0 to 1"
        )


class BatchRangeChecker:
    """Applies `check_pixel_range` to the batches of one dataset.

    Once integer pixels have shown that they use their dtype's range, a dark batch is valid.
    """

    def __init__(self, *, z_score: bool) -> None:
        self._z_score, self._valid_dtypes = z_score, set[np.dtype]()

    def __call__(self, images: np.ndarray) -> None:
        if images.dtype not in self._valid_dtypes:
            check_pixel_range(images, z_score=self._z_score)
            if images.dtype.kind in "iu" and images.any():
                self._valid_dtypes.add(images.dtype)
