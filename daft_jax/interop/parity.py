"""Layer-by-layer comparison of a Flax network with its PyTorch twin."""

import collections
import copy
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from msgspec.structs import replace

from daft_jax.inference.store import load_model
from daft_jax.interop.torch_weights import import_torch, require_torch, to_state_dict
from daft_jax.models.registry import build_checked_network
from daft_jax.models.trained_model import Model
from daft_jax.ops import device_options
from input_pipeline.errors import InputError

type Arrays = dict[str, np.ndarray]

DEFAULT_TOLERANCE = 1e-4
# If rounding flips the sign of a ReLU's input, the gradient gains or loses an entire term.
GRADIENT_TOLERANCE_FACTOR = 100
CHANNELS_FIRST_OUTPUTS = ("mask", "image")  # the twin's outputs that are [B, C, H, W]


class LayerErrors(NamedTuple):
    """The relative errors ‖flax − torch‖ / ‖torch‖ at one layer. None means not applicable.

    Attributes:
        name: The layer's dotted path. Network outputs are listed too, as in `output mask`.
        weights: The largest error of the layer's weight tensors.
        outputs: The error of the layer's output.
        gradients: The largest error of the gradients of its weights.
    """

    name: str
    weights: float | None
    outputs: float | None
    gradients: float | None


@dataclasses.dataclass(frozen=True)
class Parity:
    """The result of comparing a Flax network with its PyTorch twin.

    Attributes:
        layers: The errors of each layer, in execution order.
        tolerance: The relative error allowed in weights and outputs.
    """

    layers: list[LayerErrors]
    tolerance: float

    @property
    def first_difference(self) -> str | None:
        """A description of the first layer that exceeds the tolerance, or None if all agree.

        Weights and outputs are checked in forward order, and then gradients in backward order.
        """
        checks = [
            (layer, quantity, 1) for layer in self.layers for quantity in ("weights", "outputs")
        ]
        checks += [
            (layer, "gradients", GRADIENT_TOLERANCE_FACTOR) for layer in reversed(self.layers)
        ]
        for layer, quantity, factor in checks:
            error = getattr(layer, quantity)
            if error is not None and not error <= factor * self.tolerance:
                return f"{layer.name}: its {quantity} differ by {error:.1e}"
        return None


class LayerTensors(NamedTuple):
    """One framework's results. Weights and gradients have PyTorch's names and layouts."""

    weights: Arrays
    outputs: Arrays
    gradients: Arrays


