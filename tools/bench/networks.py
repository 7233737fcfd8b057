"""Benchmark cases that time a network in daft-jax and in every peer."""

import contextlib
import tempfile
import timeit
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from msgspec.structs import replace
from safetensors.numpy import save_file

from daft_jax.config import Config, flatten_keys, list_bundled_configs, load_config
from daft_jax.interop.torch_weights import to_state_dict
from daft_jax.models.registry import build_network, compute_variable_shapes
from daft_jax.models.tensors import unflatten_keys
from daft_jax.models.trained_model import make_blank_images
from daft_jax.ops import plain_operations
from tools.bench import flax_networks
from tools.bench.job import (
    FLAX_CASES,
    WEIGHTS_FILENAME,
    BenchmarkJob,
    FlaxJob,
    get_precision,
    get_timed_output_name,
    sample_weights,
)
from tools.bench.worker import RunnerProcess

type BenchmarkRow = dict[str, Any]

TORCH_RUNNERS = ("torch-eager", "torch-channels-last", "torch-compile")
TOLERANCE = {"float32": 1e-4, "bfloat16": 0.1}  # relative to the peer's largest output
OTHER_SEGMENTERS = ("unet-plus-plus", "sa-unet", "segan", "deeplabv3", "rda-unet")
LARGE_INPUT_SETTING = "data.size=[128,160]"
# Maps each case name to its config overrides.
CASES = {
    f"{name}/{workload}": [*overrides, f"batch_size={workload.split('/b')[1]}"]
    for name, overrides, workloads in [
        ("daft-net", [], ["infer/b1", "infer/b5", "infer/b32", "train/b32"]),
        ("daft-net-w16", ["model.width=16"], ["infer/b1", "infer/b32", "train/b32"]),
        ("daft-net-128x160", [LARGE_INPUT_SETTING], ["infer/b1", "infer/b32"]),
        (
            "daft-net-w16-128x160",
            ["model.width=16", LARGE_INPUT_SETTING],
            ["infer/b1", "infer/b32", "train/b32"],
        ),
        ("daft-net-bf16", ["precision=bfloat16"], ["infer/b1", "infer/b32", "train/b32"]),
        (
            "daft-net-w16-256x256",
            ["model.width=16", "data.size=[256,256]"],
            ["infer/b1", "infer/b32"],
        ),
        ("daft-net-w24", ["model.width=24"], ["infer/b1", "infer/b5", "infer/b32", "train/b32"]),
        *((name, [], ["infer/b1", "infer/b32"]) for name in OTHER_SEGMENTERS),
        *((name, [], ["infer/b1", "infer/b128"]) for name in ("dcae", "dcae-paper")),
    ]
    for workload in workloads
}


def load_case_config(case: str) -> Config:
    name = case.split("/")[0]
    return load_config(name if name in list_bundled_configs() else "daft-net", CASES[case])


def list_cases() -> list[str]:
    return [*CASES, *FLAX_CASES]


def list_quick_cases() -> list[str]:
    """Return the cases of the paper-size network, including bfloat16 on an accelerator."""
    names = ["daft-net"] if jax.default_backend() == "cpu" else ["daft-net", "daft-net-bf16"]
    return [case for case in CASES if case.split("/")[0] in names]


def generate_random_variables(config: Config, seed: int = 0) -> dict[str, Any]:
    """Return random weights and statistics, scaled so that no layer's output vanishes."""
    return unflatten_keys(sample_weights(flatten_keys(compute_variable_shapes(config)), seed))


def create_job(case: str, directory: str) -> BenchmarkJob | FlaxJob:
    """Write the random weights of `case` to `directory`, and return its job."""
    on_gpu, weights_path = jax.default_backend() == "gpu", Path(directory, WEIGHTS_FILENAME)
    if case in FLAX_CASES:
        save_file(flax_networks.generate_weights(FLAX_CASES[case]), weights_path)
        return FlaxJob(FLAX_CASES[case], directory, on_gpu)
    config = load_case_config(case)
    save_file(to_state_dict(generate_random_variables(config)), weights_path)
    return BenchmarkJob(config, "/train/" in case, directory, on_gpu)


