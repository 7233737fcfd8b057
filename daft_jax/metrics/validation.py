"""Checks of the metrics' arguments, which NumPy would otherwise broadcast or truncate."""

import numpy as np


def check_same_shape(**arrays: np.ndarray) -> None:
    shapes = {name: np.shape(array) for name, array in arrays.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"expected arrays of the same shape, not {shapes}")


def check_class_indices(**arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        is_fractional = array.dtype.kind == "f" and (array != np.rint(array)).any()
        if is_fractional or array.min(initial=0) < 0:
            raise ValueError(
                f"`{name}` has negative or fractional values, expected class indices from 0; "
                "threshold probabilities or logits first"
            )
