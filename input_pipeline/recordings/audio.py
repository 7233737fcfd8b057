"""Reading of a recording's audio."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av

from input_pipeline.errors import wrap_decode_errors
from input_pipeline.recordings.inputs import detect_recording_format
from input_pipeline.recordings.media import decode_audio, open_media
from input_pipeline.recordings.sidecars import find_sidecar

AUDIO_SAMPLE_RATE = 44_100
AUDIO_SUFFIXES = (".wav", "_Track0.wav")


def iter_audio_frames(recording_path: Path) -> Iterator[av.AudioFrame]:
    """Yield the recording's audio stream, or else its WAV sidecar, in mono and from time 0."""
    video_path = recording_path if detect_recording_format(recording_path) == "video" else None
    for path in filter(None, [video_path, find_sidecar(recording_path, *AUDIO_SUFFIXES)]):
        with wrap_decode_errors(path, "the audio cannot be read"), open_media(path) as container:
            if container.streams.audio:
                resampler, sample_count = av.AudioResampler("fltp", "mono", AUDIO_SAMPLE_RATE), 0
                for source_frame in decode_audio(container):
                    source_frame.pts = None
                    for frame in resampler.resample(source_frame):
                        frame.pts, frame.time_base = sample_count, Fraction(1, AUDIO_SAMPLE_RATE)
                        sample_count += frame.samples
                        yield frame
                return
