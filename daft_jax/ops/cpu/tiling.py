"""Tiling of a convolution's output, and gathering of the input window that each tile reads."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daft_jax.ops.cpu import winograd
from daft_jax.ops.cpu.builder import Condition, FloatPointer, Index, KernelBuilder, Value
from daft_jax.ops.cpu.expression_codegen import ExpressionEmitter, VectorIndex
from daft_jax.ops.cpu.kernel import ceil_div
from daft_jax.ops.expressions import Expression, Load
from daft_jax.ops.geometry import ConvGeometry, Role, Shape

PREFETCH_DISTANCE_FLOATS = 1024

# A coordinate clamped to its axis, and whether the unclamped coordinate was in bounds.
type ClampedCoordinate = tuple[Value, Condition]


class TileOrigin(NamedTuple):
    """The top-left pixel of a tile or window, whose pixels are `dilation` apart."""

    image: Value
    y: Value
    x: Value


@dataclass(frozen=True)
class Tiling:
    """A partition of the output into squares (Winograd) or strips of height 1 (direct).

    A dilated convolution is an undilated one on each of dilation² interleaved sub-images, so all
    pixels of a tile come from one sub-image.
    """

    geometry: ConvGeometry
    tile_shape: tuple[int, int]

    @property
    def is_winograd(self) -> bool:
        return self.tile_shape[0] > 1

    @property
    def matrices(self) -> winograd.WinogradMatrices:
        return winograd.compute_matrices(self.tile_shape[0], self.geometry.kernel[0])

    @property
    def window_shape(self) -> tuple[int, ...]:
        """The height and width of the input region that one tile reads."""
        axes = zip(self.tile_shape, self.geometry.stride, self.geometry.kernel[:2], strict=True)
        return tuple((size - 1) * stride + filter_size for size, stride, filter_size in axes)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The number of tiles per image along y and x."""
        dilation = self.geometry.dilation
        axes = zip(self.geometry.output[1:3], self.tile_shape, strict=True)
        return tuple(ceil_div(size, dilation * tile_size) * dilation for size, tile_size in axes)

    @property
    def tile_count(self) -> int:
        """The number of tiles in the batch."""
        return self.geometry.output[0] * math.prod(self.grid_shape)

    def compute_prefetch_distance(self, channels: int, stride: int = 1) -> int:
        """Return a distance in pixels that hides memory latency, rounded up to full tiles."""
        tile_width = self.tile_shape[1] * stride * self.geometry.dilation
        tile_floats = tile_width * channels * self.tile_shape[0]
        return tile_width * ceil_div(PREFETCH_DISTANCE_FLOATS, tile_floats)

    def emit_tile_origin(self, tile_index: Value) -> TileOrigin:
        image, grid_index = divmod(tile_index, math.prod(self.grid_shape))
        dilation, grid_position = self.geometry.dilation, divmod(grid_index, self.grid_shape[1])
        y, x = (
            index // dilation * (dilation * tile_size) + index % dilation
            for index, tile_size in zip(grid_position, self.tile_shape, strict=True)
        )
        return TileOrigin(image, y, x)

    def emit_window_origin(self, tile_index: Value) -> TileOrigin:
        image, y, x = self.emit_tile_origin(tile_index)
        (y_stride, x_stride), (top, left) = self.geometry.stride, self.geometry.padding
        return TileOrigin(image, y * y_stride - top, x * x_stride - left)

    def has_partial_tiles(self, axis: int) -> bool:
        """Return whether tiles extend past the output's edge along `axis` (0 is y, 1 is x)."""
        return self.grid_shape[axis] * self.tile_shape[axis] != self.geometry.output[1 + axis]

    def can_exceed_input_width(self, column: int) -> bool:
        """Return whether the window column `column` lies outside the input for some tile."""
        geometry, last_tile = self.geometry, self.grid_shape[1] - 1
        block, phase = divmod(last_tile, geometry.dilation)
        last_origin = (block * geometry.dilation * self.tile_shape[1] + phase) * geometry.stride[1]
        first_x = column * geometry.dilation - geometry.padding[1]
        return first_x < 0 or last_origin + first_x >= geometry.input[2]

    def create_reader(
        self,
        builder: KernelBuilder,
        operands: Sequence[FloatPointer],
        expression: Expression,
        role: Role,
        channel_count: int = 0,
        feature_group: Index = 0,
    ) -> "TileReader":
        """Create a reader of the input's windows or the output's tiles, according to `role`.

        Pass `channel_count` if `expression` is one segment of a concatenation, and
        `feature_group` if it holds the channels of several.
        """
        geometry, is_input = self.geometry, role == "input"
        *grid, channels = geometry.get_shape(role)
        channel_count = channel_count or channels
        check_y, check_x = (
            self.has_partial_tiles(axis) or (is_input and padding != (0, 0))
            for axis, padding in enumerate(geometry.compute_padding_pairs())
        )
        stride = geometry.stride[1] if is_input else 1
        return TileReader(
            builder,
            operands,
            expression,
            shape=(*grid, channel_count),
            first_channel=0,
            channel_count=channel_count,
            dilation=geometry.dilation,
            needs_bounds_check=(check_y, check_x),
            prefetch_distance=self.compute_prefetch_distance(channel_count, stride),
            group_offset=feature_group * channels,
        )


