"""Parity with third-party PyTorch implementations."""

import chex
import jax
import pytest

from daft_jax.config import load_config
from daft_jax.inference.predictor import Predictor
from daft_jax.interop.torch_weights import from_state_dict
from daft_jax.layers.attention import CBAM
from daft_jax.models.trained_model import Model
from tests.helpers import assert_close, import_monai, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")


def assert_import_matches(network, config, images):
    import torch

    for name, tensor in network.state_dict().items():
        if "running" in name:
            tensor += 0.3 * torch.rand_like(tensor)
    with torch.no_grad():
        outputs = network.eval()(torch.from_numpy(images).permute(0, 3, 1, 2))
    logits = (outputs[-1] if isinstance(outputs, list) else outputs).permute(0, 2, 3, 1).numpy()
    state = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    model = Model(config, from_state_dict(state, config))
    actual = Predictor(model, len(images))(images)["mask"]
    assert_close(actual, logits if logits.shape[-1] == 1 else logits[..., 1:] - logits[..., :1])


def test_unet_plus_plus_matches_monai():
    nets = import_monai("networks.nets")
    network = nets.BasicUNetPlusPlus(
        2, 1, 3, (4, 8, 16, 32, 64, 4), True, "relu", "batch", bias=False
    )
    config = load_config(
        "unet-plus-plus", ["model.width=4", "data.size=[32,48]", "data.classes=[1,2]"]
    )
    assert_import_matches(network, config, make_random_images(2, 32, 48, 1))


def test_deeplab_matches_segmentation_models():
    library = pytest.importorskip("segmentation_models_pytorch")
    network = library.DeepLabV3("resnet18", encoder_weights=None, in_channels=1)
    config = load_config("deeplabv3", ["data.size=[40,208]"])  # wide enough for two of the rates
    assert_import_matches(network, config, make_random_images(1, 40, 208, 1))


def test_cbam_matches_timm():
    layers = pytest.importorskip("timm.layers.cbam")
    import torch

    timm_cbam, x = layers.CbamModule(32).eval(), make_random_images(2, 9, 11, 32) - 0.3
    timm_cbam.spatial.conv.bn = torch.nn.Identity()  # timm adds a batch norm that the paper lacks

    def to_flax_params(conv):
        return {"kernel": conv.weight.detach().permute(2, 3, 1, 0).numpy()}

    params = {
        "channel": {
            "squeeze": to_flax_params(timm_cbam.channel.fc1),
            "excite": to_flax_params(timm_cbam.channel.fc2),
        },
        "spatial": {"conv": to_flax_params(timm_cbam.spatial.conv.conv)},
    }
    expected = (
        timm_cbam(torch.from_numpy(x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).detach().numpy()
    )
    chex.assert_trees_all_close(
        x * jax.jit(CBAM().apply)({"params": params}, x).weights, expected, atol=1e-5
    )
