"""Behaviour of individual networks. test_transformations.py tests what all families share."""

import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest
from flax import linen as nn

import daft_jax
from daft_jax.config import FAMILIES, ModelConfig, flatten_keys, load_config
from daft_jax.inference.predictor import Predictor
from daft_jax.models.registry import (
    MODULE_CLASSES,
    build_network,
    compute_variable_shapes,
    init_variables,
)
from daft_jax.models.tensors import unflatten_keys
from daft_jax.models.trained_model import Model
from daft_jax.ops import plain_operations
from tests.helpers import ENCODERS, SEGMENTERS, assert_close, load_tiny_config, make_random_images
from tools.bench.networks import generate_random_variables

pytestmark = pytest.mark.usefixtures("unoptimised")


def get_field_values(module):
    return {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}


def make_apply_fn(config):
    return functools.partial(build_network(config).apply, train=False)


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("daft-net", daft_jax.DAFTNet()),
        ("unet", daft_jax.UNet()),
        ("unet-resnet18", daft_jax.UNet(width=16, encoder="resnet18")),
        ("unet-ag", daft_jax.UNetAG()),
        ("unet-cbam", daft_jax.UNetCBAM()),
        ("unet-ag-cbam", daft_jax.UNetAGCBAM()),
        ("unet-simple", daft_jax.UNetSimple()),
        ("unet-simple-ag", daft_jax.UNetSimpleAG()),
        ("unet-simple-cbam", daft_jax.UNetSimpleCBAM()),
        ("unet-plus-plus", daft_jax.UNetPlusPlus()),
        ("sa-unet", daft_jax.SAUNet()),
        ("segan", daft_jax.SegAN()),
        ("deeplabv3", daft_jax.DeepLabV3()),
        ("rda-unet", daft_jax.RDAUNet()),
        ("daft-tracker", daft_jax.TrackerNet()),
        ("cae", daft_jax.ConvAutoencoder()),
    ],
)
def test_module_defaults_match_bundled_config(name, module):
    assert get_field_values(build_network(load_config(name))) == get_field_values(module)


@pytest.mark.parametrize("family", FAMILIES)
def test_family_config_keys_match_module_fields(family):
    fields = {field.name for field in dataclasses.fields(MODULE_CLASSES[family])}
    fields |= {"simplify", "attention_gate", "cbam"} if "skip_attention" in fields else set()
    expected = fields & set(ModelConfig.__struct_fields__)
    assert FAMILIES[family].config_keys - {"members", "init_std", "encoder_weights"} == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.uint32])
def test_integer_pixels_are_scaled_by_dtype_maximum(dtype):
    images = make_random_images(2, 10, 20, 1).astype(float)
    levels, model = np.rint(images * np.iinfo(dtype).max).astype(dtype), daft_jax.DCT(code_size=4)
    assert_close(model.apply({}, levels, train=False), model.apply({}, images, train=False), 0.01)


def test_drop_block_uses_dropout_rng_stream():
    model, images = daft_jax.SAUNet(width=2, multipliers=(1, 2)), make_random_images(1, 16, 16, 1)
    variables = generate_random_variables(
        load_tiny_config("sa-unet", "model.width=2", "model.multipliers=[1,2]")
    )

    @jax.jit
    def predict_mask(seed):
        rngs = {"dropout": jax.random.key(seed)}
        return model.apply(variables, images, train=True, rngs=rngs, mutable=True)[0]["mask"]

    assert np.abs(predict_mask(0) - predict_mask(1)).max() > 0.01


class ConstantAttention(nn.Module):
    def __call__(self, skip, gate, *, train):
        return jax.numpy.full((*skip.shape[:3], 1), 0.5)


@pytest.mark.parametrize("block", [ConstantAttention, ConstantAttention()])
def test_unet_custom_attention_provides_penalty_inputs(block):
    model = daft_jax.UNetSimple(width=2, multipliers=(1, 2), skip_attention=block)
    init_fn = jax.jit(functools.partial(model.init_with_output, train=True))
    attention = init_fn(jax.random.key(0), make_random_images(2, 8, 8, 1))[0]["attention"]
    chex.assert_shape(attention["features"][0], (2, 8, 8, 2))
    assert daft_jax.attention_entropy(*attention["logits"]) == pytest.approx(np.log(2), rel=1e-5)


def test_ensemble_in_training_returns_every_head():
    model = daft_jax.Ensemble(daft_jax.UNetPlusPlus(width=2, multipliers=(1, 2, 3)), size=2)
    init_fn = functools.partial(model.init_with_output, train=True)
    outputs, _ = jax.eval_shape(init_fn, jax.random.key(0), make_random_images(2, 8, 8, 1))
    assert [list(head) for head in outputs["auxiliary"]] == [["mask"]] * 3


