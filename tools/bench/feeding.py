"""Measures the throughput and memory of the training input pipeline.

`python -m tools.bench.feeding [CONFIG] [EXAMPLES]` stores EXAMPLES synthetic examples in a
temporary cache, and draws batches from them.
"""

import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from daft_jax.config import load_config
from daft_jax.utils.allocator import tune_allocator
from input_pipeline.annotations.labels import read_labelled_frames
from input_pipeline.datasets.examples import make_canvas, pack_canvas, read_samples
from input_pipeline.datasets.synthetic import write_synthetic_labels
from tools.bench.worker import read_peak_memory_mb

WARM_UP_BATCHES, TIMED_BATCHES = 20, 300


def measure_input_pipeline(
    config_name: str = "daft-net", example_count: str = "1000"
) -> dict[str, float]:
    """Return throughputs in examples per second, and the peak memory.

    `in_python` is the throughput of the stage that holds the GIL, which more cores cannot raise.
    """
    from input_pipeline.augment.batches import TrainingBatches
    from input_pipeline.augment.sources import CanvasSource
    from input_pipeline.datasets.example_store import ExampleStore

    config = load_config(config_name)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["DAFT_CACHE"] = directory
        labels = write_synthetic_labels(Path(directory, "labels"), recording_count=2, frame_count=8)
        samples = read_samples(read_labelled_frames(labels), config.data)
        canvases = [pack_canvas(make_canvas(sample, config.data)) for sample in samples]
        examples = itertools.islice(itertools.cycle(canvases), int(example_count))
        store = ExampleStore("timed", examples)
        batches = TrainingBatches(
            CanvasSource(store),
            config.data.size,
            config.augment,
            batch_size=config.batch_size,
            seed=0,
        )()
        for _ in range(WARM_UP_BATCHES):
            next(batches)
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        for _ in range(TIMED_BATCHES):
            next(batches)
        wall_seconds, cpu_seconds = (
            time.perf_counter() - wall_start,
            time.process_time() - cpu_start,
        )
        timed_example_count, thread_start = TIMED_BATCHES * config.batch_size, time.thread_time()
        for indices in itertools.batched(range(timed_example_count), config.batch_size):
            store[[index % len(store) for index in indices]]
        python_seconds = time.thread_time() - thread_start
    return {
        "examples_per_second": timed_example_count / wall_seconds,
        "per_core_second": timed_example_count / cpu_seconds,
        "in_python": timed_example_count / python_seconds,
        "peak_mb": read_peak_memory_mb(),
    }


if __name__ == "__main__":
    tune_allocator()  # as the command line does
    metrics = measure_input_pipeline(*sys.argv[1:])
    print(json.dumps({name: round(metric) for name, metric in metrics.items()}))
