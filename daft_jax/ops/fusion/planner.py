"""The fusion planner, which decides whether to materialise or recompute each feature map.

The result of an elementwise equation on a feature map is deferred: it is held as an expression, and
inlined into the loads of the convolution or reduction that uses it. A feature map is materialised
when an XLA operation uses it, when recomputing it for each user would load more memory than storing
it, or when a convolution can store it instead of its raw result.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from daft_jax.ops.convolution import convolution_p
from daft_jax.ops.cpu.backend import CpuTarget
from daft_jax.ops.cpu.lowering import get_unsupported_reason
from daft_jax.ops.cpu.vector_math import ELEMENTARY_FUNCTIONS
from daft_jax.ops.expressions import (
    Apply,
    AxisIndexMap,
    ChannelSegment,
    Constant,
    ConvResult,
    Expression,
    Load,
    Store,
    iter_subexpressions,
)
from daft_jax.ops.fusion.expression_builders import (
    ELEMENTWISE_PRIMITIVES,
    build_elementwise,
    build_resampling,
    build_slice,
    build_sum_pool,
    expand_to_rank4,
)
from daft_jax.ops.fusion.graph import Equation, ProgramGraph
from daft_jax.ops.fusion.groups import (
    MAX_TREE_SIZE,
    FusedConvolution,
    FusionGroup,
    FusionSchedule,
    find_full_map_operands,
)
from daft_jax.ops.fusion.pooling import take_pixels_p
from daft_jax.ops.geometry import (
    MIN_CHANNELS,
    ConvGeometry,
    Shape,
    get_operand_roles,
    is_vectorisable,
)

MAX_RELOADED_MAPS = 2  # full feature maps that each of several users of a deferred value may load
MAX_WINDOW_OVERLAP = 3  # windows per pixel along an axis; more would recompute a pixel too often
MAX_EXPRESSION_NODES = 48
REDUCTION_AXES = {(1, 2): "pixels", (0, 1, 2): "pixels", (3,): "channels"}


class FusionPlanner:
    """Partitions a graph into fusion groups and XLA equations, in one forward pass.

    Each `_fuse_*` rule returns whether it handled its equation. XLA executes the unhandled ones.
    """

    def __init__(self, graph: ProgramGraph) -> None:
        self._graph, self._users, self._schedule = graph, graph.find_users(), FusionSchedule()
        self._deferred_values: dict[int, tuple[ChannelSegment, ...]] = {}
        # The values derived from a convolution's result through a chain of single users.
        self._epilogue_values: set[int] = set()
        geometries = [
            equation.params["geometry"]
            for equation in graph.equations
            if equation.name == convolution_p.name
        ]
        # The (batch, height, width) of every convolution's and pooling's input and output.
        self._pixel_grids = {
            shape[:3] for geometry in geometries for shape in (geometry.input, geometry.output)
        }
        self._pixel_grids |= {
            graph.get_shape(value)[:3]
            for equation in graph.equations
            if equation.name == take_pixels_p.name
            for value in equation.inputs + equation.outputs
        }

    def plan_equations(self, target: CpuTarget, has_static_weights: bool) -> list[Equation]:
        """Return equations that are equivalent to the graph's, and call kernels for `target`."""
        rules: dict[str, Callable[[Equation], bool]] = {
            **dict.fromkeys(ELEMENTWISE_PRIMITIVES, self._fuse_elementwise),
            convolution_p.name: self._fuse_convolution,
            "broadcast_in_dim": self._fuse_broadcast,
            "concatenate": self._fuse_concatenate,
            "slice": self._fuse_slice,
            "split": self._fuse_split,
            take_pixels_p.name: self._fuse_take_pixels,
            "repeat": self._fuse_repeat,
            "sum_pool": self._fuse_sum_pool,
            "reduce_sum": self._fuse_reduction,
            "reduce_max": self._fuse_reduction,
        }
        for equation in self._graph.equations:
            avals = [self._graph.avals[value] for value in equation.inputs + equation.outputs]
            rule = rules.get(equation.name)
            if not (
                rule and all(aval.dtype in (np.float32, bool) for aval in avals) and rule(equation)
            ):
                self._materialise_values(*equation.inputs)
                self._schedule.add_step(equation)
        self._materialise_values(*self._graph.outputs)
        return self._schedule.build_equations(self._graph.outputs, target, has_static_weights)

    def _is_feature_map(self, value: int) -> bool:
        shape = self._graph.get_shape(value)
        is_deferred = value in self._deferred_values
        return is_deferred or (is_vectorisable(shape) and shape[:3] in self._pixel_grids)

    def _get_segments(self, value: int) -> tuple[ChannelSegment, ...]:
        if value in self._deferred_values:
            return self._deferred_values[value]
        shape, constant = self._graph.get_shape(value), self._graph.constants.get(value)
        if not shape and constant is not None and not isinstance(constant, jax.core.Tracer):
            return (ChannelSegment(Constant(float(constant)), 1),)
        shape = shape or (1, 1, 1, 1)
        return (ChannelSegment(Load(value, shape), shape[3]),)

    def _get_expression(self, value: int) -> Expression:
        """Return one expression for `value`, materialising it first if it has several segments."""
        if len(self._get_segments(value)) > 1:
            self._materialise_values(value)
        return self._get_segments(value)[0].expression

    def _is_expensive(self, value: int) -> bool:
        """Return whether `value` is deferred, and calls an elementary function."""
        return any(
            isinstance(node, Apply) and node.operation in ELEMENTARY_FUNCTIONS
            for segment in self._get_segments(value)
            for node in iter_subexpressions(segment.expression)
        )

    def _add_value(self, shape: Shape, constant: Any = None) -> int:
        return self._graph.add_value(jax.core.ShapedArray(shape, np.float32), constant)

    def _schedule_xla_call(
        self, function: Callable[..., Any], inputs: Sequence[int], output: int
    ) -> None:
        equation = Equation("", list(inputs), [output], lambda *arrays: [function(*arrays)])
        self._schedule.add_step(equation)

    def _materialise_segment(self, segment: ChannelSegment, pixel_grid: Shape) -> int:
        """Return a value that holds `segment` in memory, scheduling a store if none exists."""
        shape, expression = (*pixel_grid, segment.channel_count), segment.expression
        if isinstance(expression, Load) and expression == Load(expression.operand, shape):
            return expression.operand
        value = self._add_value(shape)
        self._schedule.schedule_store(value, Store(expression), shape)
        return value

    def _materialise_values(self, *values: int) -> None:
        for value in values:
            if segments := self._deferred_values.pop(value, None):
                aval = self._graph.avals[value]
                if len(segments) == 1 and aval.dtype != bool:
                    self._schedule.schedule_store(value, Store(segments[0].expression), aval.shape)
                else:
                    inputs = [
                        self._materialise_segment(segment, aval.shape[:3]) for segment in segments
                    ]
                    concatenate_fn = functools.partial(concatenate_segments, aval)
                    self._schedule_xla_call(concatenate_fn, inputs, value)

    def _define_value(self, value: int, expression: Expression) -> bool:
        """Defer `value` as `expression`, or materialise it if that is cheaper. Returns True."""
        channel_count = self._graph.get_shape(value)[3]
        self._deferred_values[value] = (ChannelSegment(expression, channel_count),)
        users = self._users[value]
        if value in self._epilogue_values:
            should_materialise = (
                len(users) > 1 or not users[0] or users[0].name not in ELEMENTWISE_PRIMITIVES
            )
        else:
            should_materialise = len(users) > 1 and (
                len(find_full_map_operands(expression)) > MAX_RELOADED_MAPS
            )
        nodes = list(iter_subexpressions(expression))
        is_large = len(nodes) > MAX_TREE_SIZE or len(set(nodes)) > MAX_EXPRESSION_NODES
        if should_materialise or is_large:
            self._epilogue_values.discard(value)
            self._materialise_values(value)
        return True

    def _fuse_elementwise(self, equation: Equation) -> bool:
        (value,) = equation.outputs
        is_boolean = self._graph.avals[value].dtype == bool
        if not self._is_feature_map(value) or (
            is_boolean and equation.name == "convert_element_type"
        ):
            return False
        arguments = list(map(self._get_expression, equation.inputs))
        expression = build_elementwise(equation.name, equation.params, arguments)
        if self._epilogue_values.intersection(equation.inputs) and not is_boolean:
            self._epilogue_values.add(value)
        return expression is not None and self._define_value(value, expression)

    def _fuse_broadcast(self, equation: Equation) -> bool:
        (operand,), (value,) = equation.inputs, equation.outputs
        shape, dimensions = self._graph.get_shape(operand), equation.params["broadcast_dimensions"]
        is_transposing = list(dimensions) != sorted(dimensions)
        if not self._is_feature_map(value) or is_transposing:
            return False
        if len(shape) in (0, 4):
            return self._define_value(value, self._get_expression(operand))
        return self._define_value(value, Load(operand, expand_to_rank4(shape, dimensions)))

    def _fuse_concatenate(self, equation: Equation) -> bool:
        inputs = equation.inputs
        if equation.params["dimension"] != 3 or not all(map(self._is_feature_map, inputs)):
            return False
        self._deferred_values[equation.outputs[0]] = sum(map(self._get_segments, inputs), ())
        return True

    def _can_subsample(self, equation: Equation) -> bool:
        """Return whether `equation` reads a feature map, and shrinks none of its axes to size 1.

        The loads of the resulting expression would not broadcast along such an axis.
        """
        input_shape = self._graph.get_shape(equation.inputs[0])
        output_shape = self._graph.get_shape(equation.outputs[0])
        sizes = zip(input_shape, output_shape, strict=True)
        preserves_axes = all(new_size > 1 or old_size == 1 for old_size, new_size in sizes)
        return preserves_axes and self._is_feature_map(equation.inputs[0])

    def _fuse_slice(self, equation: Equation) -> bool:
        (operand,), (value,) = equation.inputs, equation.outputs
        starts, steps = equation.params["start_indices"], equation.params["strides"] or (1,) * 4
        if not self._can_subsample(equation):
            return False
        if self._graph.get_shape(operand)[0] != self._graph.get_shape(value)[0] or steps[3] != 1:
            return False
        starts, steps = list(map(int, starts)), list(map(int, steps))
        return self._define_value(value, build_slice(self._get_expression(operand), starts, steps))

    def _fuse_split(self, equation: Equation) -> bool:
        if equation.params["axis"] != 3 or not all(map(self._is_feature_map, equation.outputs)):
            return False
        expression, first_channel = self._get_expression(equation.inputs[0]), 0
        for value in equation.outputs:
            self._define_value(value, build_slice(expression, (0, 0, 0, first_channel), (1,) * 4))
            first_channel += self._graph.get_shape(value)[3]
        return True

    def _fuse_take_pixels(self, equation: Equation) -> bool:
        (operand,), (value,) = equation.inputs, equation.outputs
        if not self._can_subsample(equation):
            return False
        index_maps = []
        sizes = zip(self._graph.get_shape(operand)[1:3], equation.params["sizes"], strict=True)
        for index_map, (input_size, size) in zip(equation.params["index_maps"], sizes, strict=True):
            indices = index_map.compute_indices(size)
            is_clamped = bool(indices[0] < 0 or indices[-1] >= input_size)
            index_maps.append(index_map._replace(is_clamped=is_clamped))
        y_map, x_map = index_maps
        expression = self._get_expression(operand)
        if not any(index_map.is_clamped or index_map.repeat > 1 for index_map in index_maps):
            starts, steps = (0, y_map.start, x_map.start, 0), (1, y_map.step, x_map.step, 1)
            return self._define_value(value, build_slice(expression, starts, steps))
        # Indices are clamped to the loaded array, so its edges must be those of `operand`.
        shape = self._graph.get_shape(operand)
        if not (
            isinstance(expression, Load)
            and expression.has_identity_indexing
            and all(expression.shape[axis] in (1, shape[axis]) for axis in (1, 2))
        ):
            self._materialise_values(operand)
        expression = self._get_expression(operand)
        return self._define_value(value, build_resampling(expression, y_map, x_map))

    def _fuse_repeat(self, equation: Equation) -> bool:
        (operand,), (value,), factor = equation.inputs, equation.outputs, equation.params["factor"]
        if not self._is_feature_map(value):
            return False
        if len(self._get_segments(operand)) == 1:
            self._materialise_values(operand)
        pixel_grid = self._graph.get_shape(operand)[:3]

        def repeat_segment(segment: ChannelSegment) -> ChannelSegment:
            source = self._materialise_segment(segment, pixel_grid)
            load = Load(source, (*pixel_grid, segment.channel_count))
            return segment._replace(
                expression=build_resampling(load, *[AxisIndexMap(repeat=factor)] * 2)
            )

        self._deferred_values[value] = tuple(map(repeat_segment, self._get_segments(operand)))
        return True

    def _fuse_sum_pool(self, equation: Equation) -> bool:
        factor = equation.params["factor"]
        if factor > 2 or not self._can_subsample(equation):
            return False
        expression = build_sum_pool(self._get_expression(equation.inputs[0]), factor)
        return self._define_value(equation.outputs[0], expression)

    def _fuse_reduction(self, equation: Equation) -> bool:
        (operand,), axes = equation.inputs, tuple(map(int, equation.params["axes"]))
        is_float = self._graph.avals[operand].dtype != bool
        if not (is_float and self._is_feature_map(operand) and axes in REDUCTION_AXES):
            return False
        reduction = equation.name.removeprefix("reduce_")
        expression, shape = self._get_expression(operand), self._graph.get_shape(operand)
        self._schedule_reduction(equation.outputs[0], expression, shape, axes, reduction)
        return True

    def _schedule_reduction(
        self, value: int, expression: Expression, shape: Shape, axes: Shape, reduction: Any = "sum"
    ) -> None:
        """Schedule a partial reduction in a kernel, and its final reduction in XLA."""
        partials_value, result_shape = self._add_value(()), self._graph.get_shape(value)
        store = Store(expression, REDUCTION_AXES[axes], reduction)  # type: ignore[arg-type]
        self._schedule.schedule_store(partials_value, store, shape)
        reduce_fn = getattr(jnp, reduction)
        self._schedule_xla_call(
            lambda partials: reduce_fn(partials, axis=axes).reshape(result_shape),
            [partials_value],
            value,
        )

    def _fuse_convolution(self, equation: Equation) -> bool:
        result_role, geometry = equation.params["result_role"], equation.params["geometry"]
        (value,) = equation.outputs
        operands = dict(zip(get_operand_roles(result_role), equation.inputs, strict=True))
        if get_unsupported_reason(result_role, geometry):
            return False
        weights = operands.pop("kernel", None)  # None for a weight gradient
        if weights is not None:
            self._materialise_values(weights)
        if is_weighted_sum(geometry):
            factors = [*map(self._get_expression, operands.values())]
            if weights is not None:
                factors.append(Load(weights, (1, 1, 1, geometry.input[3])))
            product = Apply("mul", tuple(factors))
            if result_role == "input":
                return self._define_value(value, product)
            axes = (0, 1, 2) if weights is None else (3,)
            self._schedule_reduction(value, product, geometry.input, axes)
            return True
        if weights is not None:
            (feature_map,) = operands.values()
            has_large_overlap = geometry.kernel[0] > MAX_WINDOW_OVERLAP * geometry.stride[0]
            if has_large_overlap or geometry.is_depthwise or self._is_expensive(feature_map):
                self._materialise_values(feature_map)
            if geometry.feature_group_count > 1:
                self._get_expression(feature_map)
            segments = self._get_segments(feature_map)
            if len(self._users[value]) == 1:
                self._epilogue_values.add(value)
        else:
            segments = tuple(
                ChannelSegment(self._get_expression(operand), self._graph.get_shape(operand)[3])
                for operand in operands.values()
            )
        convolution = FusedConvolution(result_role, geometry, segments, weights, equation.scope)
        stores = {value: Store(ConvResult())}
        self._schedule.add_step(FusionGroup(geometry.get_shape(result_role), stores, convolution))
        return True


def is_weighted_sum(geometry: ConvGeometry) -> bool:
    """Return whether `geometry` is a 1×1 convolution to one feature, which needs no matmul."""
    return geometry.is_pointwise and geometry.kernel[3] == 1 and geometry.kernel[2] >= MIN_CHANNELS


def concatenate_segments(aval: Any, *segments: jax.Array) -> jax.Array:
    """Concatenate materialised channel segments into an array of type `aval`."""
    arrays = [segment.reshape(*aval.shape[:3], -1).astype(aval.dtype) for segment in segments]
    return jnp.concatenate(arrays, axis=3)
