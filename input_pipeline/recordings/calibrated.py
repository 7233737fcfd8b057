"""A recording wrapper that applies a user-supplied scale, origin and frame times."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import override

import numpy as np

from input_pipeline.errors import InputError
from input_pipeline.recordings.inputs import detect_recording_format
from input_pipeline.recordings.recording import (
    Frame,
    FrameFilter,
    Recording,
    Scale,
    accept_all_frames,
)
from input_pipeline.recordings.ult import RawUltrasoundRecording

# For each setting: the recording formats that it applies to, and why it applies to no other.
APPLICABLE_FORMATS = {
    "mm_per_px": ({"images", "array", "dicom", "video"}, "a .ult file takes `depth_mm` instead"),
    "origin": ({"images", "array", "dicom", "video"}, "a .ult file defines its origin"),
    "frame_rate": ({"images", "array", "dicom"}, "videos and .ult files store their frame times"),
}


def check_settings_apply(paths: Sequence[Path], **settings: object) -> None:
    """Raise `InputError` if `mm_per_px`, `origin` or `frame_rate` is set but fits no input."""
    existing_paths = [path for path in paths if path.exists()]
    for name in filter(settings.get, APPLICABLE_FORMATS):
        formats, reason = APPLICABLE_FORMATS[name]
        if existing_paths and formats.isdisjoint(map(detect_recording_format, existing_paths)):
            raise InputError(f"`{name}` applies to none of the inputs: {reason}")


class CalibratedRecording(Recording):
    """A recording with a user-supplied scale, origin and frame times.

    Args:
        recording: The recording to wrap.
        mm_per_px: The height of a pixel in millimetres.
        origin: The probe's centre of curvature (x, y), in pixels.
        time_offset: Seconds to add to every frame time.
        frame_rate: Frames per second, used only for frames that have no time.
        prefer_file_scale: Use `mm_per_px` only if the file stores no scale. This suits a value
            that is shared by many recordings.
    """

    def __init__(
        self,
        recording: Recording,
        mm_per_px: float | None = None,
        origin: tuple[float, float] | None = None,
        time_offset: float = 0.0,
        frame_rate: float | None = None,
        *,
        prefer_file_scale: bool = False,
    ) -> None:
        self._recording = recording
        self._time_offset_s, self._frame_rate = time_offset, frame_rate or math.nan
        self.source, self.frame_count = recording.source, recording.frame_count
        self.pixel_aspect, self.metadata = recording.pixel_aspect, recording.metadata
        self.can_seek, self.is_slow_to_seek = recording.can_seek, recording.is_slow_to_seek
        # Images with a frame rate are an image sequence from a single scanner.
        self.has_still_images = recording.has_still_images and not frame_rate
        self.scale, self.warnings = recording.scale, recording.warnings
        if frame_rate and not np.isnan(next(recording.iter_frames()).time_s):
            self.log_warning("`frame_rate` is ignored, as the file stores its frame times")
        # daft-jax scan-converts raw scanlines itself, so the user's pixel units cannot apply.
        if isinstance(recording, RawUltrasoundRecording):
            if mm_per_px or origin:
                self.log_warning(
                    "`mm_per_px` and `origin` are ignored, as a .ult file defines its scale and "
                    "origin"
                )
            return
        if mm_per_px and self.scale and prefer_file_scale:
            self.log_warning(
                "`mm_per_px` is ignored, as the file stores its scale; "
                "trace it alone to override that scale"
            )
        elif mm_per_px:
            self.scale = Scale((mm_per_px * self.pixel_aspect, mm_per_px))
            self.has_user_scale = True
        if origin:
            if not self.scale:
                raise InputError(f"{self.source}: `origin` needs a scale; set `mm_per_px`")
            self.scale = replace(self.scale, origin_px=origin, origin_is_probe=True)

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        return self._apply_timing(self._recording.iter_frames(frame_filter))

    @override
    def iter_frames_from(self, frame_index: int, time_s: float) -> Iterator[Frame]:
        return self._apply_timing(
            self._recording.iter_frames_from(frame_index, time_s - self._time_offset_s)
        )

    def _apply_timing(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            time_s = (
                frame.frame_index / self._frame_rate if math.isnan(frame.time_s) else frame.time_s
            )
            yield frame._replace(time_s=time_s + self._time_offset_s)

    @override
    def read_times(self) -> np.ndarray:
        times_s = self._recording.read_times()
        nominal_times_s = np.arange(len(times_s)) / self._frame_rate
        return np.where(np.isnan(times_s), nominal_times_s, times_s) + self._time_offset_s
