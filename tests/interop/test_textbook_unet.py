"""Importing a U-Net that was written and trained without `daft_jax.reference`."""

import re

import pytest

from daft_jax import Predictor, import_torch, load_config
from tests.helpers import assert_close, make_random_images

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY_RULES = [
    (r"\.0\.", ".conv0."),
    (r"\.1\.", ".norm0."),
    (r"\.3\.", ".conv1."),
    (r"\.4\.", ".norm1."),
    (r"^(?!mask)", "backbone."),
]


def make_double_conv(in_channels, out_channels):
    layers = []
    for channels in (in_channels, out_channels):
        conv = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(out_channels), nn.ReLU()]
    return nn.Sequential(*layers)


class TextbookUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down0, self.down1 = make_double_conv(1, 4), make_double_conv(4, 8)
        self.upconv0, self.up0 = nn.ConvTranspose2d(8, 4, 2, 2), make_double_conv(8, 4)
        self.mask = nn.Conv2d(4, 1, 1)

    def forward(self, images):
        skip = self.down0(images)
        upsampled = self.upconv0(self.down1(nn.functional.max_pool2d(skip, 2)))
        return self.mask(self.up0(torch.cat([skip, upsampled], 1)))


def rename_key(key):
    for pattern, replacement in KEY_RULES:
        key = re.sub(pattern, replacement, key)
    return key


def test_import_torch_trained_textbook_unet_gives_same_logits(tmp_path):
    torch.manual_seed(0)
    network, images = TextbookUNet(), make_random_images(2, 16, 16, 1)
    x = torch.from_numpy(images).permute(0, 3, 1, 2)
    nn.functional.binary_cross_entropy_with_logits(network(x), x.round()).backward()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter -= parameter.grad
        expected = network.eval()(x).permute(0, 2, 3, 1).numpy()
    state = {rename_key(key): tensor for key, tensor in network.state_dict().items()}
    torch.save(state, tmp_path / "unet.pt")
    config = load_config("unet", ["model.width=4", "model.multipliers=[1,2]", "data.size=[16,16]"])
    assert_close(Predictor(import_torch(tmp_path / "unet.pt", config), 2)(images)["mask"], expected)
