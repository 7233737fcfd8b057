"""Sample recordings and assertions that the tests of the readers share."""

import contextlib
from fractions import Fraction

import av
import numpy as np

from input_pipeline.errors import InputError

ULT_PARAMETERS = """NumVectors=63
PixPerVector=256
ZeroOffset=32
BitsPerPixel=8
Angle=0.038
Kind=0
PixelsPerMm=3.200
FramesPerSec=100.0
TimeInSecsOfFirstFrame=0.5
"""
VIDEO_GREY_LEVELS = range(0, 240, 12)
FUZZ_INSERTIONS = [*",;\t\n\r\"'=:-[]{}&*!#.e0 \x00é", "1e999", "nan", "9" * 5000, "2001-13-45"]


def write_ult_phantom(
    directory, centre_mm=(0, 50), parameters=ULT_PARAMETERS, parameter_file_name="aUS.txt"
):
    """Write `a.ult`: three frames of a disc 20 mm in diameter, `centre_mm` from the origin."""
    angle, radius = (np.arange(63)[:, None] - 31) * 0.038, (np.arange(256) + 32) / 3.2
    x, y = radius * np.sin(angle), radius * np.cos(angle)
    distance = np.hypot(x - centre_mm[0], y - centre_mm[1])
    scanlines = np.interp(distance, [9, 11], [255, 0]).astype(np.uint8)
    np.tile(scanlines, (3, 1)).tofile(directory / "a.ult")
    (directory / parameter_file_name).write_text(parameters, encoding="utf-8")
    return directory / "a.ult"


def write_video(
    path,
    ticks=range(20),
    images=None,
    codec="libx264",
    options=None,
    configure_stream=None,
    audio_start_s=None,
    audio_codec="pcm_s16le",
):
    """Write `images` at `ticks` of 1/50 s. By default they are uniform, at `VIDEO_GREY_LEVELS`."""
    images = images or [np.full((48, 64), level, np.uint8) for level in VIDEO_GREY_LEVELS]
    container_options = {"movflags": "faststart"} if path.suffix == ".mov" else {}
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, 50, options or {})
        stream.codec_context.height, stream.codec_context.width = images[0].shape
        if configure_stream:
            configure_stream(stream)
        if audio_start_s is not None:
            audio_stream = container.add_stream(audio_codec, 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, int(8000 * audio_start_s)
            container.mux([*audio_stream.encode(silence), *audio_stream.encode(None)])
        for tick, image in zip(ticks, images, strict=False):
            frame = av.VideoFrame.from_ndarray(image, "gray")
            frame.pts, frame.time_base = tick, Fraction(1, 50)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_all_pixels(recording):
    return np.array([frame.pixels for frame in recording.iter_frames()])


def fuzz_text_parser(parse_fn, path):
    """Assert that `parse_fn(path)` raises only `InputError` on 400 random mutations of the file."""
    rng, text = np.random.default_rng(0), path.read_text(encoding="utf-8")
    assert parse_fn(path)
    for _ in range(400):
        offset = rng.integers(len(text))
        insertion = FUZZ_INSERTIONS[rng.integers(len(FUZZ_INSERTIONS))]
        deletion_length = rng.choice([0, 1, 9, 999])
        mutated_text = text[:offset] + insertion + text[offset + deletion_length :]
        path.write_text(mutated_text, encoding="utf-8")
        with contextlib.suppress(InputError):
            parse_fn(path)
