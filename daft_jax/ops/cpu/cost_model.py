"""The analytic cost model that selects a convolution's algorithm, tiling and register block."""

import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from daft_jax.ops.cpu.backend import Processor
from daft_jax.ops.cpu.kernel import ceil_div
from daft_jax.ops.cpu.microkernel import FMA_LATENCY, RegisterBlock, iter_register_blocks
from daft_jax.ops.cpu.tiling import Tiling
from daft_jax.ops.cpu.winograd import MAX_WINDOW_SIZE
from daft_jax.ops.geometry import ConvGeometry

TRANSFORM_CYCLES = 5.0  # per vector that a Winograd input or output transform produces or consumes
SPILL_PENALTY = 1.25  # cost factor when a transform's inputs and outputs fill the registers
WEIGHT_CYCLES = 2.5  # per vector of the filter transform; rises as wider panels exceed the L1 cache
COPY_CYCLES, LANE_SUM_CYCLES, TILE_CYCLES = 2.0, 5.0, 30.0
MEMORY_CYCLES = 0.5  # per float read from main memory
PACKING_CYCLES = 1.5  # per float of a packed filter
L1_CACHE_FLOATS, L2_VECTOR_CYCLES = 6144, 0.4  # a larger panel is read again for every block
CORE_CACHE_FLOATS = 2**17  # fits in a core's private cache, with headroom
MAX_STRIP_WIDTH = 48  # pixels
MAX_GATHER_FLOATS = 4096  # per group of strips, so that their windows stay in the L1 cache


class ConvPlan(NamedTuple):
    """One way to compute a convolution, and its estimated `cycles`."""

    cycles: float
    tiling: Tiling
    block: RegisterBlock
    algorithm: Literal["direct", "dots", "winograd", "few tiles", "depthwise"]

    def __str__(self) -> str:
        return f"{self.algorithm} tile {self.tiling.tile_shape} block {tuple(self.block)}"


def iter_winograd_tilings(geometry: ConvGeometry, lanes: int) -> Iterator[Tiling]:
    rows, columns, channels, features = geometry.kernel
    if rows == columns > 1 and geometry.stride == (1, 1) and min(channels, features) >= lanes // 2:
        for tile_size in range(2, MAX_WINDOW_SIZE - rows + 2):
            yield Tiling(geometry, (tile_size, tile_size))


def estimate_data_movement_cycles(tiling: Tiling, processor: Processor) -> float:
    """Estimate the cycles to gather all windows, and to store or gather all output tiles."""
    (channels, features), lanes = tiling.geometry.kernel[2:], processor.lanes
    window_pixels, feature_vectors = math.prod(tiling.window_shape), ceil_div(features, lanes)
    if tiling.is_winograd:
        has_spills = 2 * tiling.window_shape[0] >= processor.register_count
        vector_cycles = TRANSFORM_CYCLES * (SPILL_PENALTY if has_spills else 1)
        pixel_vectors = ceil_div(channels, lanes) + feature_vectors
        return tiling.tile_count * window_pixels * pixel_vectors * vector_cycles
    # Partial strips need a bounds check on every stored pixel.
    store_count = tiling.tile_shape[1] * feature_vectors * (1 + tiling.has_partial_tiles(1))
    copy_count = window_pixels * channels / lanes + store_count
    return tiling.tile_count * (copy_count * COPY_CYCLES + TILE_CYCLES)


def estimate_weight_read_cycles(weight_count: int) -> float:
    return max(weight_count - CORE_CACHE_FLOATS, 0) * MEMORY_CYCLES


def estimate_overhead_cycles(tiling: Tiling, processor: Processor) -> float:
    """Estimate the cycles for data movement and for one pass over the packed weights."""
    filter_shape = tiling.geometry.kernel
    tap_shape = tiling.window_shape if tiling.is_winograd else filter_shape[:2]
    read_cycles = estimate_weight_read_cycles(math.prod((*tap_shape, *filter_shape[2:])))
    return estimate_data_movement_cycles(tiling, processor) + read_cycles


@functools.cache
def select_strips(geometry: ConvGeometry, multiple: int, max_width: int) -> Tiling:
    """Return the strips with the least overhead whose width is divisible by `multiple`."""
    widths = range(multiple, max(max_width, multiple) + 1, multiple)
    tilings = (Tiling(geometry, (1, width)) for width in widths)
    return min(tilings, key=lambda tiling: tiling.tile_count * (tiling.tile_shape[1] + 2))


def iter_depthwise_plans(geometry: ConvGeometry, processor: Processor) -> Iterator[ConvPlan]:
    """Yield plans in which a strip's pixels and a filter row are held in registers."""
    rows, columns, _, features = geometry.kernel
    for width in range(1, min(max(processor.register_count - columns - 2, 4), 14) + 1):
        strips = Tiling(geometry, (1, width))
        load_count = strips.window_shape[1] + columns
        row_cycles = max(width * columns / 2, load_count / 1.6, FMA_LATENCY * columns) + 2
        vector_cycles = rows * row_cycles + 2 * COPY_CYCLES * width + 10
        cycles = strips.tile_count * ceil_div(features, processor.lanes) * vector_cycles
        yield ConvPlan(cycles, strips, RegisterBlock(width, 1), "depthwise")


