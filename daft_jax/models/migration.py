"""Migration of weights from release 0.3 or earlier. This module must not import Flax.

Those releases' networks added `LEGACY_MASK_OFFSET` to their mask logits. It is now part of the
bias of each mask head.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

LEGACY_MASK_OFFSET = np.float32(-4)
MASK_BIAS_PATTERN = re.compile(r"(^|\.)mask\d*\.bias$")  # matches Flax and PyTorch names


def fold_mask_offset(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `tensors`, keyed by dotted name, with the offset added to each mask head's bias."""
    return {
        name: tensor + LEGACY_MASK_OFFSET if MASK_BIAS_PATTERN.search(name) else tensor
        for name, tensor in tensors.items()
    }


def is_legacy_export(state: Mapping[str, Any]) -> bool:
    """Return whether a state dict of arrays or tensors looks like one that release 0.3 exported.

    In such an export, batch norm has trained statistics but has counted no batches. Training in
    PyTorch increments that counter, and later releases export it as 1.
    """
    counters = [tensor for name, tensor in state.items() if name.endswith("num_batches_tracked")]
    return (
        any(map(MASK_BIAS_PATTERN.search, state))
        and bool(counters)
        and not any(counters)
        and any((tensor != 1).any() for name, tensor in state.items() if "running_var" in name)
    )
