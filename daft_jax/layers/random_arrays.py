"""Random sampling that compiles quickly."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax


def sample_array(
    sampler: Callable[..., jax.Array], key: jax.Array, shape: Sequence[int], **kwargs: Any
) -> jax.Array:
    """Return the same values as `sampler(key, shape=shape, **kwargs)`, sampled as a flat array.

    On a CPU, XLA takes up to ten times as long to compile a rank-4 sample as a flat one. The
    optimisation barrier prevents it from fusing the reshape into the sampling.
    """
    samples = sampler(key, shape=(math.prod(shape),), **kwargs)
    return jax.lax.optimization_barrier(samples).reshape(shape)
