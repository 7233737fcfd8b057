"""Weight gradient kernels, which sum each input window times its output's cotangent."""

import abc
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

from daft_jax.ops.cpu import winograd
from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value
from daft_jax.ops.cpu.cost_model import ConvPlan
from daft_jax.ops.cpu.kernel import (
    CACHE_LINE_FLOATS,
    Kernel,
    KernelBuffers,
    ceil_div,
    pad_stride,
    round_up,
)
from daft_jax.ops.cpu.microkernel import Accumulators
from daft_jax.ops.cpu.prefetch import StreamPrefetcher, collect_loaded_arrays
from daft_jax.ops.cpu.tiling import TileReader, Tiling
from daft_jax.ops.expressions import Expression
from daft_jax.ops.geometry import Shape

MAX_PARTITION_CHANNELS = 128  # limits both the channels and the features of a filter partition
# The tiles (Winograd) or pixels (direct) accumulated between loading and storing a register block.
GROUP_TILES, GROUP_PIXELS = 32, 128


@dataclass(frozen=True)
class WeightGradientKernel(Kernel):
    """Base class of the weight gradient kernels.

    A work item accumulates one partition of the filter over one shard of the tiles, a tile group at
    a time. Its partial sums have the layout `[planes, panels, rows, panel_width]`, where the
    subclass defines planes and rows. The result is `[shards, feature groups, *filter shape]`,
    which the caller sums over shards. The summation order is fixed, so the result does not depend
    on which worker runs a work item.
    """

    plan: ConvPlan
    input_expression: Expression
    cotangent_expression: Expression
    feature_group_count: int = 1

    def __str__(self) -> str:
        geometry = self.tiling.geometry
        return f"gradient {geometry.kernel} from {geometry.output} by {self.plan}"

    @property
    @abc.abstractmethod
    def accumulator_shape(self) -> tuple[int, int]:
        """The number of planes of partial sums, and the number of rows per plane."""

    @property
    @abc.abstractmethod
    def group_size(self) -> int:
        """The number of tiles gathered at a time."""

    @property
    @abc.abstractmethod
    def tile_stride(self) -> int:
        """The floats gathered per tile: its input window, followed by its cotangent."""

    @abc.abstractmethod
    def gather_tile(
        self,
        input_reader: TileReader,
        cotangent_reader: TileReader,
        tile_index: Value,
        destination: FloatPointer,
    ) -> None: ...

    @abc.abstractmethod
    def accumulate_tile(
        self,
        builder: KernelBuilder,
        accumulators: Accumulators,
        tile: FloatPointer,
        block_position: Sequence[Index],
    ) -> None:
        """Add a gathered tile to the block at `block_position`, which is (plane, panel, block)."""

    @abc.abstractmethod
    def iter_filter_rows(
        self, builder: KernelBuilder, partial_sums: FloatPointer
    ) -> Iterator[tuple[Index, list[Value]]]:
        """Yield each filter row's index and gradients, for one channel and one feature vector."""

    @property
    def tiling(self) -> Tiling:
        return self.plan.tiling

    @property
    def panel_width(self) -> int:
        return self.plan.block.vectors * self.lanes

    @functools.cached_property
    def partition_shape(self) -> tuple[int, int]:
        """The channels and features per filter partition."""

        def split_axis(size: int, multiple: int) -> int:
            split_count = ceil_div(size, MAX_PARTITION_CHANNELS)
            return size if split_count == 1 else round_up(ceil_div(size, split_count), multiple)

        channels, features = self.tiling.geometry.kernel[2:]
        return split_axis(channels, self.lanes), split_axis(features, self.panel_width)

    @property
    def partition_counts(self) -> tuple[int, ...]:
        """The number of partitions along the channel and feature axes."""
        sizes = zip(self.tiling.geometry.kernel[2:], self.partition_shape, strict=True)
        return tuple(ceil_div(size, partition_size) for size, partition_size in sizes)

    @property
    def panel_count(self) -> int:
        return ceil_div(self.partition_shape[1], self.panel_width)

    @property
    def blocks_per_panel(self) -> int:
        return ceil_div(self.accumulator_shape[1], self.plan.block.rows)

    @property
    def panel_stride(self) -> int:
        return self.blocks_per_panel * self.plan.block.rows * self.panel_width

    @property
    def plane_stride(self) -> int:
        return pad_stride(self.panel_count * self.panel_stride)

    @functools.cached_property
    def tiles_per_shard(self) -> int:
        worker_count = self.target.worker_count
        partition_count = self.feature_group_count * math.prod(self.partition_counts)
        if partition_count >= 4 * worker_count:
            shard_count = 1
        else:  # make the number of work items a multiple of the number of workers
            shard_count = worker_count // math.gcd(worker_count, partition_count)
        return max(ceil_div(self.tiling.tile_count, shard_count), self.group_size)

    @property
    def shard_count(self) -> int:
        return ceil_div(self.tiling.tile_count, self.tiles_per_shard)

    @property
    @override
    def work_item_count(self) -> int:
        return self.shard_count * self.feature_group_count * math.prod(self.partition_counts)

    @property
    @override
    def cycles(self) -> float:
        return self.plan.cycles * self.feature_group_count

    @property
    @override
    def result_shapes(self) -> Sequence[Shape]:
        return [(self.shard_count, self.feature_group_count, *self.tiling.geometry.kernel)]

    @property
    @override
    def scratch_sizes(self) -> Sequence[int]:
        tiles_size = self.group_size * self.tile_stride + self.lanes
        return tiles_size, self.accumulator_shape[0] * self.plane_stride

    @override
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        tiling, operands, (tiles, partial_sums) = self.tiling, buffers.operands, buffers.scratch
        channel_count, feature_count = self.partition_shape
        result_index, partition = divmod(work_item, math.prod(self.partition_counts))
        shard, feature_group = divmod(result_index, self.feature_group_count)
        channel_partition, feature_partition = divmod(partition, self.partition_counts[1])
        first_channel = channel_partition * channel_count
        first_feature = feature_partition * feature_count
        input_reader = tiling.create_reader(
            builder, operands, self.input_expression, "input", feature_group=feature_group
        )
        output_reader = tiling.create_reader(
            builder, operands, self.cotangent_expression, "output", feature_group=feature_group
        )
        readers = (
            input_reader.select_channels(first_channel, channel_count),
            output_reader.select_channels(first_feature, feature_count),
        )
        for offset in builder.emit_for(self.scratch_sizes[1], self.lanes):
            partial_sums.store(offset, builder.emit_constant(0))
        shard_start = shard * self.tiles_per_shard
        shard_size = builder.emit_min(tiling.tile_count - shard_start, self.tiles_per_shard)
        for group_start in builder.emit_for(shard_size, self.group_size):
            tile_count = builder.emit_min(shard_size - group_start, self.group_size)
            for tile in builder.emit_for(tile_count):
                tile_index = shard_start + group_start + tile
                self.gather_tile(*readers, tile_index, tiles + tile * self.tile_stride)
            self._accumulate_group(builder, buffers, shard_start + group_start, tile_count)
        result = buffers.results[0] + result_index * math.prod(tiling.geometry.kernel)
        self._store_gradient(builder, partial_sums, result, first_channel, first_feature)

    def _accumulate_group(
        self, builder: KernelBuilder, buffers: KernelBuffers, first_tile: Value, tile_count: Value
    ) -> None:
        (tiles, partial_sums), block = buffers.scratch, self.plan.block
        is_partitioned = self.partition_counts != (1, 1) or self.feature_group_count > 1
        expressions = [] if is_partitioned else [self.input_expression, self.cotangent_expression]
        arrays = collect_loaded_arrays(buffers.operands, expressions)
        steps_per_block = 1 if self.tiling.is_winograd else self.group_size
        plane_count, block_count = self.accumulator_shape[0], self.blocks_per_panel
        step_count = plane_count * self.panel_count * block_count * steps_per_block
        prefetcher = StreamPrefetcher(arrays, self.tiling, first_tile, self.group_size, step_count)
        block_floats = block.rows * self.panel_width
        for plane in builder.emit_for(plane_count):
            for block_index in builder.emit_for(self.panel_count * block_count):
                block_sums = partial_sums + (plane * self.plane_stride + block_index * block_floats)
                accumulators = Accumulators(builder, block, block_sums, self.panel_width)
                step = (plane * self.panel_count * block_count + block_index) * steps_per_block
                for line_offset in range(0, block_floats, CACHE_LINE_FLOATS):
                    block_sums.prefetch(2 * block_floats + line_offset, cache_level=1)
                if steps_per_block == 1:
                    prefetcher.emit_step(step)
                for tile in builder.emit_for(tile_count):
                    if steps_per_block > 1:
                        prefetcher.emit_step(step + tile)
                    block_position = plane, *divmod(block_index, block_count)
                    self.accumulate_tile(
                        builder, accumulators, tiles + tile * self.tile_stride, block_position
                    )
                accumulators.store(block_sums, self.panel_width)

    def _store_gradient(
        self,
        builder: KernelBuilder,
        partial_sums: FloatPointer,
        result: FloatPointer,
        first_channel: Value,
        first_feature: Value,
    ) -> None:
        _, columns, channels, features = self.tiling.geometry.kernel
        channel_count = builder.emit_min(channels - first_channel, self.partition_shape[0])
        for channel in builder.emit_for(channel_count):
            feature_count = builder.emit_min(features - first_feature, self.partition_shape[1])
            for feature in builder.emit_for(feature_count, self.lanes):
                panel, offset = divmod(feature, self.panel_width)
                source_offset = panel * self.panel_stride + channel * self.panel_width + offset
                source = partial_sums + source_offset
                result_offset = (first_channel + channel) * features + first_feature + feature
                destination = result + result_offset
                mask = builder.emit_tail_mask(first_feature + feature, features)
                for y, gradients in self.iter_filter_rows(builder, source):
                    for x, gradient in enumerate(gradients):
                        destination.store((y * columns + x) * channels * features, gradient, mask)