@dataclass(frozen=True)
class TileReader:
    """Reads a range of channels of `expression`. Pixels outside `shape` read as zero."""

    builder: KernelBuilder
    operands: Sequence[FloatPointer]
    expression: Expression
    shape: Shape
    first_channel: Index
    channel_count: int
    dilation: int
    needs_bounds_check: tuple[bool, bool]  # along y and x
    prefetch_distance: int
    group_offset: Index  # the first channel of the feature group that `shape` describes

    def select_channels(self, first_channel: Index, channel_count: int) -> "TileReader":
        return dataclasses.replace(self, first_channel=first_channel, channel_count=channel_count)

    def _clamp_coordinate(self, start: Value, index: Index, axis: int) -> ClampedCoordinate:
        coordinate = start + index * self.dilation
        if not self.needs_bounds_check[axis]:
            return coordinate, True
        clamped_coordinate = self.builder.emit_clamp(coordinate, self.shape[1 + axis])
        return clamped_coordinate, clamped_coordinate.emit_compare("==", coordinate)

    def _load_vector(
        self, image: Value, row: ClampedCoordinate, column: ClampedCoordinate, channel_offset: Index
    ) -> Value:
        (y, is_y_in_bounds), (x, is_x_in_bounds) = row, column
        channel = self.first_channel + channel_offset
        mask: Value | None
        if self.shape[3] % self.channel_count:  # the last range extends past the last channel
            mask = self.builder.emit_lane_mask(self.shape[3] - channel)
        else:
            mask = self._emit_channel_mask(channel_offset)
        index = VectorIndex(image, y, x, channel + self.group_offset, mask, self.prefetch_distance)
        emitter = ExpressionEmitter(self.builder, self.operands, index)
        is_in_bounds = is_y_in_bounds & is_x_in_bounds
        return self.builder.emit_select(is_in_bounds, emitter.emit_floats(self.expression), 0)

    def _emit_channel_mask(self, channel_offset: Index) -> Value | None:
        return self.builder.emit_tail_mask(channel_offset, self.channel_count)

    def load_strip(self, origin: TileOrigin, width: int, channel: Index) -> list[Value]:
        """Load one vector of each of `width` pixels in a row."""
        row = self._clamp_coordinate(origin.y, 0, 0)
        columns = (self._clamp_coordinate(origin.x, x, 1) for x in range(width))
        return [self._load_vector(origin.image, row, column, channel) for column in columns]

    def copy_pixels(
        self, origin: TileOrigin, region_shape: Shape, destination: FloatPointer, pixel_stride: int
    ) -> None:
        """Copy a rectangle of pixels in row-major order. It may clobber one vector past the end."""
        builder, (height, width) = self.builder, region_shape
        for y in builder.emit_for(height):
            row = self._clamp_coordinate(origin.y, y, 0)
            row_start = destination + y * width * pixel_stride
            if self._can_copy_contiguously(pixel_stride):
                self._copy_contiguous_row(origin, row, width, row_start)
                continue
            for x in builder.emit_for(width):
                column = self._clamp_coordinate(origin.x, x, 1)
                for channel in builder.emit_for(self.channel_count, builder.lanes, unroll=2):
                    vector = self._load_vector(origin.image, row, column, channel)
                    offset = x * pixel_stride + channel
                    row_start.store(offset, vector, self._emit_channel_mask(channel))

    def _can_copy_contiguously(self, pixel_stride: int) -> bool:
        """Return whether one vector spans several pixels that are contiguous in an operand."""
        load = self.expression
        is_array = (
            isinstance(load, Load) and load.has_identity_indexing and load.shape == self.shape
        )
        has_narrow_pixels = self.shape[3] == pixel_stride < self.builder.lanes
        return is_array and self.dilation == 1 and has_narrow_pixels

    def _copy_contiguous_row(
        self,
        origin: TileOrigin,
        row: ClampedCoordinate,
        pixel_count: int,
        destination: FloatPointer,
    ) -> None:
        assert isinstance(self.expression, Load)
        builder, (_, height, width, channels), (y, is_in_bounds) = self.builder, self.shape, row
        source = self.operands[self.expression.operand]
        source += (origin.image * height + y) * width * channels
        row_end = builder.emit_select(is_in_bounds, builder.as_integer(width * channels), 0)
        for offset in builder.emit_for(pixel_count * channels, builder.lanes):
            start = origin.x * channels + offset
            is_interior = (start >= 0) & (row_end - start >= builder.lanes)
            with builder.emit_if(is_interior):
                destination.store(offset, source.load(start))
            with builder.emit_if(builder.emit_not(is_interior)):
                is_left_padding = builder.emit_lane_mask(0 - start)
                mask = builder.emit_lane_mask(builder.emit_select(is_in_bounds, row_end - start, 0))
                mask &= is_left_padding.emit_compare("==", 0)
                # Only the load is masked, because masked stores are slow on some processors.
                destination.store(offset, source.load(start, mask))

    def transform_pixels(
        self,
        origin: TileOrigin,
        matrix: np.ndarray,
        destination: FloatPointer,
        strides: tuple[int, int],
    ) -> None:
        """Store M X Mᵀ in full vectors, where M is `matrix` and X is the square from `origin`.

        `strides` are the strides between channel vectors, and between the n² positions.
        """
        builder, (output_size, input_size) = self.builder, matrix.shape
        vector_stride, position_stride = strides
        is_interior: Condition = True
        for axis, start in enumerate(origin[1:]):
            if self.needs_bounds_check[axis]:
                start_limit = self.shape[1 + axis] - (input_size - 1) * self.dilation
                is_interior &= (start >= 0) & (start < start_limit)
        interior_reader = dataclasses.replace(self, needs_bounds_check=(False, False))
        for channel in builder.emit_for(self.channel_count, builder.lanes):
            intermediate = builder.allocate_vectors(output_size * input_size)
            branches = [(interior_reader, is_interior), (self, builder.emit_not(is_interior))]
            for reader, condition in branches:
                if condition is not False:
                    with builder.emit_if(condition):
                        reader._transform_columns(origin, matrix, channel, intermediate)
            for y, vectors in winograd.transform_rows(builder, matrix, intermediate):
                row_start = destination + (
                    channel // builder.lanes * vector_stride + y * output_size * position_stride
                )
                for x, vector in enumerate(vectors):
                    row_start.store(x * position_stride, vector)

    def _transform_columns(
        self, origin: TileOrigin, matrix: np.ndarray, channel: Index, destination: FloatPointer
    ) -> None:
        rows = [self._clamp_coordinate(origin.y, y, 0) for y in range(matrix.shape[1])]

        def load_column(x: Index) -> list[Value]:
            column = self._clamp_coordinate(origin.x, x, 1)
            return [self._load_vector(origin.image, row, column, channel) for row in rows]

        winograd.transform_columns(self.builder, matrix, load_column, destination)
