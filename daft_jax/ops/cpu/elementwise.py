"""A kernel that stores and reduces several expressions in one pass over a feature map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from daft_jax.ops.cpu.builder import FloatPointer, KernelBuilder, Value, Variable
from daft_jax.ops.cpu.expression_codegen import REDUCTION_IDENTITIES, ExpressionEmitter, VectorIndex
from daft_jax.ops.cpu.kernel import Kernel, KernelBuffers, ceil_div
from daft_jax.ops.expressions import Store, collect_loads
from daft_jax.ops.geometry import Shape

WORK_ITEM_FLOATS = 16_384
UNROLLED_VECTORS = 2


def get_store_shape(store: Store, shape: Shape, partial_count: int) -> Shape:
    """Return the shape of the result of `store` over a feature map of `shape`.

    A reduction over pixels produces `partial_count` partial results per image, which the caller
    must reduce.
    """
    if store.reduce_over == "pixels":
        return shape[0], partial_count, 1, shape[3]
    return (*shape[:3], 1) if store.reduce_over else shape


@dataclass(frozen=True)
class ElementwiseKernel(Kernel):
    """Evaluates `stores` over a feature map of `shape`. A work item is a band of image rows."""

    shape: Shape
    stores: tuple[Store, ...]

    def __str__(self) -> str:
        results = " ".join(store.reduce_over or "map" for store in self.stores)
        return f"map {self.shape} to {results}"

    @property
    def band_rows(self) -> int:
        batch, height, width, channels = self.shape
        bands_for_size = ceil_div(height * width * channels, WORK_ITEM_FLOATS)
        bands_for_workers = ceil_div(4 * self.target.worker_count, batch)
        return ceil_div(height, min(bands_for_size, bands_for_workers, height))

    @property
    def band_count(self) -> int:
        """The number of bands per image."""
        return ceil_div(self.shape[1], self.band_rows)

    @property
    @override
    def work_item_count(self) -> int:
        return self.shape[0] * self.band_count

    @property
    @override
    def cycles(self) -> float:
        access_count = sum(1 + len(collect_loads(store.expression)) for store in self.stores)
        return 2 * access_count * math.prod(self.shape) / self.lanes

    @property
    @override
    def result_shapes(self) -> Sequence[Shape]:
        return [get_store_shape(store, self.shape, self.band_count) for store in self.stores]

    @override
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        _, height, width, channels = self.shape
        image, band = divmod(work_item, self.band_count)
        first_row = band * self.band_rows
        band_accumulators = {
            store_index: builder.allocate_vectors(ceil_div(channels, self.lanes))
            for store_index, store in enumerate(self.stores)
            if store.reduce_over == "pixels"
        }
        for channel in builder.emit_for(channels, self.lanes, UNROLLED_VECTORS):
            for store_index, accumulator in band_accumulators.items():
                identity = REDUCTION_IDENTITIES[self.stores[store_index].reduction]
                accumulator.store(channel, builder.emit_constant(identity))
        for row in builder.emit_for(builder.emit_min(height - first_row, self.band_rows)):
            for x in builder.emit_for(width):
                pixel = VectorIndex(image, first_row + row, x, 0, None)
                self._emit_pixel(builder, buffers, pixel, band_accumulators)
        for channel in builder.emit_for(channels, self.lanes, UNROLLED_VECTORS):
            for store_index, accumulator in band_accumulators.items():
                result = buffers.results[store_index]
                mask = builder.emit_tail_mask(channel, channels)
                result.store(work_item * channels + channel, accumulator.load(channel), mask)

    def _emit_pixel(
        self,
        builder: KernelBuilder,
        buffers: KernelBuffers,
        pixel: VectorIndex,
        band_accumulators: dict[int, FloatPointer],
    ) -> None:
        channels, results = self.shape[3], buffers.results
        pixel_accumulators = {
            store_index: Variable(builder.emit_constant(REDUCTION_IDENTITIES[store.reduction]))
            for store_index, store in enumerate(self.stores)
            if store.reduce_over == "channels"
        }
        for channel in builder.emit_for(channels, self.lanes, UNROLLED_VECTORS):
            index = pixel._replace(channel=channel, mask=builder.emit_tail_mask(channel, channels))
            emitter = ExpressionEmitter(builder, buffers.operands, index)
            for store_index, (expression, reduce_over, reduction) in enumerate(self.stores):
                value = emitter.emit_floats(expression)
                if reduce_over == "pixels":
                    buffer = band_accumulators[store_index]
                    value = builder.emit_combine(reduction, buffer.load(channel), value)
                    buffer.store(channel, value)
                elif reduce_over == "channels":
                    if index.mask is not None:
                        identity = REDUCTION_IDENTITIES[reduction]
                        value = builder.emit_select(index.mask, value, identity)
                    accumulator = pixel_accumulators[store_index]
                    accumulator.value = builder.emit_combine(reduction, accumulator.value, value)
                else:
                    results[store_index].store(index.compute_offset(self.shape), value, index.mask)
        for store_index, accumulator in pixel_accumulators.items():
            reduction = self.stores[store_index].reduction
            vector = builder.emit_lane_reduction(reduction, accumulator.value)
            offset = pixel.compute_offset((*self.shape[:3], 1))
            results[store_index].store(offset, builder.extract_first_lane(vector))
