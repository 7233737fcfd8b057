"""Lowering of the convolution primitive's three results to kernel calls.

The input and output feature maps are passed as expressions whose loads index `operands`.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from daft_jax.ops.cpu.backend import CpuTarget, Processor
from daft_jax.ops.cpu.cost_model import select_plan
from daft_jax.ops.cpu.depthwise import DepthwiseConvolution, DepthwiseGradient
from daft_jax.ops.cpu.direct_convolution import DirectConvolution, DotConvolution
from daft_jax.ops.cpu.epilogue import EpilogueKernel
from daft_jax.ops.cpu.filter_forms import (
    compute_cropping,
    count_kernel_groups,
    extract_group_gradients,
    get_group_geometry,
    merge_feature_groups,
    transpose_geometry,
    transpose_weights,
)
from daft_jax.ops.cpu.weight_gradient import DirectGradient, WinogradGradient
from daft_jax.ops.cpu.winograd_convolution import FewTilesConvolution, WinogradConvolution
from daft_jax.ops.expressions import (
    ChannelSegment,
    ConvResult,
    Expression,
    Load,
    Store,
    collect_loads,
    substitute_loads,
)
from daft_jax.ops.geometry import ConvGeometry, Role, Shape, get_operand_roles

ALGORITHMS: dict[str, type[EpilogueKernel]] = {
    "direct": DirectConvolution,
    "dots": DotConvolution,
    "winograd": WinogradConvolution,
    "few tiles": FewTilesConvolution,
    "depthwise": DepthwiseConvolution,
}
MAX_DEPTHWISE_FILTER_WIDTH = 31  # the kernels unroll a filter row


def get_unsupported_reason(result_role: Role, geometry: ConvGeometry) -> str | None:
    """Return why no kernel computes the `result_role` array of `geometry`, or None if one does."""
    if not math.prod(geometry.output):
        return "its output is empty"
    if result_role == "input" and geometry.dilation > 1 and geometry.stride != (1, 1):
        return "it is the transpose of a convolution that is both strided and dilated"
    if geometry.is_depthwise and geometry.kernel[1] > MAX_DEPTHWISE_FILTER_WIDTH:
        return f"its depthwise filter is over {MAX_DEPTHWISE_FILTER_WIDTH} columns wide"
    return None


def estimate_convolution_cycles(
    processor: Processor, has_static_weights: bool, result_role: Role, geometry: ConvGeometry
) -> float:
    """Estimate the cycles of the kernel for an ungrouped convolution."""
    if result_role == "input":
        geometry = transpose_geometry(geometry, processor.lanes)
    return select_plan(geometry, processor, result_role == "kernel", has_static_weights).cycles


def merge_pixel_axes(
    geometry: ConvGeometry, segments: Sequence[ChannelSegment], stores: Sequence[Store]
) -> tuple[ConvGeometry, list[ChannelSegment], list[Store]]:
    """View a pointwise convolution's images as single rows, so that strips need not end at a row.

    The arguments are returned unchanged if a load depends on the position within the image.
    """
    _, height, width, _ = geometry.input
    sources: list[Any] = [*segments, *stores]
    loads = [load for source in sources for load in collect_loads(source.expression)]
    is_mergeable = all(
        load.shape[1:3] == (1, 1) or (load.shape[1:3] == (height, width) and not load.is_resampled)
        for load in loads
    )
    if geometry.is_pointwise and is_mergeable:

        def merge_axes(shape: Shape) -> Shape:
            return shape[0], 1, shape[1] * shape[2], shape[3]

        def merge_load(load: Load) -> Load:
            return dataclasses.replace(load, shape=merge_axes(load.shape))

        geometry = geometry._replace(
            input=merge_axes(geometry.input), output=merge_axes(geometry.output)
        )
        sources = [
            source._replace(expression=substitute_loads(source.expression, merge_load))
            for source in sources
        ]
    return geometry, sources[: len(segments)], sources[len(segments) :]


def build_convolution_kernel(
    target: CpuTarget,
    result_role: Role,
    geometry: ConvGeometry,
    segments: Sequence[ChannelSegment],
    stores: Sequence[Store],
    has_static_weights: bool = False,
) -> EpilogueKernel:
    """Return the kernel for the forward convolution or the input gradient.

    `segments` define the input if `result_role` is "output", and otherwise the output gradient. A
    grouped convolution has one segment. If `has_static_weights`, packing them is taken to be free.
    """
    geometry, segments, stores = merge_pixel_axes(geometry, segments, stores)
    lanes, result_shape = target.processor.lanes, geometry.get_shape(result_role)
    group_count = count_kernel_groups(geometry, lanes)
    geometry, upsampling, cropping = get_group_geometry(geometry, group_count), (1, 1), (0, 0)
    if result_role == "input":
        upsampling, cropping = geometry.stride, compute_cropping(geometry)
        geometry = transpose_geometry(geometry, lanes)
    if group_count > 1:
        segments = [segments[0]._replace(channel_count=geometry.input[3])]
    plan = select_plan(geometry, target.processor, has_static_weights=has_static_weights)
    return ALGORITHMS[plan.algorithm](
        target,
        plan,
        tuple(segments),
        tuple(stores),
        result_shape,
        upsampling,
        cropping,
        group_count,
    )


def call_convolution_kernel(
    kernel: EpilogueKernel,
    result_role: Role,
    geometry: ConvGeometry,
    weights: jax.Array,
    operands: Sequence[Any],
) -> Sequence[jax.Array]:
    """Pack `weights` for `kernel`, call it, and return one array per store."""
    group_count = kernel.feature_group_count
    if not geometry.is_depthwise:
        weights = merge_feature_groups(weights, geometry.feature_group_count, group_count)
    if result_role == "output":
        weights = kernel.pack_weights(weights)
    elif geometry.stride == (1, 1) and geometry.feature_group_count == 1:
        weights = kernel.pack_transposed_weights(weights)
    else:
        group_geometry = get_group_geometry(geometry, group_count)
        weights = kernel.pack_weights(transpose_weights(weights, group_geometry, kernel.lanes))
    results = kernel(*operands, weights)
    return [
        result if store.reduce_over else result.reshape(geometry.get_shape(result_role))
        for result, store in zip(results, kernel.stores, strict=True)
    ]


def build_gradient_kernel(
    target: CpuTarget,
    geometry: ConvGeometry,
    input_expression: Expression,
    cotangent_expression: Expression,
) -> DepthwiseGradient | DirectGradient | WinogradGradient:
    group_count = count_kernel_groups(geometry, target.processor.lanes)
    group_geometry = get_group_geometry(geometry, group_count)
    plan = select_plan(group_geometry, target.processor, for_weight_gradient=True)
    if geometry.is_depthwise:
        return DepthwiseGradient(target, plan, input_expression, cotangent_expression)
    kernel_class = WinogradGradient if plan.tiling.is_winograd else DirectGradient
    return kernel_class(target, plan, input_expression, cotangent_expression, group_count)


def call_gradient_kernel(kernel: Any, geometry: ConvGeometry, operands: Sequence[Any]) -> jax.Array:
    (shards,) = kernel(*operands)
    gradient = shards.sum(axis=0) if len(shards) > 2 else sum(shards[1:], shards[0])
    if geometry.is_depthwise:
        return gradient[..., : geometry.kernel[3]]
    return extract_group_gradients(gradient, geometry.feature_group_count)


def contract_with_kernels(
    lhs: jax.Array, rhs: jax.Array, *, result_role: Role, geometry: ConvGeometry, target: CpuTarget
) -> jax.Array:
    """Implement the unfused convolution primitive. The arithmetic is always float32."""
    operands = lhs.astype(jnp.float32), rhs.astype(jnp.float32)
    arrays = dict(zip(get_operand_roles(result_role), operands, strict=True))
    if result_role == "kernel":
        loads = Load(0, geometry.input), Load(1, geometry.output)
        gradient_kernel = build_gradient_kernel(target, geometry, *loads)
        result = call_gradient_kernel(gradient_kernel, geometry, operands)
    else:
        weights, (feature_map,) = arrays.pop("kernel"), arrays.values()
        segments = [ChannelSegment(Load(0, feature_map.shape), feature_map.shape[3])]
        stores = [Store(ConvResult())]
        kernel = build_convolution_kernel(target, result_role, geometry, segments, stores)
        (result,) = call_convolution_kernel(kernel, result_role, geometry, weights, [feature_map])
    return result.astype(lhs.dtype)
