"""Encodes a recording's audio as the WAV file that the page both plays and draws."""

import io
import wave
from pathlib import Path

import av

from input_pipeline.recordings.audio import iter_audio_frames

SAMPLE_RATE = 22_050


def encode_wav(recording_path: Path) -> bytes:
    """Return a 44-byte header and mono 16-bit samples from time 0, or b"" if there is no audio."""
    buffer, resampler = io.BytesIO(), av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with wave.open(buffer, "wb") as wav:
        wav.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for source_frame in iter_audio_frames(recording_path):
            for resampled_frame in resampler.resample(source_frame):
                wav.writeframesraw(resampled_frame.to_ndarray().tobytes())
        is_empty = not wav.tell()
    return b"" if is_empty else buffer.getvalue()
