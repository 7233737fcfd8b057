"""Code generation for expressions, one vector of channels of one pixel at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value
from daft_jax.ops.cpu.vector_math import ELEMENTARY_FUNCTIONS, emit_abs
from daft_jax.ops.expressions import Apply, AxisIndexMap, Constant, ConvResult, Expression, Load
from daft_jax.ops.geometry import Shape

ARITHMETIC_OPERATIONS = ("add", "sub", "mul", "div")
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
UNARY_OPERATIONS = ELEMENTARY_FUNCTIONS | {"abs": emit_abs}
SUPPORTED_OPERATIONS = {
    *ARITHMETIC_OPERATIONS,
    *COMPARISONS,
    *UNARY_OPERATIONS,
    "max",
    "min",
    "select_n",
}
REDUCTION_IDENTITIES = {"sum": 0.0, "max": -math.inf}


class VectorIndex(NamedTuple):
    """The coordinates of a vector of channels. `mask` selects the lanes that are in bounds."""

    image: Index
    y: Index
    x: Index
    channel: Index
    mask: Value | None
    prefetch_distance: int = 0  # in pixels along x; 0 disables prefetching

    def compute_offset(self, shape: Shape) -> Index:
        """Return the flat offset in a row-major array of `shape`, broadcasting axes of size 1."""
        offset: Index = 0
        for index, size in zip(self[:4], shape, strict=True):
            offset = offset * size + index if size > 1 else offset  # type: ignore[operator]
        return offset


class ExpressionEmitter:
    """Emits expressions at one `VectorIndex`, eliminating common subexpressions."""

    def __init__(
        self,
        builder: KernelBuilder,
        operands: Sequence[FloatPointer],
        index: VectorIndex,
        conv_result: Value | None = None,
    ) -> None:
        self._builder, self._operands, self._index = builder, operands, index
        self._cache: dict[Expression, Value] = (
            {} if conv_result is None else {ConvResult(): conv_result}
        )

    def emit_floats(self, expression: Expression) -> Value:
        """Return the expression as a float vector, with booleans converted to 0 and 1."""
        builder, value = self._builder, self._emit_memoised(expression)
        return value if value.is_float else builder.emit_select(value, builder.emit_constant(1), 0)

    def _emit_memoised(self, expression: Expression) -> Value:
        """Return a float vector, or a boolean vector for a comparison."""
        if expression not in self._cache:
            match expression:
                case Load():
                    self._cache[expression] = self._emit_load(expression)
                case Constant(scalar):
                    self._cache[expression] = self._builder.emit_constant(scalar)
                case Apply(operation, arguments):
                    self._cache[expression] = self._emit_operation(operation, arguments)
        return self._cache[expression]

    def _emit_coordinate(self, index: Index, index_map: AxisIndexMap, size: int) -> Index:
        position = index * index_map.step + index_map.start
        if index_map.is_clamped:
            builder = self._builder
            position = builder.emit_clamp(builder.as_integer(position), size * index_map.repeat)
        return position // index_map.repeat

    def _emit_load(self, load: Load) -> Value:
        image, y, x, channel, mask, prefetch_distance = self._index
        y, x = map(self._emit_coordinate, (y, x), (load.y_map, load.x_map), load.shape[1:3])
        operand_index = VectorIndex(image, y, x, channel + load.channel_offset, mask)
        offset, pointer = operand_index.compute_offset(load.shape), self._operands[load.operand]
        if prefetch_distance and load.shape[2] > 1 < load.shape[3]:
            operand_distance = prefetch_distance * load.x_map.step // load.x_map.repeat
            pointer.prefetch(offset + operand_distance * load.shape[3], cache_level=1)
        return pointer.load(offset, mask) if load.shape[3] > 1 else pointer.load_broadcast(offset)

    def _emit_operation(self, operation: str, arguments: Sequence[Expression]) -> Value:
        builder = self._builder
        if operation == "select_n":
            condition = self._emit_memoised(arguments[0])
            condition = condition.emit_compare("!=", 0) if condition.is_float else condition
            on_true, on_false = self.emit_floats(arguments[2]), self.emit_floats(arguments[1])
            return builder.emit_select(condition, on_true, on_false)
        if operation in UNARY_OPERATIONS:
            return UNARY_OPERATIONS[operation](self.emit_floats(arguments[0]))
        lhs, rhs = map(self.emit_floats, arguments)
        if operation in COMPARISONS:
            return lhs.emit_compare(COMPARISONS[operation], rhs)
        if operation in {"max", "min"}:
            return builder.emit_extremum(operation, lhs, rhs)
        # No FMA contraction: an expression must be bit-identical in every kernel that recomputes
        # it, because the gradient of a maximum locates the argmax by an equality test.
        return lhs.emit_binary(f"f{operation}", rhs)
