"""Exclusions of single frames that have no times, such as the images of a directory."""

from pathlib import PureWindowsPath

from daft_jax.results.exclusion_matching import TokenMatch
from daft_jax.results.markings_file import Exclusion
from daft_jax.results.record import RecordingResult
from input_pipeline.annotations.textgrid import Interval

IMAGE_TIER = "<images>"  # a virtual point tier with a mark at each frame index


def build_image_interval(result: RecordingResult, frame_index: int) -> Interval:
    """Return a frame's mark on `IMAGE_TIER`. Its label is the name of its own file, if any."""
    name = PureWindowsPath(result.images[frame_index]).stem if result.images else ""
    return Interval(frame_index, frame_index, name)


def get_image_fingerprint(result: RecordingResult, frame_index: int) -> str:
    return result.fingerprints[frame_index] if result.images and result.fingerprints else ""


def locate_image(exclusion: Exclusion, result: RecordingResult) -> TokenMatch:
    """Find an excluded image by its content, so that other images may be added or renamed."""
    if not result.has_untimed_frames:
        return TokenMatch([], is_certain=True)
    if not result.images:
        return TokenMatch([] if exclusion.interval.label else [exclusion.interval], is_certain=True)
    intervals = [build_image_interval(result, index) for index in range(len(result.images))]
    namesakes = [interval for interval in intervals if interval.label == exclusion.interval.label]
    copies = [
        interval
        for index, interval in enumerate(intervals)
        if get_image_fingerprint(result, index) == exclusion.image_fingerprint
    ]
    copies = [interval for interval in namesakes if interval in copies] or copies
    return TokenMatch(copies or namesakes, is_certain=len(copies) == 1 or not (copies or namesakes))
