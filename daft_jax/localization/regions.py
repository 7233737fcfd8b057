"""Crop each frame to the region that an encoder sees, and resize it to the encoder's input size."""

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daft_jax.inference.predictor import Predictor
from daft_jax.inference.store import DEFAULT_MODEL, WEIGHTS_FILE, find_model_directory, load_model
from daft_jax.localization.scenes import Scene, find_still_scenes
from daft_jax.localization.view_search import ViewSearch
from daft_jax.localization.view_selection import STILLS_PER_CHUNK
from daft_jax.localization.view_tracker import SEARCH_FRAME_COUNT, ViewTracker
from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.datasets.unlabelled_frames import (
    compute_recordings_fingerprint,
    memory_map_frames,
)
from input_pipeline.geometry.view import View
from input_pipeline.recordings.inputs import open_recording
from input_pipeline.recordings.recording import Frame, Recording
from input_pipeline.recordings.scans import compute_roi_view
from input_pipeline.settings import DataConfig
from input_pipeline.utils.fingerprints import get_file_fingerprint

logger = logging.getLogger(__name__)

# The region of the tracker's square view in which the surface moves, as fractions of the view's
# size. It has the aspect ratio of a 50×60 input, and excludes the bright, static echoes next to
# the probe.
REGION_WIDTH_FRACTION, REGION_HEIGHT_FRACTION = 0.9, 0.75
REGION_OFFSET_FRACTION = 0.0625  # from the view's centre, away from the probe


class EncoderInput(NamedTuple):
    """A frame whose pixels are an encoder's input, and the region that they were cropped from."""

    frame: Frame
    region: View


def needs_tongue_search(config: DataConfig) -> bool:
    """Return whether the region must be searched for. A `roi` is used as the region directly."""
    return config.view == "tongue" and config.roi is None


@functools.cache
def get_localization_predictor() -> Predictor:
    return Predictor(load_model())


def compute_tongue_region(scene: Scene, pixels: np.ndarray) -> View:
    """Return the encoder's region, oriented with the probe at the bottom and the tip on the right.

    If the scene has neither a tongue nor a fan, the region is the full frame.
    """
    if not scene.is_plausible:
        return View.from_frame(pixels)
    view = scene.view
    x, y = view.centre
    y += REGION_OFFSET_FRACTION * (view.height if view.upside_down else -view.height)
    return view.move_to(
        x, y, REGION_WIDTH_FRACTION * view.width, REGION_HEIGHT_FRACTION * view.height
    )


def crop_to_region(frame: Frame, region: View, config: DataConfig) -> EncoderInput:
    return EncoderInput(
        frame._replace(raw_pixels=region.extract_input(frame.raw_pixels, config.size)), region
    )


def iter_still_inputs(stills: Iterable[Frame], config: DataConfig) -> Iterator[EncoderInput]:
    """Yield the encoder inputs of still images, which may come from different scanners."""
    for chunk in itertools.batched(stills, STILLS_PER_CHUNK):
        images = [frame.pixels for frame in chunk]
        if needs_tongue_search(config):
            scenes = find_still_scenes(images, ViewSearch(get_localization_predictor()))
            regions = list(map(compute_tongue_region, scenes, images))
        else:
            regions = [
                compute_roi_view(frame.pixels[None], config, frame.source) for frame in chunk
            ]
        for frame, region in zip(chunk, regions, strict=True):
            yield crop_to_region(frame, region, config)


def iter_tracked_inputs(recording: Recording, config: DataConfig) -> Iterator[EncoderInput]:
    """Yield the encoder inputs of a video, moving the region only to a reliable new scene.

    Any other move, such as during a few dark frames, would add a discontinuity to every feature.
    """
    reference_scene: Scene

    def adapt_scene(scene: Scene, pixels: np.ndarray) -> Scene:
        nonlocal reference_scene
        reference_scene = scene if scene.is_reliable else reference_scene
        return replace(reference_scene, view=compute_tongue_region(reference_scene, pixels))

    view_tracker = ViewTracker(
        ViewSearch(get_localization_predictor(), recording.pixel_aspect), config.size, adapt_scene
    )
    reference_scene = view_tracker.update_scene(recording.read_preview_frames(SEARCH_FRAME_COUNT))
    if not reference_scene.is_reliable:
        reference_scene = view_tracker.update_scene(recording.sample_frames(SEARCH_FRAME_COUNT))
    return (
        EncoderInput(crop.frame, crop.scene.view)
        for crop in view_tracker.iter_cropped_frames(recording.iter_frames())
    )


def iter_encoder_inputs(recording: Recording, config: DataConfig) -> Iterator[EncoderInput]:
    """Yield every frame of `recording`, cropped and resized as `config` specifies."""
    if recording.has_still_images:
        yield from iter_still_inputs(recording.iter_frames(), config)
    elif needs_tongue_search(config):
        yield from iter_tracked_inputs(recording, config)
    else:
        region = None
        for frame in recording.iter_frames():
            region = region or compute_roi_view(frame.pixels[None], config, frame.source)
            yield crop_to_region(frame, region, config)


def cache_encoder_inputs(
    cache_key: str, inputs: Iterable[EncoderInput], config: DataConfig
) -> np.ndarray:
    """Cache the pixels of `inputs` with `memory_map_frames`.

    The key includes the default tracker's weights, since they determine the regions.
    """
    if needs_tongue_search(config):
        cache_key += f"-{get_file_fingerprint(find_model_directory(DEFAULT_MODEL) / WEIGHTS_FILE)}"
    return memory_map_frames(cache_key, (crop.frame.pixels for crop in inputs), config)


def load_encoder_inputs(recordings: list[LabelledFrame], config: DataConfig) -> np.ndarray:
    """Return the encoder inputs of all frames of `recordings`, for training."""

    def iter_inputs() -> Iterator[EncoderInput]:
        for recording in recordings:
            logger.info("reading %s", recording.image)
            yield from iter_encoder_inputs(open_recording(recording.image, config.colour), config)

    return cache_encoder_inputs(
        compute_recordings_fingerprint(recordings, config), iter_inputs(), config
    )
