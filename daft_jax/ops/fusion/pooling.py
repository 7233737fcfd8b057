"""Decomposition of pooling, its gradient and padding into operations that the planner can fuse."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from daft_jax.ops.expressions import AxisIndexMap
from daft_jax.ops.fusion.graph import Equation, ProgramGraph
from daft_jax.ops.geometry import Shape, is_vectorisable

MAX_WINDOW_AREA = 25  # a larger window has too many terms for one expression

take_pixels_p = Primitive("take_pixels")
take_pixels_p.def_abstract_eval(
    lambda x, *, index_maps, sizes: x.update(shape=(x.shape[0], *sizes, x.shape[3]))
)


def take_pixels(x: Any, index_maps: Sequence[AxisIndexMap], sizes: Sequence[int]) -> Any:
    """Resample `x` to the height and width `sizes`. Indices are clamped to its edges."""
    return take_pixels_p.bind(x, index_maps=tuple(index_maps), sizes=tuple(sizes))


def take_pixels_with_indices(x: Any, *, index_maps: Sequence[AxisIndexMap], sizes: Shape) -> Any:
    """Implement `take_pixels` for a NumPy or JAX array."""
    for axis, index_map, size in zip((1, 2), index_maps, sizes, strict=True):
        x = x.take(index_map.compute_indices(size), axis, mode="clip")
    return x


mlir.register_lowering(take_pixels_p, mlir.lower_fun(take_pixels_with_indices, False))


def build_pixel_mask(y_mask: np.ndarray, x_mask: np.ndarray) -> np.ndarray:
    return np.outer(y_mask, x_mask)[None, :, :, None]


class PoolingWindow(NamedTuple):
    """The size, stride and padding of a window along y and x."""

    sizes: Shape
    strides: Shape
    padding: tuple[tuple[int, int], ...]

    def compute_output_sizes(self, input_shape: Shape) -> list[int]:
        axes = zip(input_shape[1:3], *self, strict=True)
        return [(length + sum(pair) - size) // stride + 1 for length, size, stride, pair in axes]

    def list_index_maps(self) -> list[list[AxisIndexMap]]:
        """Return the index maps from an output pixel to each element of its window."""
        return [
            [
                AxisIndexMap(stride, offset - before)
                for offset, stride, (before, _) in zip(offsets, *self[1:], strict=True)
            ]
            for offsets in itertools.product(*map(range, self.sizes))
        ]

    def take_elements(self, x: jax.Array) -> list[jax.Array]:
        """Return one array per window element, in row-major order. Padding repeats the edge."""
        sizes = self.compute_output_sizes(x.shape)
        return [take_pixels(x, index_maps, sizes) for index_maps in self.list_index_maps()]


def pad_pixels(x: jax.Array, fill_value: Any, config: Sequence[Sequence[int]]) -> jax.Array:
    """Apply `lax.pad` along y and x. `config` has their `(low, high, interior)` padding."""
    index_maps, masks = [], []
    for size, (low, high, interior) in zip(x.shape[1:3], config, strict=True):
        positions = np.arange(-low, (size - 1) * (interior + 1) + 1 + high)
        masks.append(np.isin(positions, np.arange(size) * (interior + 1)))
        index_maps.append(AxisIndexMap(1, -low, interior + 1))
    pixels = take_pixels(x, index_maps, [len(mask) for mask in masks])
    return jnp.where(build_pixel_mask(*masks), pixels, fill_value)


def compute_sum_pool(window: PoolingWindow, x: jax.Array) -> jax.Array:
    if np.any(window.padding):
        x = pad_pixels(x, 0, [(*pair, 0) for pair in window.padding])
    return functools.reduce(jnp.add, window._replace(padding=((0, 0),) * 2).take_elements(x))


def compute_max_pool(window: PoolingWindow, x: jax.Array) -> jax.Array:
    return functools.reduce(jnp.maximum, window.take_elements(x))


def compute_max_pool_gradient(
    window: PoolingWindow, cotangent: jax.Array, x: jax.Array, maxima: jax.Array
) -> jax.Array:
    """Add each window's cotangent to the first of its maxima in row-major order, as XLA does."""
    (height, width), output_sizes = x.shape[1:3], maxima.shape[1:3]
    # Pixel IDs are unique within the windows that can contain one pixel, and exact in float32.
    y_period, x_period = (2 * (size + stride) for size, stride in zip(*window[:2], strict=True))
    y_ids, x_ids = np.arange(height) % y_period * x_period, np.arange(width) % x_period
    pixel_ids = np.add.outer(y_ids, x_ids).astype(np.float32)[None, :, :, None]
    elements = list(zip(window.take_elements(x), window.list_index_maps(), strict=True))
    argmax: Any = None
    for element, index_maps in reversed(elements):
        ids = take_pixels_with_indices(pixel_ids, index_maps=index_maps, sizes=output_sizes)
        argmax = ids if argmax is None else jnp.where(element == maxima, ids, argmax)
    argmax, terms = jnp.broadcast_to(argmax, maxima.shape), []
    overlaps = [math.ceil(size / stride) for size, stride in zip(*window[:2], strict=True)]
    for offsets in itertools.product(*map(range, overlaps)):
        index_maps = [
            AxisIndexMap(1, before - offset * stride, stride)
            for offset, stride, (before, _) in zip(offsets, *window[1:], strict=True)
        ]
        has_window = [
            np.isin(index_map.compute_indices(size), np.arange(output_size))
            for index_map, size, output_size in zip(
                index_maps, (height, width), output_sizes, strict=True
            )
        ]
        expected_ids = np.where(build_pixel_mask(*has_window), pixel_ids, np.float32(-1))
        is_argmax = take_pixels(argmax, index_maps, (height, width)) == expected_ids
        terms.append(jnp.where(is_argmax, take_pixels(cotangent, index_maps, (height, width)), 0))
    return functools.reduce(jnp.add, terms)


