"""Builders that translate JAX primitives into the expression IR."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from daft_jax.ops.cpu.expression_codegen import SUPPORTED_OPERATIONS
from daft_jax.ops.expressions import (
    Apply,
    AxisIndexMap,
    Constant,
    Expression,
    Load,
    substitute_loads,
)
from daft_jax.ops.geometry import Shape

MAX_EXPONENT = 4
IDENTITY_PRIMITIVES = {"convert_element_type", "copy", "copy_p", "stop_gradient"}
ELEMENTWISE_PRIMITIVES = {
    *SUPPORTED_OPERATIONS,
    *IDENTITY_PRIMITIVES,
    "add_any",
    "neg",
    "square",
    "integer_pow",
    "one_minus_square",
    "clamp",
    "and",
    "or",
    "not",
}


def build_elementwise(
    primitive_name: str, params: Any, arguments: Sequence[Expression]
) -> Expression | None:
    """Return the expression of an elementwise primitive, or None if this use is unsupported.

    `arguments` must be float32 or boolean, and a type conversion must produce float32.
    """
    if primitive_name in IDENTITY_PRIMITIVES:
        return arguments[0]
    if primitive_name == "neg":
        return Apply("mul", (arguments[0], Constant(-1)))
    if primitive_name in {"square", "integer_pow"}:
        return build_power(arguments[0], params.get("y", 2))
    if primitive_name == "one_minus_square":  # the derivative of tanh
        factors = (Apply(operation, (Constant(1), arguments[0])) for operation in ("sub", "add"))
        return Apply("mul", tuple(factors))
    if primitive_name == "clamp":
        minimum, operand, maximum = arguments
        return Apply("min", (Apply("max", (operand, minimum)), maximum))
    if primitive_name == "and":
        return Apply("select_n", (arguments[0], Constant(0), arguments[1]))
    if primitive_name == "or":
        return Apply("select_n", (*arguments, Constant(1)))
    if primitive_name == "not":
        return Apply("eq", (arguments[0], Constant(0)))
    if primitive_name == "select_n" and len(arguments) != 3:
        return None
    return Apply("add" if primitive_name == "add_any" else primitive_name, tuple(arguments))


def build_power(base: Expression, exponent: int) -> Expression | None:
    if not 0 < abs(exponent) <= MAX_EXPONENT:
        return None
    power = functools.reduce(lambda lhs, rhs: Apply("mul", (lhs, rhs)), [base] * abs(exponent))
    return power if exponent > 0 else Apply("div", (Constant(1), power))


def expand_to_rank4(shape: Shape, broadcast_dimensions: Sequence[int]) -> Shape:
    """Return the rank-4 shape that has `shape` on `broadcast_dimensions` and 1 elsewhere."""
    sizes = dict(zip(map(int, broadcast_dimensions), shape, strict=True))
    return tuple(sizes.get(axis, 1) for axis in range(4))


def build_slice(expression: Expression, starts: Sequence[int], steps: Sequence[int]) -> Expression:
    """Slice `expression`. The batch axis cannot be sliced, and the channel step must be 1."""

    def slice_load(load: Load) -> Load:
        (_, height, width, channels), y_map, x_map = load.shape, load.y_map, load.x_map
        return dataclasses.replace(
            load,
            y_map=y_map.compose_slice(starts[1], steps[1]) if height > 1 else y_map,
            x_map=x_map.compose_slice(starts[2], steps[2]) if width > 1 else x_map,
            channel_offset=load.channel_offset + starts[3] * (channels > 1),
        )

    return substitute_loads(expression, slice_load)


def build_resampling(
    expression: Expression, y_map: AxisIndexMap, x_map: AxisIndexMap
) -> Expression:
    """Resample `expression`, whose loads must not be resampled already."""

    def resample_load(load: Load) -> Load:
        return dataclasses.replace(
            load,
            y_map=y_map if load.shape[1] > 1 else load.y_map,
            x_map=x_map if load.shape[2] > 1 else load.x_map,
        )

    return substitute_loads(expression, resample_load)


def build_sum_pool(expression: Expression, factor: int) -> Expression:
    """Sum `expression` over non-overlapping windows of `factor`×`factor` pixels."""
    window_starts = [(0, y, x, 0) for y in range(factor) for x in range(factor)]
    return functools.reduce(
        lambda lhs, rhs: Apply("add", (lhs, rhs)),
        [build_slice(expression, starts, (1, factor, factor, 1)) for starts in window_starts],
    )
