"""Software prefetching of large feature maps, overlapped with the arithmetic on earlier tiles."""

import math
from collections.abc import Iterable, Sequence

from daft_jax.ops.cpu.builder import FloatPointer, Index, Value
from daft_jax.ops.cpu.kernel import CACHE_LINE_FLOATS, ceil_div
from daft_jax.ops.cpu.tiling import Tiling
from daft_jax.ops.expressions import Expression, collect_loads
from daft_jax.ops.geometry import Shape

MIN_PREFETCH_FLOATS = 2**19  # a smaller array is already in some level of the cache
MAX_LINES_PER_STEP = 16  # more prefetches would stall the step


def collect_loaded_arrays(
    operands: Sequence[FloatPointer], expressions: Iterable[Expression]
) -> list[tuple[FloatPointer, Shape]]:
    """Return the pointer and shape of every operand that `expressions` load."""
    shapes = {
        load.operand: load.shape for expression in expressions for load in collect_loads(expression)
    }
    return [(operands[operand], shape) for operand, shape in shapes.items()]


class StreamPrefetcher:
    """Prefetches the region of each array that the next tile group will access.

    Tiles traverse an array in memory order, so a tile's index determines its approximate offset.
    The group of `group_size` tiles from `first_tile` runs for `step_count` steps, and each step
    prefetches an equal fraction of the next group's region.
    """

    def __init__(
        self,
        arrays: Iterable[tuple[FloatPointer, Shape]],
        tiling: Tiling,
        first_tile: Value,
        group_size: int,
        step_count: int,
    ) -> None:
        self._streams = []
        # A window extends below its row of tiles, so look another 1.5 rows ahead.
        lookahead_tiles = group_size + ceil_div(3 * tiling.grid_shape[1], 2)
        for pointer, shape in arrays:
            size = math.prod(shape)
            step_floats = ceil_div(size * group_size, tiling.tile_count * step_count)
            is_affordable = step_floats <= MAX_LINES_PER_STEP * CACHE_LINE_FLOATS
            if size >= MIN_PREFETCH_FLOATS and is_affordable:
                start = pointer + (first_tile + lookahead_tiles) * size // tiling.tile_count
                self._streams.append((start, step_floats))

    def emit_step(self, step: Index) -> None:
        for start, step_floats in self._streams:
            for line_offset in range(0, step_floats, CACHE_LINE_FLOATS):
                start.prefetch(step * step_floats + line_offset)
