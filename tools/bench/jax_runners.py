"""The runners `daft-jax` and `plain-flax`. This module must not import TensorFlow.

`daft-jax` uses the library as users do. `plain-flax` runs the same network without its kernels.
"""

import contextlib
import os
from typing import Any

import jax
import numpy as np

import daft_jax
from daft_jax.inference.predictor import Predictor, select_batch_size
from daft_jax.interop.torch_weights import from_state_dict
from daft_jax.models.registry import build_network
from daft_jax.models.trained_model import Model
from daft_jax.ops import plain_operations
from daft_jax.training.batching import as_training_data
from daft_jax.training.steps import CompiledSteps
from daft_jax.training.tasks import build_task
from tools.bench.flax_networks import build_workload
from tools.bench.job import (
    BenchmarkJob,
    FlaxCase,
    FlaxJob,
    StepFn,
    get_precision,
    get_timed_output_name,
)

MIN_BATCH_COUNT = 4  # images that fill fewer default-sized batches are run as a single batch


def build_step(job: BenchmarkJob | FlaxJob, runner: str) -> StepFn:
    # Disable the caches, so that the reported compile time is that of a cold start.
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["DAFT_CACHE"] = os.devnull
    if get_precision(job) == "float32":
        jax.config.update("jax_default_matmul_precision", "highest" if job.on_gpu else None)
    is_plain = runner == "plain-flax"
    if isinstance(job, FlaxJob):
        return build_flax_step(job.case, is_plain)
    variables = from_state_dict(job.load_weights(), job.config)
    step_fn = (build_training_step if job.train else build_inference_step)(job, variables, is_plain)

    def run_step() -> np.ndarray:
        with plain_operations() if is_plain else contextlib.nullcontext():
            return step_fn()

    return run_step


def build_flax_step(case: FlaxCase, is_plain: bool) -> StepFn:
    function, arguments = build_workload(case)
    function = function if is_plain else daft_jax.fuse(function)
    jitted_fn = jax.jit(function, donate_argnums=[0] if case.train else [])
    state, *batch = jax.device_put(arguments)

    def run_train_step() -> np.ndarray:
        nonlocal state
        state, loss = jax.block_until_ready(jitted_fn(state, *batch))
        return np.asarray(loss)

    return run_train_step if case.train else lambda: np.asarray(jitted_fn(state, *batch))


def build_inference_step(job: BenchmarkJob, variables: dict[str, Any], is_plain: bool) -> StepFn:
    images, output_name = job.generate_batch()[0], get_timed_output_name(job.config)
    if is_plain:
        network: Any = build_network(job.config)
        apply_fn = jax.jit(lambda *inputs: network.apply(*inputs, train=False)[output_name])
        device_variables = jax.device_put(variables)
        return lambda: np.asarray(apply_fn(device_variables, images))
    model = Model(job.config, variables)
    use_default_batch = len(images) >= MIN_BATCH_COUNT * select_batch_size(model)
    predictor = Predictor(model, None if use_default_batch else len(images), left_out=("image",))
    return lambda: predictor(images)[output_name]


def build_training_step(job: BenchmarkJob, variables: dict[str, Any], is_plain: bool) -> StepFn:
    batch = dict(zip(("image", "mask"), job.generate_batch(), strict=True))
    steps = CompiledSteps(build_task(job.config, as_training_data([batch])))
    train_fn: Any
    if is_plain:
        train_fn = jax.jit(steps.apply_update)
        device_batch = jax.device_put(batch | {"weight": np.ones(len(batch["image"]), np.float32)})
    else:
        train_fn = steps.run_train_steps
        device_batch = steps.devices.shard_batches([batch] * job.config.steps_per_dispatch)
    state = steps.create_initial_state(variables)

    def run_step() -> np.ndarray:
        nonlocal state
        state, metrics = jax.block_until_ready(train_fn(state, device_batch))
        return np.asarray(metrics["loss"])

    return run_step