def check_parity(
    model: Model | str | Path,
    torch_weights: str | Path | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Parity:
    """Compare a model with its twin in `daft_jax.reference`, on two random images.

    Args:
        model: A bundled model's name, a run directory, or a loaded model.
        torch_weights: A state dict file for the twin. By default it uses the model's weights.
        tolerance: The relative error allowed in weights and outputs. Gradients are allowed 100
            times as much.

    Returns:
        The errors of each layer. Its `first_difference` is None if all layers agree.

    Raises:
        InputError: If PyTorch is not installed, or the model's family has no twin.
    """
    require_torch("parity")
    from daft_jax.reference import build_reference

    model = model if isinstance(model, Model) else load_model(model)
    config = replace(model.config, precision="float32")
    network = build_checked_network(dataclasses.replace(model, config=config))
    twin_variables = model.variables
    if torch_weights:
        twin_variables = import_torch(torch_weights, config).variables
    shape = (2, *config.data.size, config.data.channels)
    images = np.random.default_rng(0).random(shape, np.float32)
    twin = build_reference(config, to_state_dict(twin_variables))
    return compare_layers(network, model.variables, twin, images, tolerance=tolerance)


def compare_layers(
    network: nn.Module,
    variables: Mapping[str, Any],
    twin: Any,
    images: np.ndarray,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Parity:
    """Compare the weights, outputs and gradients of each layer that has weights.

    Both networks run in evaluation mode. The gradients are those of Σ mean(cos(output)) over the
    network's outputs.

    Args:
        network: A Flax module that is called as `network(images, train=False)` and returns a dict.
        variables: The module's `params` and `batch_stats`.
        twin: A `torch.nn.Module` whose layers have the same paths. It takes images
            `[batch, channels, height, width]`, and returns a dict with the same keys.
        images: Float32 images from 0 to 1, `[batch, height, width, channels]`.
        tolerance: The relative error allowed in weights and outputs. Gradients are allowed 100
            times as much.

    Returns:
        The errors of each layer. Its `first_difference` is None if all layers agree.

    Raises:
        InputError: If `tolerance` is negative or NaN.
    """
    if not tolerance >= 0:
        raise InputError(f"`tolerance` must be 0 or more, not {tolerance}")
    actual, expected = run_flax(network, variables, images), run_torch(twin, images)

    def compute_max_error(
        layer: str, flax_arrays: Arrays, torch_arrays: Arrays, names: Arrays
    ) -> float | None:
        layer_tensor_names = [name for name in names if name.rpartition(".")[0] == layer]
        pairs = [
            (flax_arrays[name], torch_arrays.get(name))
            for name in layer_tensor_names
            if name in flax_arrays
        ]
        return float(np.max([compute_relative_error(*pair) for pair in pairs])) if pairs else None

    layers = [
        LayerErrors(
            name,
            weights=compute_max_error(name, actual.weights, expected.weights, actual.weights),
            outputs=compute_relative_error(output, expected.outputs[name])
            if name in expected.outputs
            else None,
            gradients=compute_max_error(
                name, actual.gradients, expected.gradients, expected.gradients
            ),
        )
        for name, output in actual.outputs.items()
    ]
    return Parity(layers, tolerance)


def compute_relative_error(actual: np.ndarray, expected: np.ndarray | None) -> float:
    if expected is None or np.squeeze(actual).shape != np.squeeze(expected).shape:
        return np.inf
    error = np.linalg.norm(np.ravel(actual).astype(float) - np.ravel(expected))
    return float(error / max(np.linalg.norm(np.ravel(expected).astype(float)), 1e-30))


def run_flax(network: Any, variables: Mapping[str, Any], images: np.ndarray) -> LayerTensors:
    weights = to_state_dict(variables)
    layer_names = {name.rpartition(".")[0] for name in weights}

    def loss_fn(params: Any, other_collections: Any) -> tuple[Any, Any]:
        layer_outputs = collections.OrderedDict[str, Any]()  # JAX would sort a plain dict

        def record_output(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            result = method(*args, **kwargs)
            if (
                context.method_name == "__call__"
                and (name := ".".join(context.module.path)) in layer_names
            ):
                layer_outputs[name] = result
            return result

        with nn.intercept_methods(record_output), device_options(fold_batch_norm=False):
            outputs = network.apply(other_collections | {"params": params}, images, train=False)
        layer_outputs |= {f"output {name}": output for name, output in outputs.items()}
        return sum(jnp.cos(output).mean() for output in outputs.values()), layer_outputs

    other_collections = {
        collection: tree for collection, tree in variables.items() if collection != "params"
    }
    with jax.default_matmul_precision("highest"):
        gradients, outputs = jax.jit(jax.grad(loss_fn, has_aux=True))(
            variables["params"], other_collections
        )
    return LayerTensors(weights, jax.device_get(outputs), to_state_dict({"params": gradients}))


def run_torch(twin: Any, images: np.ndarray) -> LayerTensors:
    """Run a float64 copy of `twin`, so that only the Flax side contributes rounding error."""
    import torch

    twin, outputs_by_layer = (
        copy.deepcopy(twin).cpu().double().eval(),
        collections.defaultdict(list),
    )

    def record_output(name: str, _: Any, __: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            outputs_by_layer[name].append(np.moveaxis(output.detach().numpy(), 1, -1).copy())

    for name, layer in twin.named_modules():
        if list(layer.parameters(recurse=False)):
            layer.register_forward_hook(functools.partial(record_output, name))
    twin.zero_grad()
    network_outputs = twin(torch.tensor(np.moveaxis(images, -1, 1), dtype=torch.float64))
    torch.stack([output.cos().mean() for output in network_outputs.values()]).sum().backward()
    # A layer that runs twice, such as CBAM's MLP, has no single output to compare.
    outputs = {name: arrays[0] for name, arrays in outputs_by_layer.items() if len(arrays) == 1}
    for name, output in network_outputs.items():
        output = output.movedim(1, -1) if name in CHANNELS_FIRST_OUTPUTS else output
        outputs[f"output {name}"] = output.detach().numpy()
    return LayerTensors(
        {name: tensor.numpy() for name, tensor in twin.state_dict().items()},
        outputs,
        {
            name: parameter.grad.numpy()
            for name, parameter in twin.named_parameters()
            if parameter.grad is not None
        },
    )
