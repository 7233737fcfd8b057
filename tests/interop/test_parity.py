import numpy as np
import pytest
from safetensors.numpy import save_file

from daft_jax import InputError, Model, build_network, check_parity, compare_layers, save_model
from daft_jax.interop.torch_weights import to_state_dict
from tests.helpers import load_tiny_config, make_random_images
from tools.bench.networks import generate_random_variables

torch = pytest.importorskip("torch")


def make_random_model(name, *overrides):
    config = load_tiny_config(name, *overrides)
    return Model(config, generate_random_variables(config))


@pytest.fixture(scope="module")
def model():
    return make_random_model("unet-simple", "model.multipliers=[1,2]")


def find_first_difference(model, modify_twin):
    from daft_jax.reference import build_reference

    twin = build_reference(model.config, to_state_dict(model.variables))
    modify_twin(twin)
    images = make_random_images(2, *model.config.data.size, 1)
    return compare_layers(
        build_network(model.config), model.variables, twin, images
    ).first_difference


def test_check_parity_compares_every_layer_and_agrees():
    parity = check_parity(model := make_random_model("daft-net", "model.multipliers=[1,2]"))
    layer_names = {key.rpartition(".")[0] for key in to_state_dict(model.variables)}
    assert {layer.name for layer in parity.layers if layer.gradients is not None} == layer_names
    assert parity.first_difference is None


def test_compare_layers_output_mismatch_names_layer(model):
    def modify_twin(twin):
        twin.backbone.down1.norm0.eps = 0.1

    assert find_first_difference(model, modify_twin).startswith("backbone.down1.norm0: its outputs")


def test_compare_layers_gradient_mismatch_names_first_layer_in_backward_order(model):
    def modify_twin(twin):
        twin.backbone.upconv0.register_forward_pre_hook(lambda _, x: 2 * x[0] - x[0].detach())

    assert find_first_difference(model, modify_twin).startswith(
        "backbone.down1.norm0: its gradients"
    )


def test_parity_command_weight_mismatch_names_layer(cli, model, tmp_path):
    save_model(model, tmp_path / "run")
    state = to_state_dict(model.variables)
    state["backbone.upconv0.bias"][0] = np.nan
    save_file(state, weights_path := tmp_path / "other.safetensors")
    status, stdout, _ = cli("parity", "--model", tmp_path / "run", "--torch-weights", weights_path)
    assert status == 1
    assert "the first layer that differs is backbone.upconv0: its weights" in stdout


def test_check_parity_family_without_twin_raises():
    with pytest.raises(InputError, match="no PyTorch twin"):
        check_parity(make_random_model("dct"))
