"""Small reference cases computed with PyTorch.

`python -m tools.parity` regenerates the test fixtures.
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from daft_jax.config import Config, flatten_config, load_config, to_config
from daft_jax.interop.torch_weights import to_state_dict
from tools.bench.networks import generate_random_variables

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "tests" / "fixtures"
SMALL_OVERRIDES = {
    "model.width": 4,
    "model.multipliers": [1, 2, 3],
    "model.drop_rate": 0,
    "model.atrous_rates": [2, 3, 12],
    "data.size": [30, 24],
    "loss.mutual_information": 0.3,
    "loss.entropy": 0.2,
}


def load_small_config(name: str, width: int = 4) -> Config:
    """Load a bundled config with `SMALL_OVERRIDES`, including those that have no effect on it."""
    return to_config(flatten_config(load_config(name)) | SMALL_OVERRIDES | {"model.width": width})


def compute_reference_case(config: Config) -> dict[str, np.ndarray]:
    """Return the inputs, `state/`, and the resulting `eval/` outputs, `loss`, `grad/` and `stats/`.

    For every family except `unet`, the loss is Σ mean(cos(output)).
    """
    import torch

    from daft_jax.reference import build_reference, segmentation_loss

    rng, state = np.random.default_rng(1), to_state_dict(generate_random_variables(config))
    images, masks = rng.random((2, 3, 1, *config.data.size), np.float32)
    network, x = build_reference(config, state).double(), torch.from_numpy(images).double()
    tensors = {f"eval/{name}": tensor for name, tensor in network.eval()(x).items()}
    if config.model.family != "unet":
        labels = {"labels": torch.from_numpy(masks)} if config.model.family == "segan" else {}
        tensors["loss"] = sum(
            tensor.cos().mean() for tensor in network.train()(x, **labels).values()
        )
    else:
        tensors["loss"] = segmentation_loss(
            network.train(), x, torch.from_numpy(masks).double(), config.loss
        )
    tensors["loss"].backward()
    tensors |= {f"grad/{name}": tensor.grad for name, tensor in network.named_parameters()}
    tensors |= {
        f"stats/{name}": tensor for name, tensor in network.named_buffers() if "running" in name
    }
    return (
        {name: tensor.detach().float().contiguous().numpy() for name, tensor in tensors.items()}
        | {f"state/{name}": tensor for name, tensor in state.items()}
        | {"images": images, "masks": masks}
    )


if __name__ == "__main__":
    for name in ("unet", "daft-net", "daft-tracker"):
        save_file(
            compute_reference_case(load_small_config(name)),
            FIXTURE_DIRECTORY / f"parity-{name}.safetensors",
        )
