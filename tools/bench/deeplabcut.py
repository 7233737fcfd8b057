"""Times DeepLabCut's released tongue model on a video.

`python -m tools.bench.deeplabcut RUNTIME MODEL VIDEO` prints the seconds per frame, including
decoding but excluding start-up and output. Both runtimes process one frame per core concurrently.
"""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np

INPUT_TENSOR, OUTPUT_TENSOR = "Placeholder:0", "concat_1:0"
WIDTH, HEIGHT = 320, 240
WARM_UP_FRAMES, TIMED_FRAMES = 20, 300

type InferenceFn = Callable[[Iterable[np.ndarray]], object]


def load_with_tensorflow(model_path: Path) -> InferenceFn:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model_path.read_bytes()), name="")
    session, pool = tf.compat.v1.Session(graph=graph), ThreadPoolExecutor(os.cpu_count())
    return lambda frames: list(
        pool.map(lambda frame: session.run(OUTPUT_TENSOR, {INPUT_TENSOR: frame}), frames)
    )


def load_with_openvino(model_path: Path) -> InferenceFn:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "THROUGHPUT"}
    queue = openvino.AsyncInferQueue(openvino.Core().compile_model(model_path, "CPU", settings))

    def run_inference(frames: Iterable[np.ndarray]) -> None:
        for frame in frames:
            queue.start_async(frame)
        queue.wait_all()

    return run_inference


RUNTIMES = {"tensorflow": load_with_tensorflow, "openvino": load_with_openvino}


def main(runtime: str, model_path: str, video_path: str) -> None:
    inference_fn = RUNTIMES[runtime](Path(model_path))
    with av.open(video_path) as container:
        frames = (
            frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24")[None].astype(np.float32)
            for frame in container.decode(video=0)
        )
        inference_fn(itertools.islice(frames, WARM_UP_FRAMES))
        start_time = time.perf_counter()
        inference_fn(itertools.islice(frames, TIMED_FRAMES))
        print((time.perf_counter() - start_time) / TIMED_FRAMES)


if __name__ == "__main__":
    main(*sys.argv[1:])
