"""Video recordings in any container that FFmpeg reads, with each frame's presentation time."""

import collections
import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, override

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange

from input_pipeline.errors import InputError, wrap_decode_errors
from input_pipeline.recordings.display import (
    DisplayOrientation,
    FieldOrderDetector,
    deinterlace_frame,
    letterbox_image,
)
from input_pipeline.recordings.lost_frames import PacketStatistics, iter_frame_loss_warnings
from input_pipeline.recordings.media import decode_audio, open_media
from input_pipeline.recordings.recording import (
    PREVIEW_STRIDES,
    Frame,
    FrameFilter,
    Recording,
    accept_all_frames,
    check_frame_size,
    sample_initial_frames,
)

PLANAR_YUV_FORMATS = {
    f"yuv{j}{subsampling}p" for j in ("", "j") for subsampling in (411, 420, 422, 444)
} | {"nv12"}
# FFmpeg also opens images, text and playlists as video.
NON_VIDEO_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "ico", "image2", "concat", "hls", "dash"}
MIN_THREADED_PIXELS = 640 * 480  # for smaller frames, threading overhead exceeds the speed-up
DECODER_THREADS = min(4 * (os.cpu_count() or 1), 16)  # threads often block on an earlier frame
BURST_FRAMES = 16  # decoded consecutively, while the decoder's code is in the CPU cache
FULL_RANGE_LOOKUP_TABLE = np.interp(np.arange(256), [16, 235], [0, 255]).round().astype(np.uint8)
MIN_TIME_STEP_S = 1e-5
# In these containers a timestamp identifies one frame. In others the clock may be reset, for
# example where files were concatenated.
SEEKABLE_FORMATS = {"mov", "matroska", "asf", "avi"}
SEEK_MARGINS_S = (0, 1, 10)  # a seek that lands past its target is retried with the next margin
MAX_BUFFERED_PREVIEW_PIXELS = 640 * 480  # a preview of frames of this size buffers 30 MB

type TimedFrame = tuple[float, av.VideoFrame]  # time in seconds, frame


def has_video_stream(path: Path) -> bool:
    """Return whether a file with an unknown suffix decodes to at least two video frames."""
    if path.is_file():
        with contextlib.suppress(av.FFmpegError, ValueError), open_media(path) as container:
            name = container.format.name
            if container.streams.video and name not in NON_VIDEO_FORMATS and "_pipe" not in name:
                return len(list(itertools.islice(container.decode(video=0), 2))) == 2
    return False


def read_audio_start_s(path: Path) -> float | None:
    """Return the time of the first decoded sample, which the stream's `start_time` can precede."""
    with open_media(path) as container:
        stream = container.streams.audio[0]
        with contextlib.suppress(av.FFmpegError):  # no decoder for this codec
            first_frame = next(decode_audio(container), None)
            if first_frame is not None and first_frame.time is not None:
                return first_frame.time
        if stream.start_time is None or not stream.time_base:
            return None
        return float(stream.start_time * stream.time_base)


