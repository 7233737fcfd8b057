"""Reshaping that preserves the sharding of the batch axis."""

import jax
from jax.sharding import NamedSharding, PartitionSpec


def reshape_examples(x: jax.Array, *shape: int) -> jax.Array:
    """Reshape `x` to `[batch, *shape]`, preserving the sharding of the batch axis.

    Under explicit sharding, JAX cannot infer the output sharding of a reshape that splits or merges
    several axes, so it is passed as `out_sharding`.
    """
    sharding = jax.typeof(x).sharding
    batch_sharding = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:1]))
    return jax.lax.reshape(
        x, (x.shape[0], *shape), out_sharding=batch_sharding if any(sharding.spec) else None
    )
