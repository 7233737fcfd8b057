"""Rewriting of `lax.conv_general_dilated` as the convolution primitive.

JAX expresses a convolution's two gradients with that same operation, through dilations and permuted
axes. Each use is mapped back to the role and geometry of the layer that it belongs to. Every
interpretation computes the same values, so the choice among them affects only speed.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from daft_jax.ops.convolution import KERNEL_DTYPES, convolution_p, is_static_and_unsharded
from daft_jax.ops.cpu.lowering import get_unsupported_reason
from daft_jax.ops.fusion.graph import Equation, ProgramGraph
from daft_jax.ops.geometry import ConvGeometry, Role

LAX_CONVOLUTION = "conv_general_dilated"
MAX_TYPICAL_FILTER_AREA = 11 * 11


class ConvolutionMatch(NamedTuple):
    """A `conv_general_dilated` equation, interpreted as one role of a layer.

    Attributes:
      result_role: The array that the equation computes.
      geometry: The layer.
      permutations: For the left operand, the right operand and the result, the permutation that
        gives the axis order NHWC for a feature map, or HWIO for a filter.
      is_transposed: Whether the equation's filter is the transpose of the layer's.
    """

    result_role: Role
    geometry: ConvGeometry
    permutations: tuple[tuple[int, ...], ...]
    is_transposed: bool


def transpose_filter(weights: jax.Array, group_count: int) -> jax.Array:
    """Swap the channels and features of each feature group of an HWIO filter."""
    if group_count == 1:
        return weights.swapaxes(2, 3)
    rows, columns, channels, features = weights.shape
    blocks = weights.reshape(rows, columns, channels, group_count, -1).swapaxes(2, 4)
    return blocks.reshape(rows, columns, features // group_count, -1)


def is_weight_gradient(params: Any, rhs_area: int, result_area: int) -> bool:
    """Return whether the right operand is a cotangent, and the result a filter."""
    if params["batch_group_count"] > 1 or params["feature_group_count"] > 1:
        return params["batch_group_count"] > 1
    batch_axis, channel_axis, *_ = params["dimension_numbers"].lhs_spec
    if batch_axis > channel_axis:  # JAX swaps these axes to contract over the batch
        return result_area <= max(rhs_area, MAX_TYPICAL_FILTER_AREA)
    is_strided = tuple(params["window_strides"]) != (1, 1)
    return rhs_area > max(result_area, MAX_TYPICAL_FILTER_AREA) and not is_strided


def get_unflipped_filter(graph: ProgramGraph, equation: Equation) -> int | None:
    """Return the filter that the right operand spatially reverses, as in an input gradient."""
    producer = graph.producers.get(equation.inputs[1])
    spatial_axes = set(equation.params["dimension_numbers"].rhs_spec[2:])
    if producer and producer.name == "rev" and set(producer.params["dimensions"]) == spatial_axes:
        return producer.inputs[0]
    return None


def match_convolution(graph: ProgramGraph, equation: Equation) -> ConvolutionMatch | str:
    """Interpret a `conv_general_dilated` equation, or return why XLA must compute it."""
    params, avals = equation.params, [graph.avals[v] for v in equation.inputs + equation.outputs]
    if avals[0].ndim != 4:
        return f"it has {avals[0].ndim - 2} spatial axes, and the kernels need 2"
    for aval in avals:
        if aval.dtype not in KERNEL_DTYPES:
            return f"its type is {aval.dtype}, and the kernels need float32 or bfloat16"
        if not is_static_and_unsharded(aval):
            return "an array is empty, sharded or of symbolic shape"
    specs = params["dimension_numbers"]
    _, rhs_area, result_area = (
        math.prod(aval.shape[axis] for axis in spec[2:])
        for aval, spec in zip(avals, specs, strict=True)
    )
    (lhs_batch, lhs_channel, *lhs_axes), (rhs_out, rhs_in, *rhs_axes), result_spec = specs
    result_batch, result_channel, *result_axes = result_spec
    lhs_dilation, rhs_dilation, window_strides = (
        tuple(map(int, params[key])) for key in ("lhs_dilation", "rhs_dilation", "window_strides")
    )
    is_transposed = lhs_dilation != (1, 1)
    result_role: Role
    if is_weight_gradient(params, rhs_area, result_area):
        permutations = (
            (lhs_channel, *lhs_axes, lhs_batch),
            (rhs_in, *rhs_axes, rhs_out),
            (*result_axes, result_batch, result_channel),
        )
        result_role, stride, dilation, array_order = (
            "kernel",
            rhs_dilation,
            window_strides,
            [0, 2, 1],
        )
    else:
        permutations = (
            (lhs_batch, *lhs_axes, lhs_channel),
            (*rhs_axes, rhs_in, rhs_out),
            (result_batch, *result_axes, result_channel),
        )
        is_flipped = get_unflipped_filter(graph, equation) is not None
        is_transposed |= is_flipped and window_strides == (1, 1)
        result_role = "input" if is_transposed else "output"
        stride, dilation, array_order = window_strides, rhs_dilation, [0, 1, 2]
    input_shape, filter_shape, output_shape = (
        tuple(avals[index].shape[axis] for axis in permutations[index]) for index in array_order
    )
    padding = [int(before) for before, _ in params["padding"]]
    if is_transposed:
        if stride != (1, 1):
            return "it is both strided and transposed"
        group_count = input_shape[3] // filter_shape[2]
        filter_shape = (*filter_shape[:2], filter_shape[3] // group_count, input_shape[3])
        input_shape, output_shape, stride = output_shape, input_shape, lhs_dilation
        padding = [(filter_shape[axis] - 1) * dilation[axis] - padding[axis] for axis in range(2)]
    dilations = {dilation[axis] for axis in range(2) if filter_shape[axis] > 1} or {1}
    if len(dilations) > 1:
        return f"its dilation {dilation} differs between the axes"
    geometry = ConvGeometry(
        input_shape,
        filter_shape,
        output_shape,
        (stride[0], stride[1]),
        (padding[0], padding[1]),
        dilations.pop(),
    )
    match = ConvolutionMatch(result_role, geometry, permutations, is_transposed)
    return get_unsupported_reason(result_role, geometry) or match


def rewrite_lax_convolution(graph: ProgramGraph, equation: Equation) -> Sequence[int] | None:
    """Replace a supported `conv_general_dilated` with transpositions and the primitive."""
    if equation.name != LAX_CONVOLUTION:
        return None
    if isinstance(match := match_convolution(graph, equation), str):
        return None
    result_role, geometry, (*operand_permutations, result_permutation), is_transposed = match
    unflipped_filter = get_unflipped_filter(graph, equation) if result_role == "input" else None
    group_count = geometry.feature_group_count

    def bind_primitive(*operands: jax.Array) -> jax.Array:
        lhs, rhs = (
            jax.lax.transpose(operand.astype(jnp.float32), permutation)
            for operand, permutation in zip(operands, operand_permutations, strict=True)
        )
        if result_role == "input":
            rhs = jnp.flip(rhs, (0, 1)) if unflipped_filter is None else rhs
            rhs = transpose_filter(rhs, group_count)
        lhs, rhs = (rhs, lhs) if is_transposed else (lhs, rhs)
        result = convolution_p.bind(
            lhs, rhs, result_role=result_role, geometry=geometry, layout="NHWC"
        )
        if result_role == "kernel" and is_transposed:
            result = jnp.flip(transpose_filter(result, group_count), (0, 1))
        result = jax.lax.transpose(result, np.argsort(result_permutation).tolist())
        return result.astype(graph.avals[equation.outputs[0]].dtype)

    lhs, rhs = equation.inputs
    return graph.inline_function(
        bind_primitive, lhs, rhs if unflipped_filter is None else unflipped_filter
    )
