import chex
import jax
import numpy as np
import optax
import pytest

from daft_jax.config import OptimizerConfig, flatten_keys
from daft_jax.models.registry import compute_variable_shapes
from daft_jax.training.optimizers import build_optimizer, build_schedule, get_muon_dimension_numbers
from tests.helpers import ENCODERS, SEGMENTERS, load_tiny_config

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_step_schedule_decays_tenfold_every_thousand_steps():
    schedule = build_schedule(OptimizerConfig("sgd", 0.01, "step"), 3000)
    learning_rates = schedule(np.array([0, 999, 1000, 2000]))
    np.testing.assert_allclose(learning_rates, [1e-2, 1e-2, 1e-3, 1e-4], rtol=1e-5)


@pytest.mark.parametrize("config_name", ["daft-net", "daft-tracker", *SEGMENTERS, *ENCODERS])
def test_muon_updates_all_kernels_except_output_layers(config_name):
    params = compute_variable_shapes(load_tiny_config(config_name))["params"]
    uses_muon = {
        path: dimension_numbers is not None
        for path, dimension_numbers in flatten_keys(get_muon_dimension_numbers(params)).items()
        if path.endswith(".kernel")
    }
    adam_layers = {
        path.split(".")[-2].rstrip("0123456789") for path in uses_muon if not uses_muon[path]
    }
    assert adam_layers <= {"mask", "scene"}
    assert sum(uses_muon.values()) >= 5


def test_muon_applies_weight_decay_outside_backbone():
    kernel = np.ones((3, 3, 2, 2), np.float32)
    params = {"down0": {"kernel": kernel}}
    optimizer = build_optimizer(OptimizerConfig("muon", learning_rate=0.1, weight_decay=0.5), 10)
    updates, _ = jax.jit(optimizer.update)(
        optax.tree.zeros_like(params), optimizer.init(params), params
    )
    chex.assert_trees_all_close(updates, {"down0": {"kernel": -0.05 * kernel}})
