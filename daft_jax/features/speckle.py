"""Synthetic speckle, for measuring the robustness of features to noise."""

from collections.abc import Iterator

import cv2
import numpy as np

from input_pipeline.errors import InputError
from input_pipeline.recordings.recording import Frame, FrameFilter, Recording, accept_all_frames

DEFAULT_SPECKLE = 0.3
# The noise grid is scaled to the frame, so that downsampling a large frame does not average it out.
NOISE_GRID_SHAPE = (50, 60)


def check_speckle(strength: float) -> None:
    if not 0 <= strength <= 2:
        raise InputError(f"`speckle` must be from 0 to 2, not {strength}")


def add_speckle(pixels: np.ndarray, strength: float, seed: tuple[int, ...]) -> np.ndarray:
    """Multiply uint8 `pixels` by 1 + Gaussian noise with standard deviation `strength`."""
    noise = np.random.default_rng(seed).standard_normal(NOISE_GRID_SHAPE, np.float32)
    gain = cv2.resize(1 + strength * noise, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    noisy_pixels = np.atleast_3d(pixels) * gain[..., None]
    return np.rint(noisy_pixels.clip(0, 255)).astype(np.uint8).reshape(pixels.shape)


class SpeckledRecording(Recording):
    """Adds speckle to another recording.

    The noise depends only on `seed` and the frame index, so every model sees the same frames.
    """

    def __init__(self, recording: Recording, strength: float, seed: int) -> None:
        self._recording, self._strength, self._seed = recording, strength, seed
        self.source, self.frame_count = recording.source, recording.frame_count
        self.pixel_aspect = recording.pixel_aspect
        self.has_still_images = recording.has_still_images

    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        for frame in self._recording.iter_frames(frame_filter):
            pixels = add_speckle(frame.pixels, self._strength, (self._seed, frame.frame_index))
            yield frame._replace(raw_pixels=pixels, lookup_table=None)
