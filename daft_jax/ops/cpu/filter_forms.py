"""Reduction of transposed and grouped convolutions to the forms that the kernels compute."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from daft_jax.ops.cpu.kernel import ceil_div, round_up
from daft_jax.ops.geometry import ConvGeometry

MIN_GROUP_VECTORS = 2  # a narrower feature group cannot fill a register block


class TransposedAxis(NamedTuple):
    """One axis of the stride-1 convolution from an output gradient to blocks of input pixels."""

    cropping: int  # the pixels of the first block that lie before the input
    tap_count: int
    padding: int
    weight_padding: tuple[int, int]  # extends the filter to `tap_count` blocks


def transpose_axis(geometry: ConvGeometry, axis: int) -> TransposedAxis:
    """Align the blocks with the input's edge, or with the padded edge if that needs fewer taps."""
    size, stride, padding = geometry.kernel[axis], geometry.stride[axis], geometry.padding[axis]
    if stride == 1:
        return TransposedAxis(0, size, (size - 1) * geometry.dilation - padding, (0, 0))
    candidates = []
    for cropping in (0, padding % stride):
        # Block i receives from the outputs i + min_offset to i + max_offset.
        shift = padding - cropping
        min_offset, max_offset = ceil_div(shift - size + 1, stride), ceil_div(shift, stride)
        weight_padding = stride * max_offset - shift, shift - size + stride * (1 - min_offset)
        tap_count = max_offset - min_offset + 1
        candidates.append(TransposedAxis(cropping, tap_count, -min_offset, weight_padding))
    return min(candidates, key=lambda candidate: candidate.tap_count)


def compute_cropping(geometry: ConvGeometry) -> tuple[int, int]:
    return transpose_axis(geometry, 0).cropping, transpose_axis(geometry, 1).cropping


def count_block_channels(geometry: ConvGeometry, lanes: int) -> int:
    """Return the features that each pixel of a block occupies."""
    return geometry.input[3] if geometry.stride == (1, 1) else round_up(geometry.input[3], lanes)


def transpose_geometry(geometry: ConvGeometry, lanes: int) -> ConvGeometry:
    """Return the stride-1 convolution that maps the output gradient to the input gradient.

    For a strided `geometry`, the features of each resulting pixel hold a `stride`-shaped block of
    input pixels (a sub-pixel convolution), each padded to a multiple of `lanes`.
    """
    y, x = transpose_axis(geometry, 0), transpose_axis(geometry, 1)
    (batch, height, width, _), (y_stride, x_stride) = geometry.input, geometry.stride
    channels = 1 if geometry.is_depthwise else geometry.output[3]
    features = y_stride * x_stride * count_block_channels(geometry, lanes)
    output_sizes = ceil_div(height + y.cropping, y_stride), ceil_div(width + x.cropping, x_stride)
    return ConvGeometry(
        input=geometry.output,
        kernel=(y.tap_count, x.tap_count, channels, features),
        output=(batch, *output_sizes, features),
        padding=(y.padding, x.padding),
        dilation=geometry.dilation,
    )


def transpose_weights(weights: jax.Array, geometry: ConvGeometry, lanes: int) -> jax.Array:
    """Return the filter of `transpose_geometry`. `geometry` is one of the groups in `weights`."""
    y, x = transpose_axis(geometry, 0), transpose_axis(geometry, 1)
    weights = weights.swapaxes(2, 3) if geometry.is_depthwise else weights
    channels, features = (
        count_block_channels(geometry, lanes),
        min(geometry.kernel[3], weights.shape[3]),
    )
    channel_padding = 0, channels - weights.shape[2]
    weights = jnp.pad(weights, [y.weight_padding, x.weight_padding, channel_padding, (0, 0)])
    block_shape = y.tap_count, geometry.stride[0], x.tap_count, geometry.stride[1]
    weights = jnp.flip(weights.reshape(*block_shape, channels, -1, features), (0, 2))
    return weights.transpose(0, 2, 6, 5, 1, 3, 4).reshape(y.tap_count, x.tap_count, features, -1)


def count_kernel_groups(geometry: ConvGeometry, lanes: int) -> int:
    """Return the number of feature groups left after merging those too narrow for the kernels."""
    if geometry.is_depthwise:
        return 1
    channel_count = min(geometry.input[3], geometry.output[3])
    max_count = max(channel_count // (MIN_GROUP_VECTORS * lanes), 1)
    return max(n for n in range(1, max_count + 1) if geometry.feature_group_count % n == 0)


def get_group_geometry(geometry: ConvGeometry, group_count: int) -> ConvGeometry:
    """Return the dense convolution of one of `group_count` merged feature groups."""
    if geometry.is_depthwise:
        return geometry
    channels, features = geometry.input[3] // group_count, geometry.output[3] // group_count
    return geometry._replace(
        input=(*geometry.input[:3], channels),
        kernel=(*geometry.kernel[:2], channels, features),
        output=(*geometry.output[:3], features),
    )


def merge_feature_groups(weights: jax.Array, group_count: int, merged_count: int) -> jax.Array:
    """Merge a filter's `group_count` feature groups into `merged_count` block-diagonal ones."""
    if (merge_factor := group_count // merged_count) == 1:
        return weights
    rows, columns, _, features = weights.shape
    feature_blocks = np.arange(features) // (features // group_count) % merge_factor
    is_diagonal = np.arange(merge_factor)[:, None, None] == feature_blocks
    return jnp.where(is_diagonal, weights[:, :, None], 0).reshape(rows, columns, -1, features)


def extract_group_gradients(gradients: jax.Array, group_count: int) -> jax.Array:
    """Return a grouped filter's gradient, given the stacked gradients of its merged groups."""
    if group_count == 1:
        return gradients[0]
    merged_count, rows, columns, channels, _ = gradients.shape
    merge_factor = group_count // merged_count
    block_shape = merge_factor, channels // merge_factor, merge_factor, -1
    blocks = gradients.reshape(merged_count, rows, columns, *block_shape)
    diagonal = jnp.where(np.eye(merge_factor, dtype=bool)[:, None, :, None], blocks, 0).sum(axis=3)
    return jnp.moveaxis(diagonal, 0, 3).reshape(rows, columns, channels // merge_factor, -1)
