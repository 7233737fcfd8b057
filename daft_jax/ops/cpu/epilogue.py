"""The epilogue of a convolution kernel: the stores that are evaluated on its results."""

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import override

import jax

from daft_jax.ops.cpu.builder import Index, KernelBuilder, Value, Variable
from daft_jax.ops.cpu.cost_model import ConvPlan
from daft_jax.ops.cpu.elementwise import get_store_shape
from daft_jax.ops.cpu.expression_codegen import REDUCTION_IDENTITIES, ExpressionEmitter, VectorIndex
from daft_jax.ops.cpu.kernel import Kernel, KernelBuffers, round_up
from daft_jax.ops.cpu.tiling import Tiling
from daft_jax.ops.expressions import ChannelSegment, Store
from daft_jax.ops.geometry import Shape

# A pixel's y and x within its tile, and one vector of its features.
type TilePixel = tuple[Index, Index, Value]


@dataclass(frozen=True)
class EpilogueKernel(Kernel):
    """Base class of the kernels for the forward convolution and the input gradient.

    The last operand is the result of `pack_weights`.

    Attributes:
      plan: The algorithm, tiling and register block of one feature group.
      segments: The expressions whose channel concatenation is the input.
      stores: The epilogue: one expression or reduction per result.
      output_shape: The shape of the feature map that `stores` are evaluated over.
      upsampling: The stride of a transposed convolution. The features then hold a block of pixels
        of this shape, each padded to full vectors.
      cropping: The rows and columns of the first block that lie before the output.
      feature_group_count: The number of independent convolutions that partition the channels.
    """

    plan: ConvPlan
    segments: tuple[ChannelSegment, ...]
    stores: tuple[Store, ...]
    output_shape: Shape
    upsampling: tuple[int, int] = (1, 1)
    cropping: tuple[int, int] = (0, 0)
    feature_group_count: int = 1

    def __str__(self) -> str:
        return f"convolve {self.tiling.geometry.kernel} to {self.output_shape} by {self.plan}"

    @abc.abstractmethod
    def pack_weights(self, weights: jax.Array) -> jax.Array:
        """Reorder `[rows, columns, channels, features]` into the kernel's access order."""

    def pack_transposed_weights(self, weights: jax.Array) -> jax.Array:
        """Pack the flipped transpose of an ungrouped filter."""
        return self.pack_weights(jax.numpy.flip(weights, (0, 1)).swapaxes(2, 3))

    @property
    def tiling(self) -> Tiling:
        return self.plan.tiling

    @property
    @override
    def cycles(self) -> float:
        return self.plan.cycles * self.feature_group_count

    @property
    @override
    def result_shapes(self) -> Sequence[Shape]:
        partial_count = math.prod(self.tiling.grid_shape) * math.prod(self.upsampling)
        return [get_store_shape(store, self.output_shape, partial_count) for store in self.stores]

    def emit_epilogue(
        self,
        builder: KernelBuilder,
        buffers: KernelBuffers,
        tile_index: Value,
        feature: Value,
        pixels_fn: Callable[[Index], Iterator[TilePixel]],
        feature_group: Index = 0,
    ) -> None:
        """Evaluate every store for one feature vector of one tile.

        `pixels_fn(width)` yields the tile's pixels. For a strip, it must stop after `width` pixels.
        """
        tiling, shape, upsampling = self.tiling, self.output_shape, self.upsampling
        channels, group_channels = shape[3], shape[3] // self.feature_group_count
        phase: Index = 0
        channel = feature
        if upsampling != (1, 1):
            phase, channel = divmod(feature, round_up(group_channels, self.lanes))
        origin = tiling.emit_tile_origin(tile_index)
        mask = builder.emit_tail_mask(channel, group_channels)
        channel += feature_group * group_channels
        prefetch_distance = tiling.compute_prefetch_distance(channels, upsampling[1])
        accumulators = [
            Variable(builder.emit_constant(REDUCTION_IDENTITIES[store.reduction]))
            for store in self.stores
        ]
        outputs = list(zip(self.stores, buffers.results, accumulators, strict=True))
        width: Index = tiling.tile_shape[1]
        is_trimmed = not tiling.is_winograd and upsampling[1] == tiling.geometry.dilation == 1
        if is_trimmed and tiling.has_partial_tiles(1):
            width = builder.emit_min(shape[2] - origin.x, width)
        for *tile_position, conv_result in pixels_fn(width):
            is_in_bounds: Value | bool = True
            coordinates = []
            for axis, phase_offset in enumerate(divmod(phase, upsampling[1])):
                position = origin[1 + axis] + tile_position[axis] * tiling.geometry.dilation
                coordinate = position * upsampling[axis] + phase_offset + -self.cropping[axis]
                if self.cropping[axis]:
                    is_in_bounds &= coordinate >= 0
                covered_size = tiling.grid_shape[axis] * tiling.tile_shape[axis] * upsampling[axis]
                has_overhang = covered_size - self.cropping[axis] > shape[1 + axis]
                if has_overhang and not (axis and is_trimmed):
                    is_in_bounds &= coordinate < shape[1 + axis]
                coordinates.append(coordinate)
            with builder.emit_if(is_in_bounds):
                y, x = coordinates
                index = VectorIndex(origin.image, y, x, channel, mask, prefetch_distance)
                emitter = ExpressionEmitter(builder, buffers.operands, index, conv_result)
                for store, result, accumulator in outputs:
                    value = emitter.emit_floats(store.expression)
                    if store.reduce_over:
                        accumulator.value = builder.emit_combine(
                            store.reduction, accumulator.value, value
                        )
                    else:
                        prefetch_offset = index.compute_offset(shape) + prefetch_distance * channels
                        result.prefetch(prefetch_offset, cache_level=1)
                        result.store(index.compute_offset(shape), value, mask)
        partial_index = tile_index * math.prod(upsampling) + phase
        for store, result, accumulator in outputs:
            if store.reduce_over:
                result.store(partial_index * channels + channel, accumulator.value, mask)
