"""The observable settings of a call to `fit`, which are compared when a run resumes.

Functions are compared exactly, by a hash of their traced programs. That hash changes with the
versions of the libraries, so they are also compared approximately, by their values on fixed inputs.

A signature's keys are stored in checkpoints and shown in error messages, so they must not change.
A key's suffix after `#` is not shown. It identifies the conditions under which the value is
comparable, because only the keys that both signatures have are compared.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from daft_jax.ops import plain_operations
from daft_jax.training.batching import Batch, peek_padded_batch
from daft_jax.training.program_hash import compute_program_hash
from daft_jax.training.state import Variables
from daft_jax.training.tasks import SupervisedTask, compute_example_scores
from input_pipeline.errors import InputError
from input_pipeline.utils.cache import hash_source_files
from input_pipeline.utils.fingerprints import compute_short_hash

type RunSignature = Mapping[str, float | str]

SAMPLED_STEPS = (0, 1, 10, 100, 1_000, 10_000, 100_000)
RELATIVE_TOLERANCE = 1e-3  # a run may resume on a device with different rounding
VARIABLES_KEY = "the checksum of the initial variables"
MAX_CHECKSUM_ELEMENTS = 1024  # per array


def compute_signature(
    task: SupervisedTask, variables: Variables, *, is_initialised_from_seed: bool
) -> RunSignature:
    """Describe the model, optimiser, loss, penalty and initial variables of `task`."""
    batch, params = peek_padded_batch(task.data), variables["params"]
    variables = {"batch_stats": {}, **variables}
    update_fn = functools.partial(compute_first_update, task.optimizer)
    return {
        **describe_model_fields(task.model),
        **sample_learning_rates(task.learning_rate),
        **measure_first_update(task.optimizer, params),
        **measure_losses(task, variables, batch),
        **hash_program("the optimiser", update_fn, jax.eval_shape(task.start, params), params),
        **hash_program(
            "the model, loss and penalty", task.loss, variables, batch, jax.random.key(0)
        ),
        VARIABLES_KEY: "none" if is_initialised_from_seed else compute_checksum(variables),
    }


def describe_model_fields(model: Any) -> RunSignature:
    """Return the `repr` of each literal field. A function's `repr` differs between processes."""

    def is_literal(value: object) -> bool:
        if isinstance(value, tuple):
            return all(map(is_literal, value))
        return value is None or isinstance(value, int | float | str)

    if not isinstance(model, nn.Module):
        return {}
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    return {
        f"the model's {name}": repr(value) for name, value in fields.items() if is_literal(value)
    }


def sample_learning_rates(learning_rate: optax.ScalarOrSchedule | None) -> RunSignature:
    if callable(learning_rate):
        return {f"the rate at step {step}": float(learning_rate(step)) for step in SAMPLED_STEPS}
    return {} if learning_rate is None else {"learning_rate": float(learning_rate)}


def compute_first_update(optimizer: optax.GradientTransformation, state: Any, params: Any) -> Any:
    """Return the updates and the new state, with `params` as the gradients too."""
    return optax.with_extra_args_support(optimizer).update(
        params, state, params, value=optax.tree.sum(params), grad=params, value_fn=optax.tree.sum
    )


def measure_first_update(optimizer: optax.GradientTransformation, params: Any) -> RunSignature:
    """Return the norm of the first update when all parameters and gradients are 1."""

    @jax.jit
    def compute_update_norm(params: Any) -> jax.Array:
        ones = optax.tree.ones_like(params)
        updates, _ = compute_first_update(optimizer, optimizer.init(ones), ones)
        return jnp.nan_to_num(optax.tree.norm(updates))

    return {"the optimiser's first step": float(compute_update_norm(params))}


def make_fixed_array(like: Any) -> Any:
    """Return fixed values from 0 to 1 with the shape of the array `like`. Floats are float32."""
    if not isinstance(like, jax.Array | np.ndarray):
        return like
    values = jnp.square(jnp.sin(jnp.arange(like.size) % 1009 + 1)).reshape(like.shape)
    return values if jnp.issubdtype(like.dtype, jnp.inexact) else (values > 0.5).astype(like.dtype)


def measure_losses(task: SupervisedTask, variables: Variables, batch: Batch) -> RunSignature:
    """Return the loss and penalty of fixed outputs. The model is traced only for their shapes."""

    def compute_losses(variables: Variables, batch: Any) -> dict[str, Any]:
        def evaluate_outputs(_: Any, outputs: Any) -> dict[str, Any]:
            outputs, fixed_batch = jax.tree.map(make_fixed_array, (outputs, batch))
            return {
                "loss": compute_example_scores(task.example_loss, outputs, fixed_batch).mean(),
                "penalty": task.penalty(outputs) if task.penalty else 0,
            }

        key = jax.random.key(0)
        return task.apply_in_training(variables, batch["image"], key, evaluate_outputs)[0]

    with plain_operations(), jax.default_matmul_precision("highest"):
        losses = jax.jit(compute_losses)(variables, batch)
    return {
        f"the {name} on fixed inputs#{hash_shapes(batch)}": float(np.nan_to_num(float(value)))
        for name, value in losses.items()
    }


def hash_shapes(tree: Any) -> str:
    types = jax.tree.map(lambda leaf: (np.shape(leaf), str(getattr(leaf, "dtype", ""))), tree)
    return compute_short_hash(repr(types).encode())


def hash_program(name: str, function: Callable[..., Any], *args: Any) -> RunSignature:
    """Return the hash of `function`, under a key that changes with the libraries and shapes."""
    conditions = (
        [library.__version__ for library in (jax, flax, optax)],
        hash_source_files(Path(__file__).parents[1]),
        hash_shapes(args),
    )
    key = f"the hash of {name}#{compute_short_hash(repr(conditions).encode())}"
    return {key: compute_program_hash(function, *args)}


def compute_checksum(variables: Variables) -> float:
    """Return a weighted sum of `params`, which unlike a hash tolerates rounding errors."""
    arrays = [
        np.ravel(leaf)[:MAX_CHECKSUM_ELEMENTS] for leaf in jax.tree.leaves(variables["params"])
    ]
    values = np.concatenate([[], *(np.real(array).astype(float) for array in arrays)])
    return float(values @ np.sin(np.arange(1, len(values) + 1)))


def is_equal(lhs: float | str, rhs: float | str) -> bool:
    if isinstance(lhs, str) or isinstance(rhs, str):
        return lhs == rhs
    return math.isclose(lhs, rhs, rel_tol=RELATIVE_TOLERANCE, abs_tol=1e-9)


def merge_signatures(
    stored: RunSignature, current: RunSignature, best_variables: Variables | None, directory: Path
) -> RunSignature:
    """Return the signature to store. Raise `InputError` if the two describe different runs.

    A call may start from variables that the same run returned, as an NNX module does after `fit`.
    """
    current = dict(current)
    if best_variables and VARIABLES_KEY in current:
        checksums = [value for key, value in stored.items() if key.startswith(VARIABLES_KEY)]
        checksum = current[VARIABLES_KEY]
        if any(
            is_equal(checksum, known) for known in [*checksums, compute_checksum(best_variables)]
        ):
            current[f"{VARIABLES_KEY}#{checksum}"] = current.pop(VARIABLES_KEY)
    for key, value in current.items():
        if key in stored and not is_equal(stored[key], value):
            raise InputError(
                f"{directory} contains another run ({key.partition('#')[0]} was {stored[key]}, "
                f"not {value}); train in a new directory"
            )
    return {**stored, **current}
