"""Winograd convolution kernels, which operate on square tiles."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, override

from daft_jax.ops.cpu import winograd
from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value
from daft_jax.ops.cpu.convolution_kernel import ConvolutionKernel, PanelWork
from daft_jax.ops.cpu.epilogue import TilePixel
from daft_jax.ops.cpu.kernel import KernelBuffers, ceil_div, pad_stride, round_up
from daft_jax.ops.cpu.microkernel import Accumulators
from daft_jax.ops.cpu.prefetch import StreamPrefetcher, collect_loaded_arrays
from daft_jax.ops.cpu.tiling import TileOrigin, TileReader
from daft_jax.ops.cpu.weight_packing import emit_filter_transform

MIN_TILES_PER_WEIGHT = 24  # with less reuse, loading uncached weights stalls the arithmetic
SHARED_CACHE_FLOATS = 2**23  # larger weights come from main memory, and need twice the reuse
MAX_PAGES_PER_POSITION = 192  # beyond this, TLB misses cost more than the multiplications


class WindowLayout(NamedTuple):
    """The strides of the buffer of transformed windows."""

    tile_stride: int
    vector_stride: int
    position_stride: int

    def compute_offset(self, tile: Index, vector: Index, position: Index) -> Index:
        return (
            tile * self.tile_stride + vector * self.vector_stride + position * self.position_stride
        )


class WinogradConvolution(ConvolutionKernel):
    """Winograd convolution: one matrix multiplication of tiles by features per window position.

    Products, and by default windows, have the layout `[tiles, vectors, positions]`, so the
    transforms access them sequentially. The microkernel's accesses are strided instead, and its
    arithmetic hides their latency.
    """

    @property
    def position_count(self) -> int:
        return math.prod(self.tiling.window_shape)

    @property
    @override
    def panel_floats(self) -> int:
        return self.position_count * self.channels * self.panel_width

    @functools.cached_property
    @override
    def group_size(self) -> int:
        rows = self.plan.block.rows
        exceeds_cache = self.panel_count * self.panel_floats > SHARED_CACHE_FLOATS
        min_size = rows if self.has_cached_weights else MIN_TILES_PER_WEIGHT * (1 + exceeds_cache)
        return round_up(self.balance_group_size(round_up(min_size, rows)), rows)

    @property
    def blocks_per_group(self) -> int:
        return self.group_size // self.plan.block.rows

    @property
    def vector_sizes(self) -> list[int]:
        """The number of channels in each gathered vector. Every segment starts a new vector."""
        return [
            min(segment.channel_count - start, self.lanes)
            for segment in self.segments
            for start in range(0, segment.channel_count, self.lanes)
        ]

    @property
    def vector_stride(self) -> int:
        """The floats in a transformed window, for one vector of channels or features."""
        return pad_stride(self.position_count * self.lanes)

    @functools.cached_property
    def layout(self) -> WindowLayout:
        """The window layout: tile-major, or position-major if a position spans too many pages."""
        vector_count = len(self.vector_sizes)
        page_count = self.group_size * vector_count
        if page_count <= MAX_PAGES_PER_POSITION or self.plan.algorithm == "few tiles":
            tile_stride = pad_stride(vector_count * self.vector_stride)
            return WindowLayout(tile_stride, self.vector_stride, self.lanes)
        tile_stride = pad_stride(vector_count * self.lanes)
        return WindowLayout(tile_stride, self.lanes, pad_stride(self.group_size * tile_stride))

    @property
    @override
    def window_stride(self) -> int:
        return self.layout.tile_stride

    @property
    def product_stride(self) -> int:
        """The floats of products per tile."""
        return pad_stride(self.plan.block.vectors * self.vector_stride)

    @property
    def lhs_offsets(self) -> list[int]:
        """The offset of the window of each row of the register block."""
        return [row * self.window_stride for row in range(self.plan.block.rows)]

    @property
    @override
    def scratch_sizes(self) -> Sequence[int]:
        windows_size = max(
            self.group_size * self.layout.tile_stride,
            self.position_count * self.layout.position_stride,
        )
        return windows_size, self.group_size * self.product_stride

    @override
    def gather_window(
        self, reader: TileReader, origin: TileOrigin, destination: FloatPointer
    ) -> int:
        reader.transform_pixels(origin, self.tiling.matrices.input, destination, self.layout[1:])
        return ceil_div(reader.channel_count, self.lanes) * self.layout.vector_stride

    def iter_channel_vectors(self, builder: KernelBuilder) -> Iterator[tuple[Index, Index, int]]:
        """Loop over the gathered vectors, yielding (index, first channel, channel count)."""
        vector = channel = 0
        for size, equal_sizes in itertools.groupby(self.vector_sizes):
            run_length = len(list(equal_sizes))
            for index in builder.emit_for(run_length):
                yield vector + index, channel + index * size, size
            vector, channel = vector + run_length, channel + run_length * size

    @override
    def multiply_panel(
        self, builder: KernelBuilder, buffers: KernelBuffers, work: PanelWork
    ) -> Iterator[Value]:
        (windows, products), block, width = buffers.scratch, self.plan.block, self.panel_width
        position_count, block_count = self.position_count, self.blocks_per_group
        vector_count = len(self.vector_sizes)
        expressions = (source.expression for source in self.segments + self.stores)
        arrays = collect_loaded_arrays(buffers.operands, expressions)
        arrays += zip(buffers.results, self.result_shapes, strict=True)
        step_count = self.panels_per_work_item * position_count * block_count * vector_count
        prefetcher = StreamPrefetcher(
            arrays, self.tiling, work.first_tile, self.group_size, step_count
        )
        for position in builder.emit_for(position_count):
            rhs = work.weights + position * self.channels * width
            position_offset = position * self.lanes
            for tile in builder.emit_for(work.tile_count, block.rows):
                accumulators, block_index = Accumulators(builder, block), tile // block.rows
                matmul_index = work.panel_index * position_count + position
                block_step = matmul_index * block_count + block_index
                for vector, channel, term_count in self.iter_channel_vectors(builder):
                    prefetcher.emit_step(block_step * vector_count + vector)
                    lhs = windows + self.layout.compute_offset(tile, vector, position)
                    for term in builder.emit_for(term_count):
                        accumulators.add_outer_product(
                            lhs + term, self.lhs_offsets, rhs + (channel + term) * width
                        )
                        step = block_index * self.channels + channel + term
                        next_rhs = rhs + self.channels * width
                        self.prefetch_weights(next_rhs, step, ceil_div(width, block_count))
                destination = products + (tile * self.product_stride + position_offset)
                accumulators.store(destination, self.product_stride, self.vector_stride)
        return builder.emit_for(work.tile_count)

    @override
    def iter_pixels(
        self,
        builder: KernelBuilder,
        products: FloatPointer,
        tile: Value,
        feature_offset: Index,
        width: Index,
    ) -> Iterator[TilePixel]:
        size, matrix = self.tiling.window_shape[0], self.tiling.matrices.output
        offset = tile * self.product_stride + feature_offset // self.lanes * self.vector_stride
        source = products + offset

        def load_column(x: Index) -> list[Value]:
            return [source.load((y * size + x) * self.lanes) for y in range(size)]

        for y, vectors in winograd.transform_tile(builder, matrix, load_column):
            for x, vector in enumerate(vectors):
                yield y, x, vector


class FewTilesConvolution(WinogradConvolution):
    """Winograd convolution that transforms the weights on the fly, one channel vector at a time.

    With few tiles, reading the weights dominates the cost, and transformed weights are up to seven
    times as large as untransformed ones.
    """

    @property
    def channel_floats(self) -> int:
        """The floats per input channel in a panel."""
        return math.prod(self.tiling.geometry.kernel[:2]) * self.panel_width

    @property
    @override
    def panel_floats(self) -> int:
        return self.channels * self.channel_floats

    @functools.cached_property
    @override
    def group_size(self) -> int:
        return round_up(self.tiling.tile_count, self.plan.block.rows)

    @property
    def position_stride(self) -> int:
        """The stride between window positions in the buffer of transformed weights."""
        return pad_stride(self.lanes * self.panel_width)

    @property
    @override
    def scratch_sizes(self) -> Sequence[int]:
        return *super().scratch_sizes, self.position_count * self.position_stride

    @override
    def multiply_panel(
        self, builder: KernelBuilder, buffers: KernelBuffers, work: PanelWork
    ) -> Iterator[Value]:
        (windows, products, transformed_weights), block = buffers.scratch, self.plan.block
        width, matrix = self.panel_width, self.tiling.matrices.filter
        block_count = self.blocks_per_group
        product_strides = self.product_stride, self.vector_stride
        step_floats = ceil_div(self.channel_floats, self.position_count * block_count)
        for offset in builder.emit_for(self.scratch_sizes[1], self.lanes):
            products.store(offset, builder.emit_constant(0))
        for vector, channel, term_count in self.iter_channel_vectors(builder):
            weights = work.weights + channel * self.channel_floats
            for term in builder.emit_for(term_count):
                for offset in builder.emit_for(width, self.lanes):
                    source = weights + (term * self.channel_floats + offset)
                    destination = transformed_weights + (term * width + offset)
                    emit_filter_transform(matrix, source, width, destination, self.position_stride)
            for position in builder.emit_for(self.position_count):
                rhs = transformed_weights + position * self.position_stride
                position_offset = position * self.lanes
                for block_index in builder.emit_for(block_count):
                    tile = block_index * block.rows
                    lhs = windows + self.layout.compute_offset(tile, vector, position)
                    block_sums = products + (tile * self.product_stride + position_offset)
                    accumulators = Accumulators(builder, block, block_sums, *product_strides)
                    for term in builder.emit_for(term_count):
                        accumulators.add_outer_product(
                            lhs + term, self.lhs_offsets, rhs + term * width
                        )
                        step = (position * block_count + block_index) * term_count + term
                        next_weights = weights + term_count * self.channel_floats
                        self.prefetch_weights(next_weights, step, step_floats)
                    accumulators.store(block_sums, *product_strides)
        return builder.emit_for(work.tile_count)
