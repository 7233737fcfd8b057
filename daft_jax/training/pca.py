"""Principal component analysis, which has a closed-form solution and needs no training loop."""

from typing import Any

import numpy as np
from scipy.linalg import eigh

from input_pipeline.errors import InputError

FRAMES_PER_CHUNK = 2048
MAX_PIXELS = 12_288  # limits the scatter matrix, which is [pixels, pixels]


def compute_principal_components(frames: np.ndarray, component_count: int) -> dict[str, Any]:
    """Return the variables of a `PCA` network for uint8 `frames`, which are read in chunks."""
    vectors = frames.reshape(len(frames), -1)
    frame_count, pixel_count = vectors.shape
    if not component_count <= pixel_count <= MAX_PIXELS:
        raise InputError(
            f"EigenTongues need {component_count} to {MAX_PIXELS} pixels, not {pixel_count}; "
            "change data.size"
        )
    if frame_count <= component_count:
        raise InputError(
            f"{component_count} EigenTongues need more than {component_count} frames, "
            f"not {frame_count}"
        )
    mean, scatter = vectors.mean(axis=0) / 255, np.zeros((pixel_count, pixel_count))
    for start in range(0, frame_count, FRAMES_PER_CHUNK):
        centred_chunk = vectors[start : start + FRAMES_PER_CHUNK] / 255 - mean
        scatter += centred_chunk.T @ centred_chunk
    index_range = pixel_count - component_count, pixel_count - 1
    basis = eigh(scatter, subset_by_index=index_range)[1].T[::-1]
    # An eigenvector's sign is arbitrary, so make its largest element positive.
    basis *= np.sign(basis[np.arange(component_count), np.abs(basis).argmax(axis=1)])[:, None]
    return {"params": {"centre": np.float32(mean), "basis": np.float32(basis)}}
