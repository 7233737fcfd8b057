"""In-process timings. `python -m tools.bench.probes NAME ARGUMENT...` prints them as JSON."""

import contextlib
import gc
import json
import logging
import sys
import tempfile
import time
from typing import Any

LIVE_FRAMES = 1500
TIMED_EPOCHS = 2


def time_decoding(video: str) -> float:
    """Return the seconds to decode `video`, single-threaded or multi-threaded if that is faster."""
    import av

    from input_pipeline.recordings.video import DECODER_THREADS

    seconds = []
    for thread_count in (DECODER_THREADS, 1):
        start_time = time.perf_counter()
        with av.open(video) as container:
            codec = container.streams.video[0].codec_context
            codec.thread_type, codec.thread_count = "AUTO", thread_count
            for _ in container.decode(video=0):
                pass
        seconds.append(time.perf_counter() - start_time)
    return min(seconds)


def time_live_frames(video: str) -> list[float]:
    """Return the latency of `LiveTracker` in seconds for each frame, excluding decoding."""
    from daft_jax.tracking.live import LiveTracker
    from input_pipeline.recordings.inputs import open_recording

    tracker, seconds = LiveTracker(), []
    frames = list(open_recording(video).iter_frames(lambda frame_index: frame_index < LIVE_FRAMES))
    for frame in frames:
        start_time = time.perf_counter()
        tracker(frame.pixels)
        seconds.append(time.perf_counter() - start_time)
    return seconds


def time_epoch(data_path: str, config_name: str, *overrides: str) -> list[float]:
    """Return the seconds of an epoch with validation and checkpointing, and of only its steps."""
    import jax
    import numpy as np

    from daft_jax.config import load_config
    from daft_jax.training.data import build_training_data, open_data_source
    from daft_jax.training.run import train
    from daft_jax.training.steps import CompiledSteps
    from daft_jax.training.tasks import build_task

    config = load_config(config_name, [*overrides, f"epochs={TIMED_EPOCHS + 1}"])
    epoch_end_times = []

    def record_epoch_end(record: logging.LogRecord) -> bool:
        """Record the time of the loop's per-epoch log line, and suppress the line."""
        epoch_end_times.append(record.created)
        return False

    logger = logging.getLogger("daft_jax.training.loop")
    logger.setLevel(logging.INFO)
    logger.addFilter(record_epoch_end)
    with tempfile.TemporaryDirectory() as run_directory:
        model = train(config, data_path, run_directory)
    training_data = build_training_data(open_data_source(config, data_path))
    steps = CompiledSteps(build_task(config, training_data))
    batch = steps.devices.shard_batches([next(iter(training_data.batches(0)))])
    state = steps.create_initial_state(model.variables)
    state = jax.block_until_ready(steps.run_train_steps(state, batch)[0])
    start_time = time.perf_counter()
    for _ in range(training_data.steps_per_epoch):
        state, _ = steps.run_train_steps(state, batch)
    jax.block_until_ready(state)
    return [float(np.diff(epoch_end_times).mean()), time.perf_counter() - start_time]


def time_cli_runs(output_directory: str, run_count: str, *arguments: str) -> list[float]:
    """Return the seconds of each run of a command, followed by the peak memory in megabytes.

    The first run includes the imports. The prefix `OUT` of an argument becomes a new directory
    under `output_directory` for each run.
    """
    start_time, seconds = time.perf_counter(), []
    from daft_jax.utils.allocator import tune_allocator

    gc.set_threshold(1_000_000)  # as the command's entry point does
    tune_allocator()
    from daft_jax.cli import main

    for run_index in range(int(run_count)):
        run_arguments = [
            argument.replace("OUT", f"{output_directory}/{run_index}", 1)
            if argument.startswith("OUT")
            else argument
            for argument in arguments
        ]
        with contextlib.redirect_stdout(None):
            if main(run_arguments):
                raise SystemExit(1)
        seconds.append(time.perf_counter() - start_time)
        start_time = time.perf_counter()
    from tools.bench.worker import read_peak_memory_mb

    return [*seconds, read_peak_memory_mb()]


if __name__ == "__main__":
    probes: Any = {
        "decode": time_decoding,
        "live": time_live_frames,
        "pipeline": time_epoch,
        "command": time_cli_runs,
    }
    print(json.dumps(probes[sys.argv[1]](*sys.argv[2:])))
