import itertools

import jax.numpy as jnp
import numpy as np
from jax import lax

from daft_jax import dice_loss, mask_loss
from daft_jax.training.program_hash import compute_program_hash

LOGITS = np.ones((2, 4, 4, 1), np.float32)
TERMS = [
    lambda x: dice_loss(x, x > 0),
    lambda x: mask_loss(x * np.arange(4.0)[:, None], x > 0),
    lambda x: lax.fori_loop(0, 3, lambda _, y: 2 * y, jnp.where(x > 1, x, 0)).max(axis=(1, 2, 3)),
]


def test_compute_program_hash_reordered_terms_of_sum_returns_same_hash():
    hashes = {
        compute_program_hash(lambda x, terms=terms: sum(term(x) for term in terms), LOGITS)
        for terms in itertools.permutations(TERMS)
    }
    assert len(hashes) == 1


def test_compute_program_hash_other_operands_returns_distinct_hashes():
    functions = [
        lambda x, y: jnp.sin(x) - jnp.cos(y),
        lambda x, y: jnp.sin(y) - jnp.cos(x),
        lambda x, y: jnp.cos(y) - jnp.sin(x),
        lambda x, y: x + y,
        lambda x, y: x + y + y,
        lambda x, y: x + x + y,
    ]
    hashes = {compute_program_hash(function, LOGITS, LOGITS) for function in functions}
    assert len(hashes) == len(functions)