def match_window(params: Any) -> PoolingWindow | None:
    """Return the window of a pooling equation, if it is undilated and spans only y and x."""
    sizes, strides = (
        tuple(map(int, params[key])) for key in ("window_dimensions", "window_strides")
    )
    padding = tuple((int(before), int(after)) for before, after in params["padding"])
    dilations = {*params.get("base_dilation", [1]), *params.get("window_dilation", [1])}
    if (sizes[::3], strides[::3], padding[::3], dilations) != ((1, 1), (1, 1), ((0, 0),) * 2, {1}):
        return None
    # Repeating the edge needs a real pixel in every window.
    if not all(0 <= pad < size for size, pair in zip(sizes, padding, strict=True) for pad in pair):
        return None
    return PoolingWindow(sizes[1:3], strides[1:3], padding[1:3])


class PoolingRewriter:
    """A rewrite rule for pooling and padding of the NHWC feature maps of one batch size."""

    def __init__(self, graph: ProgramGraph, batch_sizes: set[int]) -> None:
        self._graph, self._batch_sizes = graph, batch_sizes
        self._maxima: dict[tuple[PoolingWindow, int], int] = {}  # shared with the gradient

    def __call__(self, equation: Equation) -> Sequence[int] | None:
        graph, name, params = self._graph, equation.name, equation.params
        if name not in {"pad", "reduce_window_max", "reduce_window_sum", "select_and_scatter_add"}:
            return None
        operand = equation.inputs[name == "select_and_scatter_add"]
        aval = graph.avals[operand]
        is_feature_map = is_vectorisable(aval.shape) and aval.shape[0] in self._batch_sizes
        if not is_feature_map or aval.dtype != np.float32 or graph.has_empty_arrays(equation):
            return None
        if name == "pad":
            config = np.array(params["padding_config"])
            if config[::3].any():
                return None
            pad_fn = functools.partial(pad_pixels, config=config[1:3].tolist())
            return graph.inline_function(pad_fn, *equation.inputs)
        if (window := match_window(params)) is None:
            return None
        is_global = window.sizes == aval.shape[1:3] and not np.any(window.padding)
        if is_global and name != "select_and_scatter_add":
            reduce_fn = jnp.max if name == "reduce_window_max" else jnp.sum
            return graph.inline_function(lambda x: reduce_fn(x, (1, 2), keepdims=True), operand)
        if math.prod(window.sizes) > MAX_WINDOW_AREA:
            return None
        if name == "reduce_window_sum":
            return graph.inline_function(functools.partial(compute_sum_pool, window), operand)
        if name == "reduce_window_max":
            return [self._add_max_pool(window, operand)]
        if params["select_prim"].name != "ge":
            return None
        gradient_fn = functools.partial(compute_max_pool_gradient, window)
        maxima = self._add_max_pool(window, operand)
        return graph.inline_function(gradient_fn, *equation.inputs, maxima)

    def _add_max_pool(self, window: PoolingWindow, operand: int) -> int:
        if (window, operand) not in self._maxima:
            pool_fn = functools.partial(compute_max_pool, window)
            (self._maxima[window, operand],) = self._graph.inline_function(pool_fn, operand)
        return self._maxima[window, operand]
