"""The networks in plain PyTorch: the reference for `daft-jax parity` and the benchmark's baseline.

Tensors are `[batch, channels, height, width]`, and images range from 0 to 1.
`daft-jax export-torch` writes state dicts for `build_reference(config).load_state_dict`. These
networks have no DropBlock and add no noise, so in training they match only if both are disabled.
"""

from daft_jax.reference.losses import segmentation_loss
from daft_jax.reference.registry import build_reference

__all__ = ["build_reference", "segmentation_loss"]