def iter_forward_plans(geometry: ConvGeometry, processor: Processor) -> Iterator[ConvPlan]:
    (rows, columns, channels, features), lanes = geometry.kernel, processor.lanes
    vector_count = ceil_div(features, lanes)
    pixel_floats = rows * geometry.stride[1] * channels
    max_strip_width = min(MAX_GATHER_FLOATS // pixel_floats, MAX_STRIP_WIDTH)
    for block in iter_register_blocks(processor):
        for tiling in iter_winograd_tilings(geometry, lanes):
            position_count, tile_count = math.prod(tiling.window_shape), tiling.tile_count
            position_cycles = block.estimate_matmul_cycles(tile_count, channels, vector_count)
            cycles = position_count * position_cycles + estimate_overhead_cycles(tiling, processor)
            yield ConvPlan(cycles, tiling, block, "winograd")
            if tile_count * position_count * block.vectors * lanes <= CORE_CACHE_FLOATS:
                channel_cycles = (
                    block.estimate_matmul_cycles(tile_count, lanes, vector_count) / lanes
                    + WEIGHT_CYCLES * vector_count * block.vectors**0.5
                )
                overhead_cycles = estimate_data_movement_cycles(tiling, processor)
                overhead_cycles += estimate_weight_read_cycles(math.prod(geometry.kernel))
                cycles = position_count * channels * channel_cycles + overhead_cycles
                yield ConvPlan(cycles, tiling, block, "few tiles")
        strips = select_strips(geometry, block.rows, max_strip_width)
        block_count = strips.tile_count * strips.tile_shape[1] // block.rows
        overhead_cycles = estimate_overhead_cycles(strips, processor)
        term_count = rows * columns * channels
        block_cycles = block.estimate_matmul_cycles(block.rows, term_count, vector_count)
        if term_count * block.vectors * lanes > L1_CACHE_FLOATS:
            block_cycles += term_count * block.vectors * L2_VECTOR_CYCLES
        yield ConvPlan(block_count * block_cycles + overhead_cycles, strips, block, "direct")
        if block.vectors == features:
            term_count = rows * ceil_div(columns * channels, lanes)
            block_cycles = term_count * (block.cycles_per_term + block.rows / 2)
            block_cycles += LANE_SUM_CYCLES * block.rows * features
            cycles = block_count * block_cycles + overhead_cycles
            yield ConvPlan(cycles, strips, block, "dots")


def iter_weight_gradient_plans(geometry: ConvGeometry, processor: Processor) -> Iterator[ConvPlan]:
    """Yield plans in which a block's rows index the filter, and its terms are tiles or pixels."""
    (rows, columns, channels, features), lanes = geometry.kernel, processor.lanes
    vector_count = ceil_div(features, lanes)
    strips = select_strips(geometry, 1, MAX_STRIP_WIDTH)
    for block in iter_register_blocks(processor):
        for tiling in iter_winograd_tilings(geometry, lanes) if lanes % block.rows == 0 else ():
            plane_count = math.prod(tiling.window_shape)
            plane_cycles = block.estimate_matmul_cycles(channels, tiling.tile_count, vector_count)
            cycles = plane_count * plane_cycles + estimate_overhead_cycles(tiling, processor)
            yield ConvPlan(cycles, tiling, block, "winograd")
        plane_count = 1 if block.rows == rows * columns * channels else rows
        pixel_count = strips.tile_count * strips.tile_shape[1]
        plane_cycles = block.estimate_matmul_cycles(columns * channels, pixel_count, vector_count)
        cycles = plane_count * plane_cycles + estimate_overhead_cycles(strips, processor)
        yield ConvPlan(cycles, strips, block, "direct")


def add_packing_cycles(plan: ConvPlan) -> ConvPlan:
    """Add the cycles to reorder or transform the filter ahead of the kernel."""
    tiling, filter_shape = plan.tiling, plan.tiling.geometry.kernel
    tap_shape = tiling.window_shape if plan.algorithm == "winograd" else filter_shape[:2]
    packed_floats = math.prod((*tap_shape, *filter_shape[2:]))
    return plan._replace(cycles=plan.cycles + packed_floats * PACKING_CYCLES)


@functools.cache
def select_plan(
    geometry: ConvGeometry,
    processor: Processor,
    for_weight_gradient: bool = False,
    has_static_weights: bool = False,
) -> ConvPlan:
    """Return the plan with the fewest estimated cycles. Static weights are packed only once."""
    if geometry.feature_group_count > 1:
        plans = iter_depthwise_plans(geometry, processor)
    elif for_weight_gradient:
        plans = iter_weight_gradient_plans(geometry, processor)
    else:
        plans = iter_forward_plans(geometry, processor)
        plans = plans if has_static_weights else map(add_packing_cycles, plans)
    return min(plans, key=lambda plan: plan.cycles)
