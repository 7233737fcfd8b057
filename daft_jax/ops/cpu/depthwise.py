"""Kernels for depthwise convolutions, which filter each channel separately.

A tile is a strip of pixels in one output row, and a vector holds adjacent channels. The kernels
read their input in place, since no gathered window would be reused by another feature.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

import jax
import jax.numpy as jnp

from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value, Variable
from daft_jax.ops.cpu.cost_model import ConvPlan
from daft_jax.ops.cpu.epilogue import EpilogueKernel, TilePixel
from daft_jax.ops.cpu.expression_codegen import ExpressionEmitter, VectorIndex
from daft_jax.ops.cpu.kernel import Kernel, KernelBuffers, ceil_div, round_up
from daft_jax.ops.cpu.tiling import Tiling
from daft_jax.ops.expressions import Expression
from daft_jax.ops.geometry import Shape

WORK_ITEMS_PER_WORKER = 4


def iter_strip_taps(
    builder: KernelBuilder,
    operands: Sequence[FloatPointer],
    expression: Expression,
    tiling: Tiling,
    row_start: VectorIndex,
) -> Iterator[tuple[int, int, Value]]:
    """Yield (output pixel, filter column, input vector) for each product in one window row."""
    geometry, strip_width = tiling.geometry, tiling.tile_shape[1]
    for column in range(tiling.window_shape[1]):
        x = row_start.x + column * geometry.dilation
        is_in_bounds: Value | bool = True
        if tiling.can_exceed_input_width(column):
            unclamped_x, x = x, builder.emit_clamp(builder.as_integer(x), geometry.input[2])
            is_in_bounds = x.emit_compare("==", unclamped_x)
        emitter = ExpressionEmitter(builder, operands, row_start._replace(x=x))
        vector = builder.emit_select(is_in_bounds, emitter.emit_floats(expression), 0)
        for pixel in range(strip_width):
            if 0 <= (tap := column - pixel * geometry.stride[1]) < geometry.kernel[1]:
                yield pixel, tap, vector


def iter_window_rows(
    builder: KernelBuilder, tiling: Tiling, tile_index: Value, channel: Index
) -> Iterator[tuple[Index, VectorIndex]]:
    """Loop over the window rows that lie in the input, yielding each filter row and its start."""
    geometry, origin = tiling.geometry, tiling.emit_window_origin(tile_index)
    mask = builder.emit_tail_mask(channel, geometry.input[3])
    for row in builder.emit_for(geometry.kernel[0]):
        y = origin.y + row * geometry.dilation
        with builder.emit_if((y >= 0) & (y < geometry.input[1])):
            yield row, VectorIndex(origin.image, y, origin.x, channel, mask)


def iter_tiles(
    builder: KernelBuilder, tiling: Tiling, work_item: Value, work_item_count: int
) -> Iterator[Value]:
    """Loop over the tiles of one of `work_item_count` contiguous ranges."""
    start, stop = ((work_item + end) * tiling.tile_count // work_item_count for end in (0, 1))
    for tile in builder.emit_for(stop - start):
        yield start + tile


class DepthwiseConvolution(EpilogueKernel):
    """The forward convolution and the input gradient. The last operand is the padded filter."""

    @override
    def pack_weights(self, weights: jax.Array) -> jax.Array:
        return jnp.pad(weights, [*[(0, 0)] * 3, (0, -weights.shape[3] % self.lanes)])

    @property
    @override
    def work_item_count(self) -> int:
        return min(self.tiling.tile_count, WORK_ITEMS_PER_WORKER * self.target.worker_count)

    @property
    @override
    def scratch_sizes(self) -> Sequence[int]:
        return (self.tiling.tile_shape[1] * self.lanes,)

    @override
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        tiling, operands, (products,) = self.tiling, buffers.operands, buffers.scratch
        (_, columns, _, features), strip_width = tiling.geometry.kernel, tiling.tile_shape[1]
        tap_stride, expression = round_up(features, self.lanes), self.segments[0].expression

        def iter_pixels(width: Index) -> Iterator[TilePixel]:
            for x in builder.emit_for(width):
                yield 0, x, products.load(x * self.lanes)

        for tile in iter_tiles(builder, tiling, work_item, self.work_item_count):
            for feature in builder.emit_for(builder.as_integer(features), self.lanes):
                channel = feature % round_up(tiling.geometry.input[3], self.lanes)
                channel = feature if self.upsampling == (1, 1) else channel
                sums = [Variable(builder.emit_constant(0)) for _ in range(strip_width)]
                for row, row_start in iter_window_rows(builder, tiling, tile, channel):
                    weights = operands[-1] + (row * columns * tap_stride + feature)
                    taps = iter_strip_taps(builder, operands, expression, tiling, row_start)
                    for pixel, tap, vector in taps:
                        sums[pixel].value += vector * weights.load(tap * tap_stride)
                for pixel, total in enumerate(sums):
                    products.store(pixel * self.lanes, total.value)
                self.emit_epilogue(builder, buffers, tile, feature, iter_pixels)


@dataclass(frozen=True)
class DepthwiseGradient(Kernel):
    """The weight gradient: `[work items, rows, columns, 1, padded channels]` partial sums."""

    plan: ConvPlan
    input_expression: Expression
    cotangent_expression: Expression

    def __str__(self) -> str:
        geometry = self.plan.tiling.geometry
        return f"gradient {geometry.kernel} from {geometry.output} by {self.plan}"

    @property
    @override
    def work_item_count(self) -> int:
        return min(ceil_div(self.plan.tiling.tile_count, 16), 2 * self.target.worker_count)

    @property
    @override
    def cycles(self) -> float:
        return self.plan.cycles

    @property
    @override
    def result_shapes(self) -> Sequence[Shape]:
        *taps, channels = self.plan.tiling.geometry.kernel
        return [(self.work_item_count, *taps, round_up(channels, self.lanes))]

    @override
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        tiling, operands, (_, *filter_shape) = (
            self.plan.tiling,
            buffers.operands,
            *self.result_shapes,
        )
        (_, columns, _, tap_stride), channels = filter_shape, tiling.geometry.kernel[3]
        result = buffers.results[0] + work_item * math.prod(filter_shape)
        for offset in builder.emit_for(math.prod(filter_shape), self.lanes):
            result.store(offset, builder.emit_constant(0))
        reader = tiling.create_reader(builder, operands, self.cotangent_expression, "output")
        for tile in iter_tiles(builder, tiling, work_item, self.work_item_count):
            origin = tiling.emit_tile_origin(tile)
            for channel in builder.emit_for(channels, self.lanes):
                cotangents = reader.load_strip(origin, tiling.tile_shape[1], channel)
                for row, row_start in iter_window_rows(builder, tiling, tile, channel):
                    row_sums = result + (row * columns * tap_stride + channel)
                    sums = [row_sums.load(tap * tap_stride) for tap in range(columns)]
                    for pixel, tap, vector in iter_strip_taps(
                        builder, operands, self.input_expression, tiling, row_start
                    ):
                        sums[tap] += vector * cotangents[pixel]
                    for tap, total in enumerate(sums):
                        row_sums.store(tap * tap_stride, total)
