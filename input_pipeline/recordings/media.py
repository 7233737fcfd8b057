"""PyAV helpers shared by the video and audio readers."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer


def open_media(path: Path) -> InputContainer:
    # Allow only local files, so that a playlist cannot make FFmpeg fetch the URLs in it.
    return av.open(str(path.resolve()), "r", options={"protocol_whitelist": "file"})


def decode_audio(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Decode the first audio stream, skipping corrupt packets such as those of a truncated file."""
    for packet in container.demux(container.streams.audio[0]):
        with contextlib.suppress(av.InvalidDataError):
            yield from packet.decode()
