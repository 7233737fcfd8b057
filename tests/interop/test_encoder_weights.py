"""The ResNet encoders of `UNet`, compared with timm's."""

import functools
from unittest import mock

import chex
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from daft_jax import InputError, Model, Predictor, build_network, load_model, save_model
from daft_jax.interop import encoder_weights
from daft_jax.interop.encoder_weights import load_encoder_weights, resolve_weights_path
from daft_jax.models.registry import compute_variable_shapes
from daft_jax.ops import plain_operations
from daft_jax.training.run import load_starting_variables
from tests.helpers import assert_close, load_tiny_config, make_random_images

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

pytestmark = pytest.mark.usefixtures("unoptimised")

ALL_LEVELS, TWO_LEVELS = "model.multipliers=[1,1,1,1,1]", "model.multipliers=[1,1]"


def make_zero_variables(config):
    return jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), compute_variable_shapes(config)
    )


@pytest.fixture(scope="module")
def resnet34_path(tmp_path_factory):
    """A state dict of timm's ResNet-34, with random weights and batch norm statistics."""
    torch.manual_seed(0)
    state = timm.create_model("resnet34").state_dict()
    for tensor in state.values():
        if tensor.ndim == 1:
            tensor += 0.2 * torch.rand_like(tensor)
    path = tmp_path_factory.mktemp("timm") / "resnet34.safetensors"
    save_file({name: tensor.numpy() for name, tensor in state.items()}, path)
    return path


def assert_encoder_matches_timm(name, path, channel_count):
    config = load_tiny_config(f"unet-{name}", ALL_LEVELS, f"data.colour={channel_count == 3}")
    variables = load_encoder_weights(make_zero_variables(config), path)
    images = make_random_images(2, 32, 64, channel_count)
    apply_fn = functools.partial(
        build_network(config).apply,
        train=False,
        capture_intermediates=lambda module, _: module.name == "encoder",
    )
    with plain_operations():
        intermediates = jax.jit(lambda *args: apply_fn(*args)[1])(variables, images)
    network = timm.create_model(name).eval()
    network.load_state_dict({key: torch.tensor(tensor) for key, tensor in load_file(path).items()})
    mean, std = (np.float32(network.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        x = torch.from_numpy((images - mean) / std).permute(0, 3, 1, 2)
        feature_maps = network.forward_intermediates(x, intermediates_only=True)
    expected = [feature_map.permute(0, 2, 3, 1).numpy() for feature_map in feature_maps]
    assert_close(jax.tree.leaves(intermediates), expected)


def test_resnet34_encoder_with_colour_input_matches_timm(resnet34_path):
    assert_encoder_matches_timm("resnet34", resnet34_path, channel_count=3)


def test_pretrained_resnet18_encoder_with_grey_input_matches_timm():
    try:
        path = resolve_weights_path(load_tiny_config("unet-resnet18").model.encoder_weights_source)
    except InputError as error:
        pytest.skip(str(error))
    assert_encoder_matches_timm("resnet18", path, channel_count=1)


def test_load_encoder_weights_of_deeper_resnet_raises(resnet34_path):
    variables = make_zero_variables(load_tiny_config("unet-resnet18", TWO_LEVELS))
    with pytest.raises(InputError, match=r"check model\.encoder\): unexpected stage0_2"):
        load_encoder_weights(variables, resnet34_path)


def test_load_encoder_weights_without_encoder_raises(resnet34_path):
    with pytest.raises(InputError, match="has no encoder"):
        load_encoder_weights({"params": {}}, resnet34_path)


def test_load_encoder_weights_ensemble_with_five_channels_preserves_stem_response(resnet34_path):
    config = load_tiny_config("unet-resnet34", TWO_LEVELS, "model.members=2", "data.neighbours=2")
    variables = load_encoder_weights(make_zero_variables(config), resnet34_path)
    expected = load_file(resnet34_path)["conv1.weight"].sum(axis=1).transpose(1, 2, 0)
    chex.assert_trees_all_equal_shapes(variables, compute_variable_shapes(config))
    for member in variables["params"].values():
        assert_close(member["backbone"]["encoder"]["stem"]["conv0"]["kernel"].sum(2), expected)


def test_saved_model_with_pretrained_encoder_runs_without_download(
    resnet34_path, tmp_path, monkeypatch
):
    download_mock = mock.Mock(return_value=resnet34_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_mock)
    config = load_tiny_config("unet-resnet34", TWO_LEVELS, "model.simplify=true")
    variables, _ = load_starting_variables(config)
    actual_mean = variables["batch_stats"]["backbone"]["encoder"]["stem"]["norm0"]["mean"]
    assert_close(actual_mean, load_file(resnet34_path)["bn1.running_mean"], 0)
    save_model(Model(config, variables), tmp_path)
    outputs = Predictor(load_model(tmp_path), 1)(np.zeros((1, 32, 24, 1), np.uint8))
    chex.assert_shape(outputs["mask"], (1, 32, 24, 1))
    download_mock.assert_called_once_with("timm/resnet34.a1_in1k", encoder_weights.HUB_FILENAME)


def test_resolve_weights_path_failed_download_raises(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock.Mock(side_effect=OSError("404")))
    with pytest.raises(InputError, match="give the path"):
        resolve_weights_path("timm/resnet18.a1_in1k")