class VideoRecording(Recording):
    """A video file. Frames are rotated and mirrored by its display matrix, as in a player."""

    is_slow_to_seek = True

    def __init__(self, path: Path, colour: bool = False) -> None:
        self.source, self._path, self._colour = str(path), path, colour
        self._pending_frames: Iterator[TimedFrame] | None = None  # left by `read_preview_frames`
        with self._open_stream() as (container, stream):
            check_frame_size(path, stream.codec_context.height, stream.codec_context.width)
            first_timed_frame = next(self._decode_stream(container, stream), None)
            if first_timed_frame is None:
                raise InputError(f"{path}: no frame can be decoded")
            first_time_s, first_frame = first_timed_frame
            self._orientation = DisplayOrientation.from_frame(first_frame)
            self._frame_size = first_frame.width, first_frame.height
            aspect = float(stream.sample_aspect_ratio or 1)
            self.pixel_aspect = 1 / aspect if self._orientation.is_transposed else aspect
            frame_rate = float(stream.guessed_rate or stream.average_rate or math.nan)
            self._frame_interval_s = 1 / frame_rate
            estimate = (container.duration or 0) / av.time_base / self._frame_interval_s
            self.frame_count = stream.frames or (round(estimate) if estimate >= 1 else None)
            format_name = container.format.name.partition(",")[0]
            has_reordered_slots = format_name == "avi" and stream.codec_context.has_b_frames
            self.can_seek = format_name in SEEKABLE_FORMATS and not has_reordered_slots
            # Time 0 is the first audio sample, as in Praat, or else the first frame.
            audio_start_s = read_audio_start_s(path) if container.streams.audio else None
            self._start_s = (first_time_s or 0.0) if audio_start_s is None else audio_start_s

    @contextlib.contextmanager
    def _open_stream(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with (
            wrap_decode_errors(self._path, "not a readable video"),
            open_media(self._path) as container,
        ):
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or container.format.name == "tty":
                raise InputError(f"{self._path}: the file has no video stream")
            yield container, stream

    def _decode_stream(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        statistics: PacketStatistics | None = None,
    ) -> Iterator[tuple[float | None, av.VideoFrame]]:
        """Yield (seconds on the container's clock, frame), skipping corrupt packets."""
        # AVI has no presentation times, only slots: the nth displayed frame takes the nth slot.
        has_slots = container.format.name == "avi"
        slots: collections.deque[int | None] = collections.deque()
        tick_s, has_started = float(stream.time_base or 0), False
        statistics = statistics or PacketStatistics()
        for packet in container.demux(stream):
            if has_slots and packet.size:
                packet.pts = packet.dts
                slots.append(packet.dts)
            statistics.add_packet(packet)
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                statistics.damaged_count += 1
                if has_slots and packet.size:
                    slots.pop()
                continue
            for frame in frames:
                assert isinstance(frame, av.VideoFrame)
                statistics.concealed_count += frame.is_corrupt
                pts = frame.pts
                if slots:
                    if not (has_started and stream.codec_context.has_b_frames) and pts in slots:
                        while slots[0] != pts:  # discard the slots of packets that gave no frame
                            slots.popleft()
                    pts, has_started = slots.popleft(), True
                yield None if pts is None else pts * tick_s, frame

    def _iter_timed_frames(self, seek_s: float | None = None) -> Iterator[TimedFrame]:
        """Yield frames with strictly increasing times on the recording's clock.

        With `seek_s`, start at a key frame near that time, and stop at a frame with no timestamp.
        """
        with self._open_stream() as (container, stream):
            codec = stream.codec_context
            if is_threaded := codec.width * codec.height >= MIN_THREADED_PIXELS:
                codec.thread_type, codec.thread_count = "AUTO", DECODER_THREADS
            else:
                codec.thread_count = 1
            if seek_s is not None:
                try:
                    seek_tick = math.floor((seek_s + self._start_s) / (stream.time_base or 1))
                    container.seek(seek_tick, stream=stream)
                except av.FFmpegError:
                    return
            frame_index, previous_s, offset_s = 0, -math.inf, -self._start_s
            statistics, interval_s = PacketStatistics(), self._frame_interval_s
            burst_size = 1 if is_threaded or seek_s is not None else BURST_FRAMES
            bursts = itertools.batched(
                self._decode_stream(container, stream, statistics), burst_size
            )
            for frame_index, (pts_s, frame) in enumerate(itertools.chain.from_iterable(bursts)):
                if pts_s is None and seek_s is not None:
                    return
                time_s = frame_index * interval_s if pts_s is None else pts_s + offset_s
                if time_s < previous_s - 1:  # the clock was reset, as in concatenated files
                    offset_s += previous_s + interval_s - time_s
                    time_s = previous_s + interval_s
                previous_s = max(time_s, previous_s + MIN_TIME_STEP_S)
                yield previous_s, frame
            if seek_s is None:
                for message in iter_frame_loss_warnings(
                    self._path, stream, statistics, frame_index + 1, interval_s
                ):
                    self.log_warning(message)

    def _iter_all_timed_frames(self) -> Iterator[TimedFrame]:
        """Iterate from the first frame, consuming the iterator that a preview left, if any."""
        pending_frames, self._pending_frames = self._pending_frames, None
        return pending_frames or self._iter_timed_frames()

    @override
    def iter_frames(self, frame_filter: FrameFilter = accept_all_frames) -> Iterator[Frame]:
        return self._convert_frames(self._iter_all_timed_frames(), frame_filter)

    @override
    def iter_frames_from(self, frame_index: int, time_s: float) -> Iterator[Frame]:
        """Seek to the frame at exactly `time_s`, or else decode from the start."""
        for margin_s in SEEK_MARGINS_S if self.can_seek and frame_index else ():
            # Seek to before the frame, so that frames with equal timestamps can be distinguished.
            timed_frames = self._iter_timed_frames(seek_s=time_s - margin_s - 100 * MIN_TIME_STEP_S)
            for skipped_count, (actual_s, frame) in enumerate(timed_frames):
                if actual_s > time_s - MIN_TIME_STEP_S / 2:
                    if skipped_count and actual_s < time_s + MIN_TIME_STEP_S / 2:
                        tail = itertools.chain([(actual_s, frame)], timed_frames)
                        return self._convert_frames(tail, accept_all_frames, frame_index)
                    break
        return super().iter_frames_from(frame_index, time_s)

    @override
    def read_times(self) -> np.ndarray:
        return np.array([time_s for time_s, _ in self._iter_all_timed_frames()])

    @override
    def read_preview_frames(self, max_count: int) -> list[np.ndarray]:
        """Return the preview. Small frames are buffered, so the next read need not decode them."""
        if math.prod(self._frame_size) > MAX_BUFFERED_PREVIEW_PIXELS:
            return super().read_preview_frames(max_count)
        tail = self._iter_all_timed_frames()
        head = list(itertools.islice(tail, max_count * max(PREVIEW_STRIDES)))
        # An exhausted list iterator releases its list.
        self._pending_frames = itertools.chain(iter(head), tail)
        return sample_initial_frames(
            lambda frame_filter: self._convert_frames(head, frame_filter), max_count
        )

    def _convert_frames(
        self, timed_frames: Iterable[TimedFrame], frame_filter: FrameFilter, start_index: int = 0
    ) -> Iterator[Frame]:
        field_order = FieldOrderDetector()
        for frame_index, (time_s, frame) in enumerate(timed_frames, start_index):
            if frame_filter(frame_index):
                yield Frame(
                    self.source, frame_index, time_s, *self._extract_pixels(frame, field_order)
                )

    def _extract_pixels(
        self, frame: av.VideoFrame, field_order: FieldOrderDetector
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the `raw_pixels` and `lookup_table` of a `Frame`."""
        pixel_format, lookup_table = frame.format.name, None
        if self._colour or pixel_format not in PLANAR_YUV_FORMATS:
            pixels = frame.to_ndarray(format="rgb24" if self._colour else "gray")
        else:  # the luma plane is already the greyscale image
            luma_plane: Any = frame.planes[0]
            rows = np.frombuffer(luma_plane, np.uint8).reshape(frame.height, -1)
            pixels = rows[:, : frame.width]
            if frame.color_range != ColorRange.JPEG and "j" not in pixel_format:
                lookup_table = FULL_RANGE_LOOKUP_TABLE
        if frame.interlaced_frame:
            pixels = deinterlace_frame(pixels, field_order.detect_first_row(frame))
        if (frame.width, frame.height) != self._frame_size:
            width, height = self._frame_size
            self.log_warning(
                f"the frame size changes mid-stream. Frames are scaled to fit the initial {width}×"
                f"{height}, so a scale or origin may not be valid for all of them"
            )
            pixels = letterbox_image(pixels, self._frame_size)
        return self._orientation.orient_pixels(pixels), lookup_table
