"""The public losses on a batch that is sharded over an explicit mesh axis."""

import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import daft_jax


def compute_total_loss(outputs, batch):
    attention = {"features": (outputs["features"],), "logits": (outputs["mask"],)}
    example_losses = [
        loss_fn(outputs[name], batch["mask"])
        for loss_fn in (daft_jax.mask_loss, daft_jax.dice_loss)
        for name in ("mask", "features")
    ]
    example_losses += [
        daft_jax.reconstruction_loss(outputs["mask"], batch["image"], edges=1),
        daft_jax.tracker_loss(outputs, batch),
    ]
    penalty = daft_jax.attention_penalty({"attention": attention}, mutual_information=1, entropy=1)
    return sum(example_losses).mean() + penalty


def assert_sharded_losses_match():
    rng = np.random.default_rng(0)

    def sample_arrays(**shapes):
        return {name: rng.random((4, *shape), np.float32) for name, shape in shapes.items()}

    shared_shapes = {"mask": (24, 8, 1), "landmarks": (14, 2), "present": (), "mirrored": ()}
    outputs = sample_arrays(**shared_shapes, features=(24, 8, 3), heat=(14, 6, 2), log_error=(14,))
    batch = sample_arrays(**shared_shapes, image=(24, 8, 1))
    batch |= {name: batch[name] > 0.5 for name in ("mask", "present", "mirrored")}
    grad_fn = jax.jit(jax.value_and_grad(compute_total_loss))
    expected = jax.device_get(grad_fn(outputs, batch))
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Explicit,))
    inputs = jax.device_put((outputs, batch), NamedSharding(mesh, PartitionSpec("batch")))
    with jax.set_mesh(mesh):
        chex.assert_trees_all_close(jax.device_get(grad_fn(*inputs)), expected, atol=1e-5)
    assert jax.eval_shape(grad_fn, *inputs)[0].shape == ()  # outside the mesh's context


def test_losses_with_explicitly_sharded_batch_match_unsharded():
    """Run in a subprocess, because the device count is fixed when JAX starts."""
    environment = {
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    command = [sys.executable, "-m", "tests.training.test_sharded_losses"]
    subprocess.run(command, env=os.environ | environment, cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    assert_sharded_losses_match()