def count_direct_gflop(job: BenchmarkJob | FlaxJob) -> float:
    """Return XLA's count of the GFLOP in one inference batch, with direct convolutions."""
    if isinstance(job, FlaxJob):
        apply_fn, arguments = flax_networks.build_workload(replace(job.case, train=False))
    else:
        config = job.config
        network: Any = build_network(config)
        arguments = compute_variable_shapes(config), make_blank_images(config, config.batch_size)

        def apply_fn(*inputs: Any) -> jax.Array:
            return network.apply(*inputs, train=False)[get_timed_output_name(config)]

    with plain_operations():
        lowered = jax.jit(apply_fn).lower(*arguments)
    cost: Any = lowered.cost_analysis() or lowered.compile().cost_analysis()
    return cost["flops"] / 1e9


def measure_peak_gflops() -> float:
    """Return the device's best GFLOP/s on a large float32 matrix multiplication."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.numpy.ones((size, size))
    matmul_fn = jax.jit(lambda x: jax.numpy.dot(x, x, precision="highest"))
    seconds = min(timeit.repeat(lambda: matmul_fn(matrix).block_until_ready(), number=1, repeat=25))
    return 2 * size**3 / seconds / 1e9


def summarise_timings(seconds: list[float], prefix: str) -> BenchmarkRow:
    """Return the median, minimum and maximum in milliseconds, under keys with `prefix`."""
    min_ms, median_ms, max_ms = 1000 * np.percentile(seconds, [0, 50, 100])
    return {f"{prefix}_ms": median_ms, f"{prefix}_min_ms": min_ms, f"{prefix}_max_ms": max_ms}


def list_peers(job: BenchmarkJob | FlaxJob) -> list[str]:
    """Return the runners other than JAX's that can run `job`."""
    if job.train or job.on_gpu:
        return [*TORCH_RUNNERS]
    return [*TORCH_RUNNERS, *["onnxruntime"] * (get_precision(job) == "float32"), "openvino"]


def time_network(case: str, options: Namespace) -> Iterator[BenchmarkRow]:
    """Yield one row per peer and daft-jax environment, after checking that their outputs agree."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        job = create_job(case, directory)
        tolerance = TOLERANCE[get_precision(job)]
        interpreters = dict.fromkeys(list_peers(job), options.peer_python)
        interpreters["plain-flax"] = options.python[0]
        gflop = count_direct_gflop(job) * (3 if job.train else 1)
        peak_gflops = measure_peak_gflops()
        daft_runners = [
            stack.enter_context(contextlib.closing(RunnerProcess("daft-jax", job, python)))
            for python in options.python
        ]
        # Peers are started one at a time, because they would not all fit in memory.
        for peer_name, python in interpreters.items():
            if peer_name in options.skip:
                continue
            with contextlib.closing(RunnerProcess(peer_name, job, python)) as peer:
                errors = [
                    float(np.abs(runner.output - peer.output).max() / np.abs(peer.output).max())
                    for runner in daft_runners
                ]
                if not all(error <= tolerance for error in errors):
                    raise RuntimeError(
                        f"{case}: the output of {peer_name} differs from daft-jax's by a relative "
                        f"error of {errors}; the tolerance is {tolerance}"
                    )
                for _ in range(options.rounds):
                    for runner in [*daft_runners, peer]:
                        runner.time_round()
            for runner, error in zip(daft_runners, errors, strict=True):
                row = {"case": case, "peer": peer_name, "relative_error": error}
                yield row | {"peak_gflops": peak_gflops} | compare_runners(runner, peer, gflop)


def compare_runners(daft_runner: RunnerProcess, peer: RunnerProcess, gflop: float) -> BenchmarkRow:
    """Summarise only those rounds of `daft_runner` that were interleaved with `peer`."""
    row: BenchmarkRow = {"jax": daft_runner.versions["jax"], "peer_versions": peer.versions}
    for prefix, runner in [("ours", daft_runner), ("peer", peer)]:
        seconds = runner.step_seconds[-len(peer.step_seconds) :]
        row |= summarise_timings(seconds, prefix) | {
            f"{prefix}_gflops": gflop / np.median(seconds),
            f"{prefix}_compile_s": runner.compile_s,
            f"{prefix}_peak_mb": runner.peak_mb,
        }
    return row | {"ratio": row["peer_ms"] / row["ours_ms"]}
