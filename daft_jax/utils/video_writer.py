"""Encoding of video, audio and overlay images."""

import io
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, BinaryIO

import av
import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from daft_jax.utils.streams import WORKER_COUNT
from input_pipeline.recordings.audio import AUDIO_SAMPLE_RATE
from input_pipeline.utils.provenance import PROVENANCE_TAG

TIME_BASE = Fraction(1, 90_000)  # seconds per unit of a presentation timestamp


def as_video_frame(image: np.ndarray) -> av.VideoFrame:
    """Convert a greyscale or RGB image, padding it to the even dimensions that H.264 requires."""
    pad_bottom, pad_right = (size % 2 for size in image.shape[:2])
    if pad_bottom or pad_right:
        image = cv2.copyMakeBorder(image, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
    is_grey = image.ndim == 2
    # OpenCV converts colour spaces faster than FFmpeg.
    planes: Any = image if is_grey else cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
    return av.VideoFrame.from_ndarray(planes, "gray" if is_grey else "yuv420p")


def write_video(
    file: BinaryIO,
    timed_images: Iterable[tuple[float, np.ndarray | av.VideoFrame]],
    frame_rate: float,
    audio_frames: Iterable[av.AudioFrame] = (),
    crf: int = 22,
    preset: str = "superfast",
    comment: str = "",
) -> None:
    """Write an H.264 MP4.

    Args:
        file: The output file.
        timed_images: Pairs of a time in seconds and a greyscale or RGB image. MP4 has no negative
            timestamps, so if the first time is negative, video and audio are delayed equally.
        frame_rate: The nominal frames per second.
        audio_frames: Mono audio at `AUDIO_SAMPLE_RATE`.
        crf: x264's constant rate factor. Lower values give higher quality.
        preset: x264's speed preset.
        comment: The container's comment metadata.
    """
    audio_frames = iter(audio_frames)
    next_audio_frame = next(audio_frames, None)
    with av.open(file, "w", "mp4") as container:
        options = {"crf": str(crf), "preset": preset, "g": "30", "bf": "0"}
        video_stream = container.add_stream(
            "libx264", Fraction(frame_rate).limit_denominator(1001), options
        )
        codec = video_stream.codec_context
        codec.pix_fmt, codec.time_base, codec.thread_type = "yuv420p", TIME_BASE, "AUTO"
        codec.thread_count = max(WORKER_COUNT - 1, 1)  # leaves a core to produce the images
        audio_stream = (
            container.add_stream("aac", AUDIO_SAMPLE_RATE, layout="mono")
            if next_audio_frame
            else None
        )
        container.metadata["comment"] = comment
        last_pts, delay_s = -1, 0.0

        def mux_audio_frame(frame: av.AudioFrame) -> None:
            frame.pts = (frame.pts or 0) + round(delay_s * AUDIO_SAMPLE_RATE)
            container.mux(audio_stream.encode(frame) if audio_stream else [])

        for time_s, image in timed_images:
            frame = as_video_frame(image) if isinstance(image, np.ndarray) else image
            if last_pts < 0:
                delay_s = max(-time_s, 0)
                codec.height, codec.width = frame.height, frame.width
            frame.pts = last_pts = max(round((time_s + delay_s) / TIME_BASE), last_pts + 1)
            frame.time_base = TIME_BASE
            container.mux(video_stream.encode(frame))
            while audio_stream and next_audio_frame and (next_audio_frame.time or 0) <= time_s:
                mux_audio_frame(next_audio_frame)
                next_audio_frame = next(audio_frames, None)
        container.mux(video_stream.encode(None))
        if audio_stream:
            for audio_frame in [next_audio_frame, *audio_frames] if next_audio_frame else []:
                mux_audio_frame(audio_frame)
            container.mux(audio_stream.encode(None))


def encode_overlay_png(image: np.ndarray) -> bytes:
    """Encode an RGB image as a PNG with `PROVENANCE_TAG`, so that it is never read as an input."""
    metadata, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    metadata.add_text("Comment", PROVENANCE_TAG)
    Image.fromarray(image).save(buffer, "PNG", pnginfo=metadata, compress_level=1)
    return buffer.getvalue()


def encode_audio(audio_frames: Iterable[av.AudioFrame]) -> bytes:
    """Encode mono audio as AAC in an MP4. Return empty bytes if there are no frames."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        stream = container.add_stream("aac", AUDIO_SAMPLE_RATE, layout="mono")
        stream.codec_context.bit_rate, is_empty = 64_000, True
        for frame in audio_frames:
            container.mux(stream.encode(frame))
            is_empty = False
        container.mux(stream.encode(None))
    return b"" if is_empty else buffer.getvalue()
