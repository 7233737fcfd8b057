"""The networks of `architectures.py` in PyTorch, with the weights of their Flax counterparts."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from tools.bench.architectures import ARCHITECTURES, NORM_EPSILON, NORM_GROUP_COUNT

ACTIVATIONS = {
    "relu": nn.ReLU(inplace=True),
    "relu6": nn.ReLU6(inplace=True),
    "silu": nn.SiLU(inplace=True),
    "sigmoid": nn.Sigmoid(),
    "gelu": nn.GELU("tanh"),
}
STATE_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


class TorchLayers:
    """Implements `Layers` on `torch.fx` proxies, by adding standard modules to `root`."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.root, self._type_counts = nn.ModuleList(), collections.Counter[str]()
        self._states: dict[str, dict[str, torch.Tensor]] = collections.defaultdict(dict)
        for key, array in weights.items():
            _, layer_name, name = key.split(".")
            tensor = torch.tensor(array)
            if name == "kernel" and layer_name.startswith("ConvTranspose"):
                tensor = tensor.flip(0, 1).permute(2, 3, 0, 1)
            elif name == "kernel":
                tensor = tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T
            layer_name = layer_name.removeprefix("ChannelsFirst")
            self._states[layer_name][STATE_NAMES.get(name, name)] = tensor

    def _take_state(self, layer_type: str) -> dict[str, torch.Tensor]:
        """Return the weights of the next layer of a type, which Flax numbers in order."""
        self._type_counts[layer_type] += 1
        return self._states.pop(f"{layer_type}_{self._type_counts[layer_type] - 1}")

    def _apply_module(self, module: nn.Module, x: Any, state: Any = None) -> Any:
        module.load_state_dict(state or {})
        self.root.append(module)
        return x.tracer.create_proxy("call_module", str(len(self.root) - 1), (x,), {})

    def convolve(
        self,
        x: Any,
        features: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        use_bias: bool = True,
    ) -> Any:
        state = self._take_state("Conv")
        channels = state["weight"].shape[1] * groups
        module = nn.Conv2d(channels, features, size, stride, size // 2, 1, groups, use_bias)
        return self._apply_module(module, x, state)

    def convolve_transposed(self, x: Any, features: int) -> Any:
        state = self._take_state("ConvTranspose")
        module = nn.ConvTranspose2d(len(state["weight"]), features, 2, 2)
        return self._apply_module(module, x, state)

    def apply_dense(self, x: Any, features: int) -> Any:
        state = self._take_state("Dense")
        module = nn.Linear(state["weight"].shape[1], features)
        return self._apply_module(module, x.flatten(1), state)

    def apply_batch_norm(self, x: Any) -> Any:
        state = self._take_state("BatchNorm")
        return self._apply_module(nn.BatchNorm2d(len(state["bias"]), NORM_EPSILON), x, state)

    def apply_group_norm(self, x: Any) -> Any:
        state = self._take_state("GroupNorm")
        module = nn.GroupNorm(NORM_GROUP_COUNT, len(state["bias"]), NORM_EPSILON)
        return self._apply_module(module, x, state)

    def apply_activation(self, x: Any, name: str) -> Any:
        return self._apply_module(ACTIVATIONS[name], x)

    def pool_max(self, x: Any, size: int) -> Any:
        return self._apply_module(nn.MaxPool2d(size, 2, (size - 1) // 2), x)

    def pool_globally(self, x: Any) -> Any:
        return self._apply_module(nn.AdaptiveAvgPool2d(1), x)

    def upsample_nearest(self, x: Any) -> Any:
        return self._apply_module(nn.Upsample(scale_factor=2), x)

    def concatenate_channels(self, lhs: Any, rhs: Any) -> Any:
        return torch.cat([lhs, rhs], 1)


def build_torch_network(architecture: str, weights: Mapping[str, np.ndarray]) -> fx.GraphModule:
    """Return an entry of `ARCHITECTURES` for NCHW images, from `flax_networks.generate_weights`."""
    graph, layers = fx.Graph(), TorchLayers(weights)
    images = fx.Proxy(graph.placeholder("images"))
    graph.output(ARCHITECTURES[architecture].apply_fn(layers, images).node)
    return fx.GraphModule(layers.root, graph)
