"""Layout propagation, which moves the operations between convolutions into the axis order NHWC.

A transposed or reshaped feature map is tracked as a view of an NHWC array. An operation on a view
is applied to that array instead, and its result is a view again. So the transpositions around the
convolutions of an NCHW network cancel, and group norm's reshaped statistics become reductions over
pixels. A view is computed only if an operation with no rule here uses it.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from daft_jax.ops.convolution import convolution_p
from daft_jax.ops.fusion.expression_builders import ELEMENTWISE_PRIMITIVES
from daft_jax.ops.fusion.graph import Equation, ProgramGraph
from daft_jax.ops.geometry import Shape

NHWC = (0, 1, 2, 3)
# The parameters that have an entry for each axis, and the entry of an axis that is left unchanged.
WINDOW_PARAMETERS = {"window_dimensions": 1, "window_strides": 1, "padding": (0, 0)}
POOLING_PARAMETERS = WINDOW_PARAMETERS | {"base_dilation": 1, "window_dilation": 1}
PER_AXIS_PARAMETERS: dict[str, dict[str, Any]] = {
    "reduce_window_max": POOLING_PARAMETERS,
    "reduce_window_sum": POOLING_PARAMETERS,
    "select_and_scatter_add": WINDOW_PARAMETERS,
    "pad": {"padding_config": (0, 0, 0)},
    "slice": {"start_indices": 0, "limit_indices": 1, "strides": 1},
}
AXIS_PARAMETERS = {"concatenate": "dimension", "split": "axis"}


class AxisFactor(NamedTuple):
    """A factor that an axis of a view shares with an axis of its NHWC array."""

    size: int
    view_axis: int
    nhwc_axis: int


class View(NamedTuple):
    """The NHWC graph value `source`, transposed to the axis order `order`, and then reshaped."""

    source: int
    order: tuple[int, ...]


def factorise_axes(
    view_shape: Shape, shape: Shape, order: Sequence[int]
) -> list[AxisFactor] | None:
    """Split a view's axes into factors of single NHWC axes, or return None if none exist."""
    view_ends = list(itertools.accumulate(view_shape, operator.mul))
    nhwc_ends = list(itertools.accumulate((shape[axis] for axis in order), operator.mul))
    factors = []
    for start, end in itertools.pairwise(sorted({1, *view_ends, *nhwc_ends})):
        if end % start:
            return None
        view_axis, position = (int(np.searchsorted(ends, end)) for ends in (view_ends, nhwc_ends))
        factors.append(AxisFactor(end // start, view_axis, order[position]))
    return factors


def get_axis_order(factors: Sequence[AxisFactor]) -> tuple[int, ...]:
    """Return the NHWC axes in the order of `factors`, followed by the axes of size 1."""
    return tuple(dict.fromkeys([*(factor.nhwc_axis for factor in factors), *NHWC]))


class LayoutPropagator:
    """A rewrite rule. Each `_rewrite_*` method returns the new results, or None for no change."""

    def __init__(self, graph: ProgramGraph) -> None:
        self._graph = graph
        self._views: dict[int, View] = {}
        self._batch_sums: dict[int, int] = {}  # the NHWC value that each is the sum over images of

    def __call__(self, equation: Equation) -> Sequence[int] | None:
        graph, name = self._graph, equation.name
        views = [value for value in equation.inputs if value in self._views]
        if graph.has_empty_arrays(equation):
            return None
        is_nhwc = all(self._views[value].source == value for value in views)
        is_reshaping = name in {"transpose", "reshape", "squeeze", "broadcast_in_dim"}
        if is_reshaping and equation.inputs[0] in views:
            if (results := self._rewrite_reshaping(equation)) is not None:
                return results
        elif name == "reduce_sum" and views and equation.params["axes"] == (0,):
            return self._rewrite_reduction(equation)
        elif not is_nhwc:
            if name in ELEMENTWISE_PRIMITIVES:
                return self._rewrite_elementwise(equation)
            if name in {"reduce_sum", "reduce_max"}:
                return self._rewrite_reduction(equation)
            if name in PER_AXIS_PARAMETERS or name in AXIS_PARAMETERS:
                return self._rewrite_axis_parameters(equation)
        is_convolution = name == convolution_p.name and equation.params["result_role"] != "kernel"
        preserves_layout = name in ELEMENTWISE_PRIMITIVES or name in {
            *PER_AXIS_PARAMETERS,
            *AXIS_PARAMETERS,
            "repeat",
            "sum_pool",
        }
        if is_convolution or (preserves_layout and views and is_nhwc):
            for value in equation.outputs:
                if len(graph.get_shape(value)) == 4:
                    self._views[value] = View(value, NHWC)
        return None

    def _get_factors(self, value: int) -> list[AxisFactor] | None:
        if value not in self._views:
            return None
        (source, order), get_shape = self._views[value], self._graph.get_shape
        return factorise_axes(get_shape(value), get_shape(source), order)

    def _add_glue(self, function: Callable[..., Any], operand: int, shape: Shape) -> int:
        aval = self._graph.avals[operand].update(shape=shape)
        return self._graph.add_equation("", [operand], [aval], lambda array: [function(array)])[0]

    def _add_view(self, source: int, order: Sequence[int], shape: Shape) -> int:
        """Return a value of `shape` that is a view of the NHWC value `source`."""
        source_shape = self._graph.get_shape(source)
        self._views[source] = View(source, NHWC)
        moved_axes = [axis for axis in order if source_shape[axis] > 1]
        if shape == source_shape and moved_axes == sorted(moved_axes):
            return source
        value = self._add_glue(
            lambda array: jnp.transpose(array, order).reshape(shape), source, shape
        )
        self._views[value] = View(source, tuple(order))
        return value

    def _rewrite_reshaping(self, equation: Equation) -> Sequence[int] | None:
        operand, params = equation.inputs[0], equation.params
        (source, order), shape = self._views[operand], self._graph.get_shape(equation.outputs[0])
        if equation.name == "transpose":
            if (factors := self._get_factors(operand)) is None:
                return None
            permutation = list(params["permutation"])
            permuted = sorted(factors, key=lambda factor: permutation.index(factor.view_axis))
            order = get_axis_order(permuted)
            if permuted != sorted(factors, key=lambda factor: order.index(factor.nhwc_axis)):
                return None  # it interleaves NHWC axes, or reorders the factors of one
        elif equation.name == "broadcast_in_dim":
            axes = list(params["broadcast_dimensions"])
            if math.prod(shape) != self._graph.avals[operand].size or axes != sorted(axes):
                return None
        elif equation.name == "reshape" and params["dimensions"] is not None:
            return None
        return [self._add_view(source, order, shape)]

    def _convert_operand(
        self, value: int, factors: Sequence[AxisFactor], allows_broadcast: bool = False
    ) -> int:
        """Return in NHWC order a value that broadcasts against a view with `factors`.

        If `allows_broadcast`, axes along which the value is constant may shrink to size 1.
        """
        graph, order = self._graph, get_axis_order(factors)
        if not (view_shape := graph.get_shape(value)):
            return value
        if self._get_factors(value) == factors:
            return self._views[value].source

        def compute_sizes(axes: Sequence[int], is_present: Callable[[AxisFactor], bool]) -> Shape:
            return tuple(
                math.prod(f.size for f in factors if f.nhwc_axis == axis)
                if any(f.nhwc_axis == axis and is_present(f) for f in factors)
                else 1
                for axis in axes
            )

        target_shape = compute_sizes(NHWC, lambda factor: view_shape[factor.view_axis] > 1)
        # Convert what a broadcast reads, which is smaller than its result.
        view_axes = list(range(len(view_shape)))
        while (producer := graph.producers.get(value)) and producer.name == "broadcast_in_dim":
            if (axes := list(producer.params["broadcast_dimensions"])) != sorted(axes):
                break
            value, view_axes = producer.inputs[0], [view_axes[axis] for axis in axes]
        sizes = zip(view_axes, graph.get_shape(value), strict=True)
        varying_axes = {axis for axis, size in sizes if size > 1}
        shape = compute_sizes(NHWC, lambda factor: factor.view_axis in varying_axes)

        def convert_array(array: jax.Array) -> jax.Array:
            array = jnp.reshape(
                array, [f.size if f.view_axis in varying_axes else 1 for f in factors]
            )
            array = jnp.broadcast_to(
                array, [f.size if shape[f.nhwc_axis] > 1 else 1 for f in factors]
            )
            return array.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

        if graph.get_shape(value):
            value = self._add_glue(convert_array, value, shape)
        if graph.get_shape(value) == target_shape or allows_broadcast:
            return value
        return graph.inline_function(lambda array: jnp.broadcast_to(array, target_shape), value)[0]

    def _rewrite_elementwise(self, equation: Equation) -> Sequence[int] | None:
        graph, (result,) = self._graph, equation.outputs
        shape = graph.get_shape(result)
        for operand in equation.inputs:
            if graph.get_shape(operand) == shape and (factors := self._get_factors(operand)):
                source, order = self._views[operand]
                allows_broadcast = equation.name not in {"select_n", "clamp", "add_any"}
                inputs = [
                    source
                    if value == operand
                    else self._convert_operand(value, factors, allows_broadcast)
                    for value in equation.inputs
                ]
                aval = graph.avals[result].update(shape=graph.get_shape(source))
                (value,) = graph.add_equation(
                    equation.name, inputs, [aval], equation.run, equation.params
                )
                return [self._add_view(value, order, shape)]
        return None

    def _rewrite_reduction(self, equation: Equation) -> Sequence[int] | None:
        """Reduce whole NHWC axes first, and then any remaining factors."""
        graph, (operand,), view_axes = self._graph, equation.inputs, equation.params["axes"]
        if not (factors := self._get_factors(operand)):
            return None
        (source, order), result_shape = self._views[operand], graph.get_shape(equation.outputs[0])
        preserved_axes = {f.nhwc_axis for f in factors if f.view_axis not in view_axes}
        touched_axes = {f.nhwc_axis for f in factors if f.view_axis in view_axes}
        reduced_axes, is_sum = touched_axes - preserved_axes, equation.name == "reduce_sum"
        if not touched_axes:
            return [self._add_view(source, order, result_shape)]
        if is_sum and touched_axes == reduced_axes == {0}:
            # Under `vmap`, a parameter's gradient is summed over images, and later over pixels.
            (total,) = graph.inline_function(lambda x: jax.lax.reduce_sum(x, (0,))[None], source)
            self._batch_sums[total] = source
            return [self._add_view(total, order, result_shape)]
        if not {1, 2} & preserved_axes:
            reduced_axes = (reduced_axes | {1, 2}) - {3}
            if is_sum and source in self._batch_sums:
                source, reduced_axes = self._batch_sums[source], reduced_axes | {0}
        if not reduced_axes:
            return None
        reduce_fn = jax.lax.reduce_sum if is_sum else jax.lax.reduce_max
        remaining = [factor for factor in factors if factor.nhwc_axis not in reduced_axes]

        def reduce_array(array: jax.Array) -> jax.Array:
            axes = tuple(sorted(reduced_axes))
            partials = jnp.expand_dims(reduce_fn(array, axes), axes).transpose(order)
            partials = partials.reshape([factor.size for factor in remaining])
            axes = tuple(i for i, factor in enumerate(remaining) if factor.view_axis in view_axes)
            return reduce_fn(partials, axes).reshape(result_shape)

        return graph.inline_function(reduce_array, source)

    def _rewrite_axis_parameters(self, equation: Equation) -> Sequence[int] | None:
        """Permute the parameters of an operation whose arrays' axes are NHWC axes or of size 1."""
        graph, name = self._graph, equation.name
        factors = next(filter(None, map(self._get_factors, reversed(equation.inputs))), [])
        axes = {factor.view_axis: factor.nhwc_axis for factor in factors}
        if not factors or len(set(axes.values())) != len(factors):
            return None
        params = dict(equation.params)
        if name in AXIS_PARAMETERS:
            if (axis := params[AXIS_PARAMETERS[name]]) not in axes:
                return None
            params[AXIS_PARAMETERS[name]] = axes[axis]
        for key, default in PER_AXIS_PARAMETERS.get(name, {}).items():
            if (entries := params[key]) is None:
                continue
            if any(entry != default for axis, entry in enumerate(entries) if axis not in axes):
                return None
            by_axis = {nhwc_axis: entries[axis] for axis, nhwc_axis in axes.items()}
            params[key] = tuple(by_axis.get(axis, default) for axis in NHWC)

        def resize_factors(value: int) -> list[AxisFactor]:
            shape = graph.get_shape(value)
            resized = (f._replace(size=shape[f.view_axis]) for f in factors if shape)
            return [factor for factor in resized if factor.size != 1]

        def permute_aval(value: int) -> Any:
            sizes = {factor.nhwc_axis: factor.size for factor in resize_factors(value)}
            return graph.avals[value].update(shape=tuple(sizes.get(axis, 1) for axis in NHWC))

        inputs = [self._convert_operand(value, resize_factors(value)) for value in equation.inputs]
        results = graph.add_equation(
            name,
            inputs,
            map(permute_aval, equation.outputs),
            lambda *arrays: equation.run(*arrays, **params),
            params,
        )
        return [
            self._add_view(result, get_axis_order(factors), graph.get_shape(value))
            for result, value in zip(results, equation.outputs, strict=True)
        ]
