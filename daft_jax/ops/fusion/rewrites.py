"""Graph rewrites that replace patterns of equations with forms that the planner can fuse."""

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from daft_jax.ops.convolution import convolution_p
from daft_jax.ops.fusion.graph import Equation, ProgramGraph
from daft_jax.ops.geometry import ConvGeometry, Role, get_operand_roles


def rewrite_resampling(graph: ProgramGraph, consumer: Equation) -> Sequence[int] | None:
    """Replace nearest-neighbour upsampling with `repeat`, and its transpose with `sum_pool`.

    Both are traced as two equations with an intermediate of shape `[B, H, n, W, n, C]`.
    """
    if consumer.name not in {"reshape", "reduce_sum"}:
        return None
    producer = graph.producers.get(consumer.inputs[0])
    intermediate_shape = graph.get_shape(consumer.inputs[0])
    if producer is None or not producer.inputs or len(intermediate_shape) != 6:
        return None
    batch, height, factor, width, x_factor, channels = intermediate_shape
    coarse_shape = (batch, height, width, channels)
    fine_shape = (batch, height * factor, width * factor, channels)
    pattern = (
        producer.name,
        consumer.name,
        graph.get_shape(producer.inputs[0]),
        graph.get_shape(consumer.outputs[0]),
    )
    params = {**producer.params, **consumer.params}
    if factor != x_factor or params.get("dimensions") is not None:  # the reshape also transposes
        return None
    if pattern == ("broadcast_in_dim", "reshape", coarse_shape, fine_shape):
        name, is_match = "repeat", tuple(params["broadcast_dimensions"]) == (0, 1, 3, 5)
    else:
        is_sum = pattern == ("reshape", "reduce_sum", fine_shape, coarse_shape)
        name, is_match = "sum_pool", is_sum and tuple(params["axes"]) == (2, 4)
    if not is_match:
        return None
    return graph.add_equation(
        name,
        producer.inputs,
        [graph.avals[consumer.outputs[0]]],
        lambda *arrays: consumer.run(*producer.run(*arrays)),
        {"factor": factor},
    )


def split_concatenations(graph: ProgramGraph, result_roles: Collection[Role]) -> None:
    """Split each convolution of a channel concatenation into one convolution per segment.

    Only convolutions with a role in `result_roles` are split. For an input gradient, the
    concatenation appears as its transpose: a `split` of the result.
    """
    users = graph.find_users()

    def rewrite_equation(equation: Equation) -> Sequence[int] | None:
        is_split = equation.name == "split" and equation.params["axis"] == 3
        convolution = graph.producers.get(equation.inputs[0]) if is_split else equation
        if convolution is None or convolution.name != convolution_p.name:
            return None
        params = convolution.params
        result_role = params["result_role"]
        if result_role not in result_roles or params["geometry"].feature_group_count > 1:
            return None
        if result_role == "input":
            if not is_split or len(users[equation.inputs[0]]) > 1:
                return None
            channel_counts = [graph.get_shape(value)[3] for value in equation.outputs]
            inputs = convolution.inputs
        else:
            producer = graph.producers.get(convolution.inputs[0])
            is_concatenation = producer and producer.name == "concatenate"
            if is_split or not (
                producer and is_concatenation and producer.params["dimension"] == 3
            ):
                return None
            channel_counts = [graph.get_shape(value)[3] for value in producer.inputs]
            inputs = [*producer.inputs, convolution.inputs[1]]
        if 0 in channel_counts:
            return None
        split_fn = functools.partial(convolve_segments, channel_counts, **params)
        return graph.inline_function(split_fn, *inputs)

    graph.rewrite_equations(rewrite_equation)


def convolve_segments(
    channel_counts: Sequence[int],
    *operands: jax.Array,
    result_role: Role,
    geometry: ConvGeometry,
    **params: Any,
) -> Any:
    """Bind the primitive once per channel segment. An input operand is passed as its segments."""
    results = []
    boundaries = itertools.pairwise(itertools.accumulate(channel_counts, initial=0))
    for index, (start, stop) in enumerate(boundaries):
        weights = operands[0 if result_role == "input" else -1]
        arrays = {
            "input": operands[0 if result_role == "input" else index],
            "kernel": None if result_role == "kernel" else weights[:, :, start:stop],
            "output": operands[-1],
        }
        segment_geometry = geometry.replace_channel_count(stop - start)
        segment_operands = map(arrays.get, get_operand_roles(result_role))
        results.append(
            convolution_p.bind(
                *segment_operands, result_role=result_role, geometry=segment_geometry, **params
            )
        )
    if result_role == "input":
        return results
    return jnp.concatenate(results, 2) if result_role == "kernel" else sum(results[1:], results[0])
