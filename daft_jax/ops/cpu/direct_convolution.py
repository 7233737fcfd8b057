"""Direct convolution kernels. A tile is a strip of pixels in one output row."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import override

import jax
import jax.numpy as jnp

from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value
from daft_jax.ops.cpu.convolution_kernel import ConvolutionKernel, PanelWork
from daft_jax.ops.cpu.cost_model import MAX_GATHER_FLOATS
from daft_jax.ops.cpu.epilogue import EpilogueKernel, TilePixel
from daft_jax.ops.cpu.kernel import KernelBuffers, ceil_div, round_up
from daft_jax.ops.cpu.microkernel import Accumulators
from daft_jax.ops.cpu.tiling import TileOrigin, TileReader

MIN_PIXELS_PER_WEIGHT = 96  # with less reuse, uncached weights stall; cached ones need half


class DirectConvolution(ConvolutionKernel):
    """Direct convolution. The register block is part of a strip's pixels by a panel's features."""

    @property
    @override
    def panel_floats(self) -> int:
        return math.prod(self.tiling.geometry.kernel[:3]) * self.panel_width

    @functools.cached_property
    @override
    def group_size(self) -> int:
        strip_width = self.tiling.tile_shape[1]
        pixel_count = MIN_PIXELS_PER_WEIGHT // (2 if self.has_cached_weights else 1)
        tile_floats = max(self.window_stride, strip_width * self.tiling.geometry.kernel[3] // 4)
        return self.balance_group_size(
            max(MAX_GATHER_FLOATS // tile_floats, ceil_div(pixel_count, strip_width))
        )

    @property
    @override
    def window_stride(self) -> int:
        return round_up(math.prod(self.tiling.window_shape) * self.channels, self.lanes)

    @property
    @override
    def scratch_sizes(self) -> Sequence[int]:
        windows_size = self.group_size * self.window_stride + self.lanes
        return windows_size, self.tiling.tile_shape[1] * self.panel_width

    @property
    def blocks_per_strip(self) -> int:
        return self.tiling.tile_shape[1] // self.plan.block.rows

    @property
    def filter_row_floats(self) -> int:
        """The number of contiguous input floats that one filter row covers."""
        return self.tiling.geometry.kernel[1] * self.channels

    @property
    def lhs_offsets(self) -> list[int]:
        """The offset of each output pixel's first input within a window row."""
        pixel_stride = self.tiling.geometry.stride[1] * self.channels
        return [pixel * pixel_stride for pixel in range(self.plan.block.rows)]

    @override
    def gather_window(
        self, reader: TileReader, origin: TileOrigin, destination: FloatPointer
    ) -> int:
        reader.copy_pixels(origin, self.tiling.window_shape, destination, self.channels)
        return reader.channel_count

    @override
    def multiply_panel(
        self, builder: KernelBuilder, buffers: KernelBuffers, work: PanelWork
    ) -> Iterator[Value]:
        (windows, products), (rows, columns) = buffers.scratch, self.tiling.window_shape
        block_rows, pixel_stride = (
            self.plan.block.rows,
            self.tiling.geometry.stride[1] * self.channels,
        )
        for tile in builder.emit_for(work.tile_count):
            for block_index in builder.emit_for(self.blocks_per_strip):
                builder.clobber_vector_registers()
                accumulators, pixel = (
                    Accumulators(builder, self.plan.block),
                    block_index * block_rows,
                )
                window = windows + (tile * self.window_stride + pixel * pixel_stride)
                step = tile * self.blocks_per_strip + block_index
                for row in builder.emit_for(rows):
                    lhs = window + row * columns * self.channels
                    self.emit_filter_row(builder, accumulators, lhs, work.weights, row, step)
                self.store_accumulators(builder, accumulators, products + pixel * self.panel_width)
            yield tile

    def emit_filter_row(
        self,
        builder: KernelBuilder,
        accumulators: Accumulators,
        lhs: FloatPointer,
        weights: FloatPointer,
        row: Index,
        block_step: Value,
    ) -> None:
        """Accumulate the products of one filter row with the window row `lhs`."""
        width, row_count = self.panel_width, self.tiling.window_shape[0]
        term_count = self.filter_row_floats
        for term in builder.emit_for(term_count):
            accumulators.add_outer_product(
                lhs + term, self.lhs_offsets, weights + (row * term_count + term) * width
            )
            step = (block_step * row_count + row) * term_count + term
            next_panel = weights + self.panel_floats
            self.prefetch_weights(
                next_panel, step, ceil_div(width, self.group_size * self.blocks_per_strip)
            )

    def store_accumulators(
        self, builder: KernelBuilder, accumulators: Accumulators, products: FloatPointer
    ) -> None:
        accumulators.store(products, self.panel_width)

    @override
    def iter_pixels(
        self,
        builder: KernelBuilder,
        products: FloatPointer,
        tile: Value,
        feature_offset: Index,
        width: Index,
    ) -> Iterator[TilePixel]:
        for x in builder.emit_for(width):
            yield 0, x, products.load(x * self.panel_width + feature_offset)


class DotConvolution(DirectConvolution):
    """Direct convolution for very few features, vectorised along the filter rows.

    Each accumulator is a dot product for one pixel and feature, whose lanes are summed at the end.
    """

    @override
    def pack_weights(self, weights: jax.Array) -> jax.Array:
        filter_rows = weights.reshape(len(weights), self.filter_row_floats, -1).swapaxes(1, 2)
        return jnp.pad(filter_rows, [(0, 0), (0, 0), (0, -self.filter_row_floats % self.lanes)])

    pack_transposed_weights = EpilogueKernel.pack_transposed_weights

    @property
    @override
    def panel_width(self) -> int:
        return self.lanes

    @override
    def emit_filter_row(
        self,
        builder: KernelBuilder,
        accumulators: Accumulators,
        lhs: FloatPointer,
        weights: FloatPointer,
        row: Index,
        block_step: Value,
    ) -> None:
        feature_count = self.plan.block.vectors
        row_stride = round_up(self.filter_row_floats, self.lanes)
        for offset in builder.emit_for(self.filter_row_floats, self.lanes, unroll=4):
            mask = builder.emit_tail_mask(offset, self.filter_row_floats)
            rhs_vectors = [
                weights.load((row * feature_count + feature) * row_stride + offset)
                for feature in range(feature_count)
            ]
            for pixel_sums, lhs_offset in zip(accumulators.rows, self.lhs_offsets, strict=True):
                lhs_vector = lhs.load(lhs_offset + offset, mask)
                for accumulator, rhs_vector in zip(pixel_sums, rhs_vectors, strict=True):
                    accumulator.value += lhs_vector * rhs_vector

    @override
    def store_accumulators(
        self, builder: KernelBuilder, accumulators: Accumulators, products: FloatPointer
    ) -> None:
        for pixel, pixel_sums in enumerate(accumulators.rows):
            vector = builder.emit_constant(0)
            for feature, accumulator in reversed(list(enumerate(pixel_sums))):
                lane_sum = builder.emit_lane_reduction("sum", accumulator.value)
                vector = builder.emit_select(builder.emit_lane_mask(feature + 1), lane_sum, vector)
            products.store(pixel * self.lanes, vector)
