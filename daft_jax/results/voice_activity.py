"""Energy-based detection of the speech interval in a recording that has no TextGrid."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.utils.files import write_bytes, write_json
from daft_jax.utils.streams import iter_with_progress, map_in_parallel
from input_pipeline.recordings.audio import AUDIO_SAMPLE_RATE, AUDIO_SUFFIXES, iter_audio_frames
from input_pipeline.recordings.sidecars import find_sidecar

WINDOW_S = 0.01
BELOW_PEAK_DB = 25  # as in Praat's "To TextGrid (silences)"
ABOVE_NOISE_DB = 10
MAX_PAUSE_S = 0.15  # longer than the closure of a stop consonant
CACHE_FILENAME = "sounding.json"

type SpeechInterval = tuple[float, float]  # start and end in seconds


def detect_speech_interval(
    chunks: Iterable[np.ndarray], sample_rate: int = AUDIO_SAMPLE_RATE
) -> SpeechInterval | None:
    """Return the utterance with the most energy, or None if no audio exceeds the noise floor."""
    window_size = round(WINDOW_S * sample_rate)
    window_powers, remainder = list[float](), np.zeros(0, np.float32)
    for chunk in chunks:
        sample_count = (len(remainder) + len(chunk)) // window_size * window_size
        samples, remainder = np.split(np.r_[remainder, chunk], [sample_count])
        window_powers += samples.reshape(-1, window_size).var(axis=1).tolist()
    if not (power := np.array(window_powers)).any():
        return None
    level_db = 10 * np.log10(power + 1e-12)
    threshold_db = max(level_db.max() - BELOW_PEAK_DB, np.percentile(level_db, 5) + ABOVE_NOISE_DB)
    if not len(active_windows := np.flatnonzero(level_db > threshold_db)):
        return None
    boundaries = np.flatnonzero(np.diff(active_windows) > MAX_PAUSE_S / WINDOW_S) + 1
    utterance = max(np.split(active_windows, boundaries), key=lambda windows: power[windows].sum())
    start, end = int(utterance[0]) * window_size, int(utterance[-1] + 1) * window_size
    return start / sample_rate, end / sample_rate


def load_speech_intervals(results: Results) -> dict[str, SpeechInterval | None]:
    """Return the speech interval of each clip, keyed by file stem.

    Intervals are cached in the results directory, so they remain available without the recordings.
    A clip that is neither cached nor readable is omitted.
    """
    cache_path, cache = results.directory / CACHE_FILENAME, {}
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        cache = msgspec.json.decode(cache_path.read_bytes(), type=dict[str, SpeechInterval | None])

    def build_cache_key(result: RecordingResult) -> str:
        content_id = result.content_ids[0]
        if not (recording_path := Path(result.path)).exists():
            return latest_keys.get(content_id, "")
        audio_path = find_sidecar(recording_path, *AUDIO_SUFFIXES)
        return f"{content_id} {audio_path.stat().st_mtime_ns if audio_path else ''}"

    def detect_in_recording(result: RecordingResult) -> SpeechInterval | None:
        return detect_speech_interval(
            frame.to_ndarray()[0] for frame in iter_audio_frames(Path(result.path))
        )

    latest_keys = {key.rpartition(" ")[0]: key for key in cache}
    clips = [
        (build_cache_key(result), result) for result in filter(is_clip, results.record.recordings)
    ]
    uncached_clips = {
        key: result
        for key, result in clips
        if key not in cache and not results.has_recording_changed(result)
    }
    if uncached_clips:
        intervals = iter_with_progress(
            map_in_parallel(detect_in_recording, uncached_clips.values()), len(uncached_clips)
        )
        cache |= dict(zip(uncached_clips, intervals, strict=True))
        with contextlib.suppress(OSError):  # the directory may be read-only
            write_json(cache_path, cache)
    return {result.file_stem: cache[key] for key, result in clips if key in cache}


def copy_speech_intervals(source: Results, target: Results) -> None:
    """Copy the cached intervals to another table of the same recordings."""
    if (path := source.directory / CACHE_FILENAME).exists():
        write_bytes(target.directory / CACHE_FILENAME, path.read_bytes())


def is_clip(result: RecordingResult) -> bool:
    """Return True if the recording's token is located from its audio instead of from a tier."""
    return bool(result.frame_step_s) and not result.tiers and result.has_recording
