"""Ensembles of independently trained copies of a network."""

import jax
from flax import linen as nn

from daft_jax.models.conventions import Outputs, add_training_outputs

TRAINING_KEYS = ("auxiliary", "attention")


class Ensemble(nn.Module):
    """An ensemble of copies of one network, each with separate variables.

    In evaluation, it returns the mean of the members' outputs. In training, nothing is averaged, so
    that each member has a separate loss: the main outputs are the first member's, and all other
    heads are returned under `auxiliary`. Input and output shapes are those of `member`.

    Attributes:
        member: The network to copy.
        size: The number of members.

    Examples:
        >>> import daft_jax, jax, jax.numpy as jnp
        >>> model = daft_jax.Ensemble(daft_jax.UNet(width=4), size=2)
        >>> init = lambda: model.init(jax.random.key(0), jnp.ones((1, 32, 32, 1)), train=False)
        >>> list(jax.eval_shape(init)["params"])
        ['member0', 'member1']
    """

    member: nn.Module
    size: int

    @nn.compact
    def __call__(self, images: jax.Array, *, train: bool) -> Outputs:
        member_outputs = [
            self.member.copy(name=f"member{index}")(images, train=train)
            for index in range(self.size)
        ]
        if not train:
            return jax.tree.map(lambda *leaves: sum(leaves) / len(leaves), *member_outputs)
        main_head, *auxiliary_heads = (
            {key: output for key, output in head.items() if key not in TRAINING_KEYS}
            for outputs in member_outputs
            for head in (outputs, *outputs.get("auxiliary", ()))
        )
        attention = {
            key: sum((outputs["attention"][key] for outputs in member_outputs), ())
            for key in member_outputs[0].get("attention", ())
        }
        return add_training_outputs(
            main_head, train=True, auxiliary=auxiliary_heads, attention=attention
        )
