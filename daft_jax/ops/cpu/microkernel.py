"""The matrix multiplication microkernel: a block of the result, accumulated in registers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from daft_jax.ops.cpu.backend import Processor
from daft_jax.ops.cpu.builder import FloatPointer, KernelBuilder, Value, Variable
from daft_jax.ops.cpu.kernel import ceil_div

FMA_LATENCY = 4  # cycles, at a throughput of two instructions per cycle


class RegisterBlock(NamedTuple):
    """The shape of the accumulator block: `rows` rows of `vectors` vectors."""

    rows: int
    vectors: int

    @property
    def cycles_per_term(self) -> float:
        """The cycles per outer product, bound by FMA throughput, load throughput or FMA latency."""
        load_count = self.rows + self.vectors
        bottleneck_cycles = max(self.rows * self.vectors / 2, load_count / 1.6, FMA_LATENCY)
        return bottleneck_cycles + load_count / 16 + 0.3

    def estimate_matmul_cycles(self, row_count: int, term_count: int, vector_count: int) -> float:
        """Estimate the cycles of `[row_count, term_count] @ [term_count, vector_count * lanes]`."""
        block_count = ceil_div(row_count, self.rows) * ceil_div(vector_count, self.vectors)
        block_cycles = term_count * self.cycles_per_term + 1.5 * self.rows * self.vectors + 10
        return block_count * block_cycles


def iter_register_blocks(processor: Processor) -> Iterator[RegisterBlock]:
    """Yield the blocks that fit in the vector registers with the operands of one outer product."""
    for vectors in range(1, 5):
        for rows in range(1, min((processor.register_count - 1 - vectors) // vectors, 16) + 1):
            yield RegisterBlock(rows, vectors)


class Accumulators:
    """The accumulators of a register block, initialised from `source`, or else to zero.

    A `vector_stride` or `rhs_stride` of 0 means that the vectors are contiguous.
    """

    def __init__(
        self,
        builder: KernelBuilder,
        block: RegisterBlock,
        source: FloatPointer | None = None,
        row_stride: int = 0,
        vector_stride: int = 0,
    ) -> None:
        def emit_initial_value(row: int, vector: int) -> Value:
            if source is None:
                return builder.emit_constant(0)
            return source.load(row * row_stride + vector * (vector_stride or builder.lanes))

        self._builder = builder
        self.rows = [
            [Variable(emit_initial_value(row, vector)) for vector in range(block.vectors)]
            for row in range(block.rows)
        ]

    def add_outer_product(
        self, lhs: FloatPointer, lhs_offsets: Sequence[int], rhs: FloatPointer, rhs_stride: int = 0
    ) -> None:
        """Add the outer product of the scalars `lhs[lhs_offsets]` and the vectors from `rhs`."""
        rhs_stride = rhs_stride or self._builder.lanes
        rhs_vectors = [rhs.load(index * rhs_stride) for index in range(len(self.rows[0]))]
        for row, lhs_offset in zip(self.rows, lhs_offsets, strict=True):
            lhs_vector = lhs.load_broadcast(lhs_offset)
            for accumulator, rhs_vector in zip(row, rhs_vectors, strict=True):
                accumulator.value += lhs_vector * rhs_vector

    def store(self, destination: FloatPointer, row_stride: int, vector_stride: int = 0) -> None:
        vector_stride = vector_stride or self._builder.lanes
        for row_index, row in enumerate(self.rows):
            for index, accumulator in enumerate(row):
                destination.store(row_index * row_stride + index * vector_stride, accumulator.value)
