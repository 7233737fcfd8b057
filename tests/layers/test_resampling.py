import jax
import numpy as np
import pytest

from daft_jax.layers.resampling import max_pool
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("unoptimised")


def compute_value_and_gradients(function, *arguments):
    def run_vjp(*arguments):
        y, vjp_fn = jax.vjp(function, *arguments)
        return function(*arguments), y, vjp_fn(jax.numpy.cos(np.arange(y.size)).reshape(y.shape))

    return jax.jit(run_vjp)(*arguments)


def test_max_pool_with_ties_matches_xla():
    x = np.random.default_rng(0).standard_normal((2, 6, 8, 3), np.float32).round()
    window = (1, 2, 2, 1)
    expected = compute_value_and_gradients(
        lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, window), x
    )
    assert_close(compute_value_and_gradients(max_pool, x), expected)
