import chex
import jax
import pytest

from daft_jax.layers.random_arrays import sample_array

pytestmark = pytest.mark.usefixtures("unoptimised")

SHAPE = (3, 3, 5, 4)


@pytest.mark.parametrize(
    ("sampler", "kwargs"), [(jax.random.normal, {}), (jax.random.bernoulli, {"p": 0.2})]
)
def test_sample_array_matches_direct_sampling(sampler, kwargs):
    key = jax.random.key(0)
    expected = sampler(key, shape=SHAPE, **kwargs)
    chex.assert_trees_all_equal(sample_array(sampler, key, SHAPE, **kwargs), expected)