class WinogradGradient(WeightGradientKernel):
    """Computes Gᵀ [Σ (Bᵀ d B) ⊙ (A dy Aᵀ)] G. A plane is a window position; a row is a channel."""

    @property
    @override
    def accumulator_shape(self) -> tuple[int, int]:
        return math.prod(self.tiling.window_shape), self.partition_shape[0]

    @functools.cached_property
    @override
    def group_size(self) -> int:
        return ceil_div(self.tiling.tile_count, ceil_div(self.tiling.tile_count, GROUP_TILES))

    @property
    def vector_stride(self) -> int:
        """The floats in a transformed tile, for one vector of channels or features."""
        return pad_stride(self.accumulator_shape[0] * self.lanes)

    @property
    def vector_counts(self) -> tuple[int, int]:
        """The number of channel vectors and of feature vectors per partition."""
        channel_vectors = ceil_div(self.partition_shape[0], self.lanes)
        return channel_vectors, self.panel_count * self.plan.block.vectors

    @property
    @override
    def tile_stride(self) -> int:
        return pad_stride(sum(self.vector_counts) * self.vector_stride)

    @override
    def gather_tile(
        self,
        input_reader: TileReader,
        cotangent_reader: TileReader,
        tile_index: Value,
        destination: FloatPointer,
    ) -> None:
        matrices, strides = self.tiling.matrices, (self.vector_stride, self.lanes)
        window_origin = self.tiling.emit_window_origin(tile_index)
        input_reader.transform_pixels(window_origin, matrices.input, destination, strides)
        destination += self.vector_counts[0] * self.vector_stride
        tile_origin = self.tiling.emit_tile_origin(tile_index)
        cotangent_reader.transform_pixels(tile_origin, matrices.output.T, destination, strides)

    @override
    def accumulate_tile(
        self,
        builder: KernelBuilder,
        accumulators: Accumulators,
        tile: FloatPointer,
        block_position: Sequence[Index],
    ) -> None:
        plane, panel, block_index = block_position
        block, stride = self.plan.block, self.vector_stride
        tile += plane * self.lanes
        vector, lane = divmod(block_index * block.rows, self.lanes)
        rhs = tile + (self.vector_counts[0] + panel * block.vectors) * stride
        lhs = tile + (vector * stride + lane)
        accumulators.add_outer_product(lhs, range(block.rows), rhs, stride)
        vector_count = sum(self.vector_counts)
        if self.panel_count * self.blocks_per_panel >= vector_count:
            # Each block prefetches one cache line of the next plane.
            prefetch_vector = (panel * self.blocks_per_panel + block_index) % vector_count
            tile.prefetch(prefetch_vector * stride + CACHE_LINE_FLOATS)

    @override
    def iter_filter_rows(
        self, builder: KernelBuilder, partial_sums: FloatPointer
    ) -> Iterator[tuple[Index, list[Value]]]:
        size = self.tiling.window_shape[0]

        def load_column(x: Index) -> list[Value]:
            return [partial_sums.load((y * size + x) * self.plane_stride) for y in range(size)]

        return winograd.transform_tile(builder, self.tiling.matrices.filter.T, load_column)