@pytest.mark.parametrize("name", ["unet", "unet-simple"])
def test_unet_is_equivariant_to_shifts_by_total_stride(name):
    config, images = load_tiny_config(name), make_random_images(1, 84, 88, 1)
    apply = functools.partial(jax.jit(make_apply_fn(config)), generate_random_variables(config))
    mask, shifted_mask = apply(images[:, :80, :80])["mask"], apply(images[:, 4:, 8:])["mask"]
    assert_close(shifted_mask[:, 28:44, 28:44], mask[:, 32:48, 36:52])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["unet", "daft-net"])
def test_unet_flipped_kernels_and_input_give_flipped_mask(name, axis):
    config, images = load_tiny_config(name), make_random_images(2, 32, 24, 1)
    variables, apply = generate_random_variables(config), jax.jit(make_apply_fn(config))
    flipped_variables = {
        key: np.flip(value, axis + ("upconv" in key)) if key.endswith("kernel") else value
        for key, value in flatten_keys(variables).items()
    }
    expected = np.flip(apply(variables, images)["mask"], axis + 1)
    assert_close(
        apply(unflatten_keys(flipped_variables), np.flip(images, axis + 1))["mask"], expected
    )


@pytest.mark.parametrize("name", ["daft-net", "daft-tracker", *SEGMENTERS, "dcae"])
def test_predictor_matches_plain_flax(name):
    config = load_tiny_config(name, *["model.width=32"] * (name not in ENCODERS))
    variables = generate_random_variables(config)
    images = (255 * make_random_images(5, *config.data.size, 1)).astype(np.uint8)
    with plain_operations():
        expected = jax.jit(make_apply_fn(config))(variables, images)
    assert_close(Predictor(Model(config, variables), 4, left_out=())(images), expected)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["dcae", "dcae-60", "dae", "eigentongue-60", "dct", "dct-60"])
def test_encoder_outputs_have_expected_shapes_and_dtypes(name, precision):
    config = load_config(name, [f"precision={precision}"])
    images = np.zeros((3, 50, 60, 1), np.uint8)
    outputs = jax.eval_shape(make_apply_fn(config), compute_variable_shapes(config), images)
    chex.assert_shape(
        [outputs["code"], outputs["image"]], [(3, 60 if "60" in name else 30), images.shape]
    )
    chex.assert_type(jax.tree.leaves(outputs), np.float32)


@pytest.mark.parametrize("name", ["unet", *SEGMENTERS])
def test_segmenter_returns_one_logit_per_foreground_class(name):
    config = load_tiny_config(name, "data.classes=[1,2,'#800000']")
    outputs = jax.eval_shape(
        make_apply_fn(config), compute_variable_shapes(config), make_random_images(2, 17, 20, 1)
    )
    chex.assert_shape(outputs["mask"], (2, 17, 20, 3))


def test_init_variables_init_std_sets_kernel_std():
    flat_variables = flatten_keys(init_variables(load_tiny_config("rda-unet-paper")))
    kernels = np.concatenate(
        [tensor.ravel() for key, tensor in flat_variables.items() if key.endswith("kernel")]
    )
    assert kernels.std() == pytest.approx(0.4, rel=0.05)


def test_daft_net_parameter_count_matches_paper():
    leaves = jax.tree.leaves(compute_variable_shapes(load_config("daft-net"))["params"])
    assert sum(leaf.size for leaf in leaves) == pytest.approx(16.4e6, rel=0.01)


def test_network_missing_batch_axis_raises():
    with pytest.raises(ValueError, match="batch, height, width, channels"):
        build_network(load_tiny_config("unet")).init(
            jax.random.key(0), np.zeros((32, 24, 1)), train=False
        )


def test_ensemble_in_evaluation_averages_members():
    config = load_tiny_config("accurate", "model.members=2")
    variables, images = generate_random_variables(config), make_random_images(2, 32, 24, 1)
    apply_member = jax.jit(make_apply_fn(load_tiny_config("daft-tracker")))
    a, b = (
        apply_member(
            {collection: tree[f"member{index}"] for collection, tree in variables.items()}, images
        )
        for index in (0, 1)
    )
    assert_close(
        jax.jit(make_apply_fn(config))(variables, images), {key: (a[key] + b[key]) / 2 for key in a}
    )


@pytest.mark.parametrize("name", ["unet", "daft-tracker", *SEGMENTERS])
def test_mask_logits_with_zero_variables_are_zero(name):
    config = load_tiny_config(name, "model.multipliers=[1,2]")
    variables = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), compute_variable_shapes(config)
    )
    outputs = jax.jit(make_apply_fn(config))(variables, make_random_images(1, 8, 8, 1))
    assert not outputs["mask"].any()


def test_init_sets_mask_bias_to_prior():
    model, images = daft_jax.UNetSimple(width=1, multipliers=(1, 2)), np.zeros((1, 2, 2, 1))
    variables = jax.jit(functools.partial(model.init, train=False))(jax.random.key(0), images)
    assert variables["params"]["mask"]["bias"].tolist() == [-4]
