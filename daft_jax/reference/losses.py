"""DAFT-Net's training loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from daft_jax.config import LossConfig
from daft_jax.reference.layers import make_attention_record


def channel_redundancy(features: Tensor) -> Tensor:
    row_stride, column_stride = (max(size // 12, 1) for size in features.shape[2:])
    samples = features[:, :, ::row_stride, ::column_stride].transpose(0, 1).flatten(1)
    samples = samples - samples.mean(1, keepdim=True)
    covariance = samples @ samples.T / samples.shape[1]
    scale = (covariance.diagonal() + 1e-6).rsqrt()
    identity = torch.eye(len(scale), device=scale.device)
    correlation = 0.99 * covariance * scale * scale[:, None] * (1 - identity) + identity
    return -torch.linalg.cholesky_ex(correlation.float())[0].diagonal().log().mean()


def segmentation_loss(
    network: nn.Module, images: Tensor, masks: Tensor, weights: LossConfig
) -> Tensor:
    """Compute the cross-entropy plus DAFT-Net's mutual-information and entropy penalties."""
    record = make_attention_record()
    loss = weights.mask * functional.binary_cross_entropy_with_logits(
        network(images, record)["mask"], masks
    )
    if record["features"]:
        redundancy = [channel_redundancy(features) for features in record["features"]]
        entropy = [(functional.softplus(z) - z * z.sigmoid()).mean() for z in record["logits"]]
        loss = loss + weights.mutual_information * torch.stack(redundancy).mean()
        loss = loss + weights.entropy * torch.stack(entropy).mean()
    return loss
