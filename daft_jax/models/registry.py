"""Building and initialising the network that a config describes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from msgspec.structs import asdict

from daft_jax.config import Config, flatten_keys
from daft_jax.layers.attention import IntegratedAttention
from daft_jax.layers.random_arrays import sample_array
from daft_jax.models.deeplab import DeepLabV3
from daft_jax.models.encoders import (
    DCT,
    PCA,
    ConvAutoencoder,
    DenseAutoencoder,
    ResidualAutoencoder,
)
from daft_jax.models.ensemble import Ensemble
from daft_jax.models.rda_unet import RDAUNet
from daft_jax.models.segan import SegAN
from daft_jax.models.tensors import check_tensors
from daft_jax.models.tracker import TrackerNet
from daft_jax.models.trained_model import Model, make_blank_images
from daft_jax.models.unet import CBAMOnlyAttention, GateOnlyAttention, SAUNet, UNet
from daft_jax.models.unet_plus_plus import UNetPlusPlus

MODULE_CLASSES: dict[str, Any] = {
    "unet": UNet,
    "tracker": TrackerNet,
    "unet-plus-plus": UNetPlusPlus,
    "sa-unet": SAUNet,
    "segan": SegAN,
    "deeplabv3": DeepLabV3,
    "rda-unet": RDAUNet,
    "autoencoder": ConvAutoencoder,
    "residual-autoencoder": ResidualAutoencoder,
    "dense-autoencoder": DenseAutoencoder,
    "pca": PCA,
    "dct": DCT,
}
# Keyed by (`model.attention_gate`, `model.cbam`).
SKIP_ATTENTION = {
    (False, False): None,
    (True, False): GateOnlyAttention,
    (False, True): CBAMOnlyAttention,
    (True, True): IntegratedAttention,
}


def build_network(config: Config) -> nn.Module:
    """Build the Flax module that a config describes.

    Args:
        config: The config. The module receives the settings that match its fields.

    Returns:
        The module, wrapped in an `Ensemble` if `config.model.members` is greater than 1.

    Examples:
        >>> import daft_jax
        >>> daft_jax.build_network(daft_jax.load_config("sa-unet")) == daft_jax.SAUNet()
        True
    """
    model_config, module_class = config.model, MODULE_CLASSES[config.model.family]
    settings = asdict(model_config) | {
        "block_depth": 1 if model_config.simplify else 2,
        "skip_attention": SKIP_ATTENTION[model_config.attention_gate, model_config.cbam],
        "num_classes": config.data.foreground_class_count,
        "dtype": getattr(jnp, config.precision),
    }
    field_names = {field.name for field in dataclasses.fields(module_class)}
    network = module_class(**{name: settings[name] for name in settings.keys() & field_names})
    return Ensemble(network, size=model_config.members) if model_config.members > 1 else network


def build_checked_network(model: Model) -> nn.Module:
    """Build the module of `model`. Raise `InputError` if its variables do not match the config."""
    expected = flatten_keys(compute_variable_shapes(model.config))
    check_tensors(flatten_keys(model.variables), expected, f"the model '{model.name}'")
    return build_network(model.config)


def init_variables(config: Config) -> dict[str, Any]:
    """Initialise `params` and `batch_stats` from `config.seed`."""

    def init_fn(key: jax.Array) -> Any:
        collections = ["params", "batch_stats"]
        variables = build_network(config).init(
            key, make_blank_images(config), train=False, mutable=collections
        )
        return (
            init_gaussian_kernels(variables, std, key)
            if (std := config.model.init_std)
            else variables
        )

    return jax.jit(init_fn)(jax.random.key(config.seed, impl="rbg"))


def init_gaussian_kernels(variables: Any, std: float, key: jax.Array) -> Any:
    """Return `variables` with every kernel resampled from N(0, `std`²)."""
    flat_variables = flatten_dict(variables)
    for index, path in enumerate(flat_variables):
        if path[-1] == "kernel":
            kernel_key = jax.random.fold_in(key, index)
            flat_variables[path] = std * sample_array(
                jax.random.normal, kernel_key, flat_variables[path].shape
            )
    return unflatten_dict(flat_variables)


def compute_variable_shapes(config: Config) -> dict[str, Any]:
    return jax.eval_shape(lambda: init_variables(config))
