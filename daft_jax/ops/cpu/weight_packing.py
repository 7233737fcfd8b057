"""Packing of a filter into the order in which the microkernel reads it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, override

import jax
import jax.numpy as jnp
import numpy as np

from daft_jax.ops.cpu import winograd
from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value
from daft_jax.ops.cpu.cost_model import TRANSFORM_CYCLES
from daft_jax.ops.cpu.kernel import Kernel, KernelBuffers, ceil_div, pad_stride, round_up
from daft_jax.ops.geometry import Shape

WORK_ITEM_CHANNELS, WORK_ITEM_FEATURES = 16, 128
MIN_KERNEL_FLOATS = 2**15  # XLA reorders a smaller filter as quickly


def emit_filter_transform(
    matrix: np.ndarray,
    source: FloatPointer,
    source_stride: int,
    destination: FloatPointer,
    destination_stride: int,
) -> None:
    """Store G k Gᵀ for one feature vector, where G is `matrix` and `source` holds the taps of k."""
    window_size, filter_size = matrix.shape

    def load_column(x: int) -> list[Value]:
        return [source.load((y * filter_size + x) * source_stride) for y in range(filter_size)]

    columns = [winograd.emit_matvec(matrix, load_column(x)) for x in range(filter_size)]
    for y, row in enumerate(zip(*columns, strict=True)):
        for x, vector in enumerate(winograd.emit_matvec(matrix, row)):
            destination.store((y * window_size + x) * destination_stride, vector)


@dataclass(frozen=True)
class FilterPacking(Kernel):
    """Packs a filter as panels of `panel_width` features. The last panel is padded.

    A work item copies a block of channels and features to scratch memory, and packs it from there.

    Attributes:
      filter_shape: `[rows, columns, channels, features]`.
      panel_width: The features per panel.
      order: A panel is `[taps, channels, features]` or `[channels, taps, features]`.
      tile_size: If above 1, the taps are the n² positions of Winograd's transform G k Gᵀ.
      is_transposed: Whether the operand is the filter flipped, with channels and features swapped.
    """

    filter_shape: Shape
    panel_width: int
    order: Literal["taps", "channels"]
    tile_size: int = 1
    is_transposed: bool = False

    def __str__(self) -> str:
        return f"weights {self.filter_shape} for tiles of {self.tile_size}"

    def pack_filter(self, weights: jax.Array) -> jax.Array:
        if self.tile_size > 1 or weights.size >= MIN_KERNEL_FLOATS:
            return self(weights)[0]
        weights = jnp.flip(weights, (0, 1)).swapaxes(2, 3) if self.is_transposed else weights
        weights = jnp.pad(weights, [*[(0, 0)] * 3, (0, -weights.shape[3] % self.panel_width)])
        panels = weights.reshape(self.tap_count, self.filter_shape[2], -1, self.panel_width)
        return panels.transpose((2, 0, 1, 3) if self.order == "taps" else (2, 1, 0, 3))

    @property
    def tap_count(self) -> int:
        return math.prod(self.filter_shape[:2])

    @property
    def packed_tap_count(self) -> int:
        return math.prod(size + self.tile_size - 1 for size in self.filter_shape[:2])

    @property
    def block_features(self) -> int:
        return round_up(min(WORK_ITEM_FEATURES, self.filter_shape[3]), self.panel_width)

    @property
    def tap_stride(self) -> int:
        """The stride between taps in scratch memory, which is `[taps, channels, features]`."""
        return pad_stride(WORK_ITEM_CHANNELS * self.block_features)

    @property
    @override
    def work_item_count(self) -> int:
        channels, features = self.filter_shape[2:]
        return ceil_div(channels, WORK_ITEM_CHANNELS) * ceil_div(features, self.block_features)

    @property
    @override
    def cycles(self) -> float:
        return math.prod(self.result_shapes[0]) / self.lanes * TRANSFORM_CYCLES

    @property
    @override
    def result_shapes(self) -> Sequence[Shape]:
        channels, features = self.filter_shape[2:]
        panel_count = ceil_div(features, self.panel_width)
        return [(panel_count, self.packed_tap_count * channels, self.panel_width)]

    @property
    @override
    def scratch_sizes(self) -> Sequence[int]:
        return (self.tap_count * self.tap_stride,)

    @override
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        (filter_size, _, channels, features), width = self.filter_shape, self.panel_width
        channel_block, feature_block = divmod(work_item, ceil_div(features, self.block_features))
        first_channel, first_feature = (
            channel_block * WORK_ITEM_CHANNELS,
            feature_block * self.block_features,
        )
        channel_count = builder.emit_min(channels - first_channel, WORK_ITEM_CHANNELS)
        feature_count = builder.emit_min(
            round_up(features, width) - first_feature, self.block_features
        )
        (weights,), (block,) = buffers.operands, buffers.scratch
        copy_fn = self._copy_transposed_tap if self.is_transposed else self._copy_tap
        for tap in builder.emit_for(self.tap_count):
            source_tap = self.tap_count - 1 - tap if self.is_transposed else tap
            source, destination = (
                weights + source_tap * channels * features,
                block + tap * self.tap_stride,
            )
            copy_fn(
                builder,
                source,
                destination,
                (first_channel, first_feature),
                (channel_count, feature_count),
            )
        tap_stride, channel_stride = (
            (channels * width, width) if self.order == "taps" else (width, self.tap_count * width)
        )
        for panel_start in builder.emit_for(feature_count, width):
            panel = buffers.results[0] + (first_feature + panel_start) * self.result_shapes[0][1]
            for channel in builder.emit_for(channel_count):
                for offset in builder.emit_for(width, self.lanes):
                    source = block + (channel * self.block_features + panel_start + offset)
                    destination = panel + ((first_channel + channel) * channel_stride + offset)
                    if self.tile_size > 1:
                        matrix = winograd.compute_matrices(self.tile_size, filter_size).filter
                        emit_filter_transform(
                            matrix, source, self.tap_stride, destination, tap_stride
                        )
                        continue
                    for tap in builder.emit_for(self.tap_count):
                        destination.store(tap * tap_stride, source.load(tap * self.tap_stride))

    def _copy_tap(
        self,
        builder: KernelBuilder,
        source: FloatPointer,
        destination: FloatPointer,
        starts: tuple[Index, Index],
        counts: tuple[Index, Index],
    ) -> None:
        features = self.filter_shape[3]
        for channel in builder.emit_for(counts[0]):
            for offset in builder.emit_for(counts[1], self.lanes):
                feature = starts[1] + offset
                has_padding = features % self.panel_width
                mask = builder.emit_lane_mask(features - feature) if has_padding else None
                vector = source.load((starts[0] + channel) * features + feature, mask)
                destination.store(channel * self.block_features + offset, vector)

    def _copy_transposed_tap(
        self,
        builder: KernelBuilder,
        source: FloatPointer,
        destination: FloatPointer,
        starts: tuple[Index, Index],
        counts: tuple[Index, Index],
    ) -> None:
        """Transpose squares of `lanes` vectors. Padding features repeat the last feature."""
        channels, features = self.filter_shape[2:]
        for offset in builder.emit_for(counts[1], self.lanes):
            for channel in builder.emit_for(counts[0], self.lanes):
                mask, vectors = builder.emit_tail_mask(starts[0] + channel, channels), []
                for lane in range(self.lanes):
                    feature = builder.emit_min(starts[1] + offset + lane, features - 1)
                    vectors.append(source.load(feature * channels + starts[0] + channel, mask))
                for lane, vector in enumerate(builder.emit_transpose(vectors)):
                    destination.store((channel + lane) * self.block_features + offset, vector)
