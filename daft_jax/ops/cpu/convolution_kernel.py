"""The loop nest shared by the convolution kernels: gather windows, multiply, run the epilogue."""

import abc
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp

from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value
from daft_jax.ops.cpu.cost_model import CORE_CACHE_FLOATS
from daft_jax.ops.cpu.epilogue import EpilogueKernel, TilePixel
from daft_jax.ops.cpu.kernel import CACHE_LINE_FLOATS, KernelBuffers, ceil_div, round_up
from daft_jax.ops.cpu.tiling import TileOrigin, TileReader
from daft_jax.ops.cpu.weight_packing import FilterPacking
from daft_jax.ops.geometry import Shape

GATHER_COST_PANELS = 0.5  # the time to gather a tile group, relative to multiplying it by a panel


class PanelWork(NamedTuple):
    """A tile group and the weight panel that multiplies it."""

    first_tile: Value
    tile_count: Value
    panel_index: Value  # relative to the work item's first panel
    weights: FloatPointer


class ConvolutionKernel(EpilogueKernel):
    """Base class of the kernels that multiply gathered windows by panels of weights.

    A panel has `panel_width` features. A work item multiplies one group of tiles by some or all of
    the panels of one feature group. The first two scratch buffers hold the gathered windows and the
    products.
    """

    @override
    def pack_weights(self, weights: jax.Array) -> jax.Array:
        features = self.tiling.geometry.kernel[3]
        if self.feature_group_count > 1 and features % self.panel_width:
            groups = weights.reshape(-1, features)  # each feature group starts a new panel
            padded_groups = jnp.pad(groups, [(0, 0), (0, -features % self.panel_width)])
            weights = padded_groups.reshape(*weights.shape[:3], -1)
        return self._create_packing(weights.shape).pack_filter(weights)

    @override
    def pack_transposed_weights(self, weights: jax.Array) -> jax.Array:
        packing = self._create_packing(self.tiling.geometry.kernel, is_transposed=True)
        return packing.pack_filter(weights)

    def _create_packing(self, shape: Shape, is_transposed: bool = False) -> FilterPacking:
        order: Any = "channels" if self.plan.algorithm == "few tiles" else "taps"
        tile_size = self.tiling.tile_shape[0] if self.plan.algorithm == "winograd" else 1
        return FilterPacking(self.target, shape, self.panel_width, order, tile_size, is_transposed)

    @property
    @abc.abstractmethod
    def panel_floats(self) -> int: ...

    @property
    @abc.abstractmethod
    def group_size(self) -> int:
        """The number of tiles per work item."""

    @property
    @abc.abstractmethod
    def window_stride(self) -> int:
        """The floats gathered per tile."""

    @abc.abstractmethod
    def gather_window(
        self, reader: TileReader, origin: TileOrigin, destination: FloatPointer
    ) -> int:
        """Gather one channel segment of a window, and return the offset of the next segment."""

    @abc.abstractmethod
    def multiply_panel(
        self, builder: KernelBuilder, buffers: KernelBuffers, work: PanelWork
    ) -> Iterator[Value]:
        """Yield each tile's index within the group, at the point where its products are ready."""

    @abc.abstractmethod
    def iter_pixels(
        self,
        builder: KernelBuilder,
        products: FloatPointer,
        tile: Value,
        feature_offset: Index,
        width: Index,
    ) -> Iterator[TilePixel]:
        """Yield the output pixels of `tile`, for the vector at `feature_offset` in the panel."""

    @property
    def channels(self) -> int:
        return self.tiling.geometry.kernel[2]

    @property
    def panel_width(self) -> int:
        return self.plan.block.vectors * self.lanes

    @property
    def panel_count(self) -> int:
        return ceil_div(self.tiling.geometry.kernel[3], self.panel_width)

    @property
    def has_cached_weights(self) -> bool:
        return self.panel_count * self.panel_floats <= CORE_CACHE_FLOATS

    def balance_group_size(self, preferred_size: int) -> int:
        """Return a group size near `preferred_size` that gives all workers equally many tiles."""
        group_count = ceil_div(self.tiling.tile_count, preferred_size)
        group_count = round_up(group_count, self.target.worker_count) if group_count > 1 else 1
        return ceil_div(self.tiling.tile_count, group_count)

    @property
    def group_count(self) -> int:
        return ceil_div(self.tiling.tile_count, self.group_size)

    @functools.cached_property
    def panels_per_work_item(self) -> int:
        """The split of the panels that finishes first. Every work item gathers its own windows."""

        def estimate_duration(panel_count: int) -> float:
            shard_count = self.feature_group_count * ceil_div(self.panel_count, panel_count)
            round_count = ceil_div(self.group_count * shard_count, self.target.worker_count)
            return round_count * (panel_count + GATHER_COST_PANELS)

        return min(range(self.panel_count, 0, -1), key=estimate_duration)

    @property
    def work_items_per_feature_group(self) -> int:
        return self.group_count * ceil_div(self.panel_count, self.panels_per_work_item)

    @property
    @override
    def work_item_count(self) -> int:
        return self.feature_group_count * self.work_items_per_feature_group

    @override
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        tiling, operands, (windows, products, *_) = self.tiling, buffers.operands, buffers.scratch
        features, max_panel_count = tiling.geometry.kernel[3], self.panels_per_work_item
        feature_group: Index = 0
        if self.feature_group_count > 1:
            feature_group, work_item = divmod(work_item, self.work_items_per_feature_group)
        group, panel_shard = divmod(work_item, ceil_div(self.panel_count, max_panel_count))
        first_tile, first_panel = group * self.group_size, panel_shard * max_panel_count
        tile_count = builder.emit_min(tiling.tile_count - first_tile, self.group_size)
        for tile in builder.emit_for(tile_count):
            origin = tiling.emit_window_origin(first_tile + tile)
            destination = windows + tile * self.window_stride
            for expression, channel_count in self.segments:
                reader = tiling.create_reader(
                    builder, operands, expression, "input", channel_count, feature_group
                )
                destination += self.gather_window(reader, origin, destination)
        panel_count = builder.emit_min(self.panel_count - first_panel, max_panel_count)
        for panel in builder.emit_for(panel_count):
            first_feature = (first_panel + panel) * self.panel_width
            panel_index = feature_group * self.panel_count + first_panel + panel
            weights = operands[-1] + panel_index * self.panel_floats
            feature_count = builder.emit_min(features - first_feature, self.panel_width)
            work = PanelWork(first_tile, tile_count, panel, weights)
            for tile in self.multiply_panel(builder, buffers, work):
                for offset in builder.emit_for(feature_count, self.lanes):
                    pixels_fn = functools.partial(self.iter_pixels, builder, products, tile, offset)
                    self.emit_epilogue(
                        builder,
                        buffers,
                        first_tile + tile,
                        first_feature + offset,
                        pixels_fn,
                        feature_group,
                    )

    def prefetch_weights(self, next_weights: FloatPointer, step: Index, step_floats: int) -> None:
        """Prefetch chunk `step` of `next_weights`, unless all weights fit in the core's cache."""
        if not self.has_cached_weights:
            for line_offset in range(0, step_floats, CACHE_LINE_FLOATS):
                next_weights.prefetch(step * step_floats + line_offset)
