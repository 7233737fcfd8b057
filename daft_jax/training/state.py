"""The state that is carried from one train step to the next."""

from typing import Any, NamedTuple

import jax
import optax

type Variables = dict[str, Any]


class TrainState(NamedTuple):
    """The pytree that `Task.update` transforms.

    Attributes:
        step: The number of completed steps, as an integer scalar. The loop increments it.
        variables: The module's collections: `params`, `batch_stats`, and any others, which are
            not updated.
        optimizer: The optimiser state, which `Task.start` initialises.
    """

    step: jax.Array
    variables: Variables
    optimizer: optax.OptState
