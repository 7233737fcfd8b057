"""Every model family under each JAX transformation, with tiny networks to limit compile time."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import daft_jax
from tests.helpers import assert_close, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")

TINY_FIELDS = {"width": 2, "multipliers": (1, 2)}
SEGMENTERS = {
    "DAFTNet": daft_jax.DAFTNet(**TINY_FIELDS),
    "SAUNet": daft_jax.SAUNet(**TINY_FIELDS, block_depth=1),
    "UNetPlusPlus": daft_jax.UNetPlusPlus(**TINY_FIELDS),
    "SegAN": daft_jax.SegAN(**TINY_FIELDS),
    "DeepLabV3": daft_jax.DeepLabV3(**TINY_FIELDS, atrous_rates=(2,)),
    "RDAUNet": daft_jax.RDAUNet(**TINY_FIELDS),
    "TrackerNet": daft_jax.TrackerNet(**TINY_FIELDS),
    "Ensemble": daft_jax.Ensemble(daft_jax.UNetSimple(**TINY_FIELDS), size=2),
}
ENCODERS = {
    "ConvAutoencoder": daft_jax.ConvAutoencoder(code_size=4, speckle=0.3),
    "ResidualAutoencoder": daft_jax.ResidualAutoencoder(code_size=4, width=2, code_noise=0.2),
    "DenseAutoencoder": daft_jax.DenseAutoencoder(code_size=4, speckle=0.3),
    "PCA": daft_jax.PCA(code_size=4),
    "DCT": daft_jax.DCT(code_size=4),
}
FAMILIES = SEGMENTERS | ENCODERS
KEY = jax.random.key(0)


def make_random_like(tree, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda leaf: np.float32(
            rng.normal(0, max(leaf.size / leaf.shape[-1], 9) ** -0.5, leaf.shape)
        ),
        tree,
    )


class NetworkCase:
    """A network with random variables and four images, of odd size if the network allows it."""

    def __init__(self, name):
        self.model = FAMILIES[name]
        self.images = make_random_images(4, *((19, 21) if name in SEGMENTERS else (10, 20)), 1)
        self.variable_shapes = jax.eval_shape(
            lambda: self.model.init(KEY, self.images, train=False)
        )
        self.variables = jax.tree.map_with_path(
            lambda path, leaf: 1 + abs(leaf) if path[-1].key in {"var", "scale"} else leaf,
            make_random_like(self.variable_shapes, seed=0),
        )

    def apply_in_evaluation(self, images):
        return self.model.apply(self.variables, images, train=False)

    @functools.cached_property
    def outputs(self):
        return jax.jit(self.apply_in_evaluation)(self.images)

    def get_bfloat16_model(self):
        if isinstance(self.model, daft_jax.Ensemble):
            return self.model.copy(member=self.model.member.copy(dtype=jnp.bfloat16))
        return self.model.copy(dtype=jnp.bfloat16)

    def apply_in_training(self, model, params, images):
        variables = self.variables | {"params": params}
        return model.apply(variables, images, train=True, rngs=KEY, mutable="batch_stats")[0]

    @property
    def primals(self):
        return self.variables.get("params", {}), self.images

    def compute_loss(self, model, primals):
        return sum(
            jnp.cos(output).mean()
            for output in jax.tree.leaves(self.apply_in_training(model, *primals))
        )

    def compute_derivatives(self, model, primals):
        """Return the first and second directional derivatives, in forward and in reverse mode.

        Forward mode uses only `jvp`, and reverse mode uses `grad` under `remat`.
        """
        direction = make_random_like(self.primals, 1)
        loss_fn = functools.partial(self.compute_loss, model)

        def make_jvp(function):
            return lambda x: jax.jvp(function, (x,), (direction,))

        forward = make_jvp(lambda x: make_jvp(loss_fn)(x)[1])(primals)
        backward = make_jvp(jax.grad(jax.checkpoint(loss_fn)))(primals)
        return forward, tuple(optax.tree.vdot(gradient, direction) for gradient in backward)


@pytest.fixture(scope="module", params=FAMILIES)
def case(request):
    return NetworkCase(request.param)


def test_init_returns_only_params_and_batch_stats(case):
    training_shapes = jax.eval_shape(lambda: case.model.init(KEY, case.images, train=True))
    assert case.variable_shapes.keys() <= {"params", "batch_stats"}
    chex.assert_trees_all_equal_shapes(training_shapes, case.variable_shapes)


def test_training_outputs_have_evaluation_shapes(case):
    outputs = jax.eval_shape(functools.partial(case.apply_in_training, case.model), *case.primals)
    for output in jax.tree.leaves(outputs.pop("attention", ())):
        chex.assert_shape(output, (len(case.images), ...))
    for head in [*outputs.pop("auxiliary", ()), outputs]:
        chex.assert_trees_all_equal_shapes(head, case.outputs)


def test_spatial_outputs_have_input_size(case):
    for name in case.outputs.keys() & {"mask", "image"}:
        chex.assert_equal_shape([case.outputs[name], case.images])


def test_vmap_permuted_images_gives_permuted_outputs(case):
    order = np.array([[2, 0], [3, 1]])
    expected = jax.tree.map(lambda output: np.asarray(output)[order], case.outputs)
    assert_close(jax.jit(jax.vmap(case.apply_in_evaluation))(case.images[order]), expected)


def test_forward_and_reverse_derivatives_agree_to_second_order(case):
    compute_derivatives = functools.partial(case.compute_derivatives, case.model)
    compiler_options = {"xla_backend_optimization_level": 1}  # see `unoptimised`
    forward, backward = jax.jit(compute_derivatives, compiler_options=compiler_options)(
        case.primals
    )
    assert np.all(np.abs(forward) > 0)
    chex.assert_trees_all_close(forward, backward, rtol=2e-3)


def test_export_symbolic_batch_accepts_other_batch_size(case):
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, ...", like=case.images.shape), "f4")
    exported = jax.export.export(
        jax.jit(case.apply_in_evaluation), platforms=["cpu", "cuda", "tpu"]
    )(batch)
    expected = jax.tree.map(lambda output: np.asarray(output)[:3], case.outputs)
    assert_close(jax.jit(exported.call)(case.images[:3]), expected)


def test_bfloat16_outputs_are_float32_and_close(case):
    predict = functools.partial(case.get_bfloat16_model().apply, case.variables, train=False)
    outputs = jax.jit(predict)(case.images)
    chex.assert_type(jax.tree.leaves(outputs), np.float32)
    assert_close(outputs, case.outputs, tolerance=0.1)


def test_bfloat16_gradients_are_float32(case):
    gradients = jax.eval_shape(
        jax.grad(lambda x: case.compute_loss(case.get_bfloat16_model(), x)), case.primals
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(gradients, case.primals)


def assert_sharded_outputs_match(name, axis_type):
    case, mesh = NetworkCase(name), jax.make_mesh((2,), ("batch",), axis_types=(axis_type,))
    images = jax.device_put(case.images, NamedSharding(mesh, PartitionSpec("batch")))
    params = jax.device_put(case.primals[0], NamedSharding(mesh, PartitionSpec()))
    with jax.set_mesh(mesh):
        jax.eval_shape(functools.partial(case.model.init, train=False), KEY, images)
        outputs = jax.jit(case.apply_in_evaluation)(images)
        jax.eval_shape(jax.grad(lambda x: case.compute_loss(case.model, (x, images))), params)
    assert not any(output.is_fully_replicated for output in outputs.values()), name
    assert_close(outputs, case.outputs)


def test_batch_sharded_over_two_devices_gives_same_outputs():
    """Run in a subprocess, because the device count is fixed when JAX starts."""
    command = [sys.executable, "-m", "tests.models.test_transformations"]
    environment = {
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    subprocess.run(command, env=os.environ | environment, cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    assert_sharded_outputs_match("DAFTNet", AxisType.Auto)
    for family in FAMILIES:
        assert_sharded_outputs_match(family, AxisType.Explicit)
