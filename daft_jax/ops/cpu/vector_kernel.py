"""A kernel for elementwise arithmetic on small arrays, whose code is independent of their size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, override

import jax
import numpy as np

from daft_jax.ops.cpu.builder import INT, KernelBuilder, Value
from daft_jax.ops.cpu.expression_codegen import ExpressionEmitter, VectorIndex
from daft_jax.ops.cpu.kernel import Kernel, KernelBuffers
from daft_jax.ops.expressions import Expression
from daft_jax.ops.geometry import Shape

MAX_VECTOR_SIZE = 2**14
# The shapes of a `Load` of a whole flattened operand, and of a broadcast scalar.
VECTOR_SHAPE, SCALAR_SHAPE = (1, 1, 1, MAX_VECTOR_SIZE), (1, 1, 1, 1)


@dataclass(frozen=True)
class VectorKernel(Kernel):
    """Evaluates `expressions` on flattened arrays of one size, in a single work item.

    The size is passed at run time, and `shapes` is not in the cache key, so layers share the code.
    """

    expressions: tuple[Expression, ...]
    shapes: tuple[Shape, ...] = field(repr=False)

    def __str__(self) -> str:
        return f"vectors to {len(self.expressions)} results"

    @property
    @override
    def work_item_count(self) -> int:
        return 1

    @property
    @override
    def cycles(self) -> float:
        return math.prod(self.shapes[0]) * len(self.expressions)

    @property
    @override
    def result_shapes(self) -> Sequence[Shape]:
        return self.shapes

    @override
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        float_size = builder.extract_first_lane(buffers.operands[-1].load_broadcast())
        size = Value(builder, builder.llvm.fptosi(float_size.raw, INT))

        def emit_vector(offset: Value, mask: Value | None) -> None:
            index = VectorIndex(0, 0, 0, offset, mask)
            emitter = ExpressionEmitter(builder, buffers.operands, index)
            for expression, result in zip(self.expressions, buffers.results, strict=True):
                result.store(offset, emitter.emit_floats(expression), mask)

        # Only the last vector is masked, because masked stores are slow on some processors.
        tail_size = size % self.lanes
        for offset in builder.emit_for(size - tail_size, self.lanes):
            emit_vector(offset, None)
        with builder.emit_if(tail_size > 0):
            emit_vector(size - tail_size, builder.emit_lane_mask(tail_size))

    def compute_results(self, operands: Sequence[Any]) -> Sequence[jax.Array]:
        return self(*operands, np.float32(math.prod(self.shapes[0])))