class DirectGradient(WeightGradientKernel):
    """Direct weight gradient. A plane is one filter row, with a row per column and channel.

    If the taps and channels of the filter fill exactly one register block, there is only one plane.
    """

    @property
    def filter_row_floats(self) -> int:
        """The number of contiguous gathered floats that one filter row covers."""
        return self.tiling.geometry.kernel[1] * self.partition_shape[0]

    @property
    @override
    def accumulator_shape(self) -> tuple[int, int]:
        rows, row_floats = self.tiling.geometry.kernel[0], self.filter_row_floats
        is_single_plane = self.plan.block.rows == rows * row_floats
        return (1, rows * row_floats) if is_single_plane else (rows, row_floats)

    @property
    @override
    def group_size(self) -> int:
        return min(ceil_div(GROUP_PIXELS, self.tiling.tile_shape[1]), self.tiling.tile_count)

    @property
    def window_pixel_stride(self) -> int:
        """The stride between a window's pixels. Those of a wider filter must be contiguous."""
        channels = self.partition_shape[0]
        can_pad = self.tiling.geometry.kernel[1] == 1 and channels >= MAX_PARTITION_CHANNELS // 2
        return pad_stride(channels) if can_pad else channels

    @property
    def window_floats(self) -> int:
        return round_up(math.prod(self.tiling.window_shape) * self.window_pixel_stride, self.lanes)

    @property
    def pixel_stride(self) -> int:
        """The stride between the pixels of a gathered cotangent."""
        stride = self.panel_count * self.panel_width
        return pad_stride(stride) if stride >= MAX_PARTITION_CHANNELS else stride

    @property
    @override
    def tile_stride(self) -> int:
        # The padding rows of the last block read past the window. Their sums are discarded.
        cotangent_floats = max(self.tiling.tile_shape[1] * self.pixel_stride, self.plan.block.rows)
        return self.window_floats + cotangent_floats

    @override
    def gather_tile(
        self,
        input_reader: TileReader,
        cotangent_reader: TileReader,
        tile_index: Value,
        destination: FloatPointer,
    ) -> None:
        tiling, window_stride = self.tiling, self.window_pixel_stride
        window_origin = tiling.emit_window_origin(tile_index)
        input_reader.copy_pixels(window_origin, tiling.window_shape, destination, window_stride)
        tile_origin = tiling.emit_tile_origin(tile_index)
        destination += self.window_floats
        cotangent_reader.copy_pixels(tile_origin, tiling.tile_shape, destination, self.pixel_stride)

    @override
    def accumulate_tile(
        self,
        builder: KernelBuilder,
        accumulators: Accumulators,
        tile: FloatPointer,
        block_position: Sequence[Index],
    ) -> None:
        plane, panel, block_index = block_position
        block_rows, row_floats = self.plan.block.rows, self.filter_row_floats
        window_row_stride = self.tiling.window_shape[1] * self.window_pixel_stride
        lhs_offsets = list(range(block_rows))
        if self.accumulator_shape[1] > row_floats:
            lhs_offsets = [
                row // row_floats * window_row_stride + row % row_floats for row in lhs_offsets
            ]
        lhs = tile + (plane * window_row_stride + block_index * block_rows)
        rhs = tile + (self.window_floats + panel * self.panel_width)
        lhs_pixel_stride = self.tiling.geometry.stride[1] * self.window_pixel_stride
        for pixel in builder.emit_for(self.tiling.tile_shape[1]):
            accumulators.add_outer_product(
                lhs + pixel * lhs_pixel_stride, lhs_offsets, rhs + pixel * self.pixel_stride
            )

    @override
    def iter_filter_rows(
        self, builder: KernelBuilder, partial_sums: FloatPointer
    ) -> Iterator[tuple[Index, list[Value]]]:
        rows, columns = self.tiling.geometry.kernel[:2]
        tap_stride = self.partition_shape[0] * self.panel_width
        has_plane_per_row = self.accumulator_shape[0] == rows
        row_stride = self.plane_stride if has_plane_per_row else columns * tap_stride
        for y in builder.emit_for(rows):
            yield y, [partial_sums.load(y * row_stride + x * tap_stride) for x in range(columns)]
