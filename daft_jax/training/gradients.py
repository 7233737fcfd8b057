"""Gradients of a loss, with optional accumulation over microbatches and rematerialisation."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from input_pipeline.errors import InputError

type Batch = Mapping[str, Any]
# (params, batch_stats, batch, key) -> (loss, new batch_stats)
type Objective = Callable[[Any, Any, Batch, jax.Array], tuple[jax.Array, Any]]


def scan_or_unroll(step_fn: Callable[..., Any], carry: Any, xs: Any, *, unroll: bool) -> Any:
    """Run `lax.scan`, or its unrolled equivalent, as XLA:CPU's convolutions are slow in a loop."""
    length = len(jax.tree.leaves(xs)[0])
    if length > 1 and not unroll:
        return jax.lax.scan(step_fn, carry, xs)
    outputs = []
    for index in range(length):
        inputs = jax.tree.map(operator.itemgetter(index), xs)
        if index:  # prevents overlap with the previous iteration, which would raise peak memory
            carry, inputs = jax.lax.optimization_barrier((carry, inputs))
        carry, output = step_fn(carry, inputs)
        outputs.append(output)
    return carry, jax.tree.map(lambda *leaves: jnp.stack(leaves), *outputs)


def is_matmul_or_convolution(primitive: Any, *_: Any, **__: Any) -> bool:
    """Return whether to save a primitive's result. This is a policy for `jax.checkpoint`."""
    return primitive.name in {"dot_general", "convolution", "conv_general_dilated"}


@dataclass(frozen=True)
class ValueAndGrad:
    """A `jax.value_and_grad` with options that reduce peak memory.

    Attributes:
        accumulation: The number of microbatches, whose gradients are averaged. Batch norm sees
            one microbatch at a time.
        remat: Save only the results of convolutions and matrix products for the backward pass,
            and recompute the rest.
    """

    accumulation: int = 1
    remat: bool = False

    def __call__(
        self, objective: Objective, params: Any, batch_stats: Any, batch: Batch, key: jax.Array
    ) -> tuple[tuple[jax.Array, Any], Any]:
        """Return `((loss, new_batch_stats), gradients)`."""
        if self.remat:
            objective = jax.checkpoint(objective, policy=is_matmul_or_convolution)
        grad_fn = jax.value_and_grad(objective, has_aux=True)
        if self.accumulation == 1:
            return grad_fn(params, batch_stats, batch, key)
        if (batch_size := len(batch["weight"])) % self.accumulation:
            raise InputError(
                f"the batch size {batch_size} is not divisible by accumulation={self.accumulation}"
            )

        def accumulate_microbatch(carry: Any, inputs: Any) -> tuple[Any, None]:
            (stats, totals), (microbatch, microbatch_key) = carry, inputs
            (loss, stats), gradients = grad_fn(params, stats, microbatch, microbatch_key)
            fraction = microbatch["weight"].sum() / batch["weight"].sum()
            totals = jax.tree.map(
                lambda total, term: total + (fraction * term).astype(total.dtype),
                totals,
                (loss, gradients),
            )
            return (stats, totals), None

        def split_microbatches(array: jax.Array) -> jax.Array:
            """Split by stride, so that every microbatch is sharded evenly over the devices."""
            return array.reshape(-1, self.accumulation, *array.shape[1:]).swapaxes(0, 1)

        xs = jax.tree.map(split_microbatches, batch), jax.random.split(key, self.accumulation)
        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, params)
        (batch_stats, (loss, gradients)), _ = jax.lax.platform_dependent(
            (batch_stats, zeros),
            xs,
            cpu=functools.partial(scan_or_unroll, accumulate_microbatch, unroll=True),
            default=functools.partial(scan_or_unroll, accumulate_microbatch, unroll=False),
        )
        return (loss, batch_stats), gradients
