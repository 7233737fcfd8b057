"""The base class of all kernels: LLVM module construction, registration and the FFI call."""

import abc
import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from llvmlite import ir

from daft_jax.ops.cpu import call_frame
from daft_jax.ops.cpu.backend import (
    DISPATCHER_SYMBOL,
    CpuTarget,
    compute_symbol_name,
    register_kernel,
)
from daft_jax.ops.cpu.builder import INT, POINTER, VOID, FloatPointer, KernelBuilder, Value
from daft_jax.ops.cpu.call_frame_codegen import load_buffer_data
from daft_jax.ops.cpu.scheduler import MAX_WORKERS, WORK_PARAMETERS
from daft_jax.ops.geometry import Shape

CACHE_LINE_FLOATS = 16
MIN_CYCLES_PER_WORKER = 8000  # less work does not repay the cost of dispatching it to a thread


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def pad_stride(stride: int) -> int:
    """Round `stride` up to an odd number of cache lines, so that rows map to different sets."""
    return (ceil_div(stride, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS


@dataclass(frozen=True)
class KernelBuffers:
    """Pointers to a kernel's operands and results, and to the current worker's scratch buffers."""

    operands: list[FloatPointer]
    results: list[FloatPointer]
    scratch: list[FloatPointer]


@dataclass(frozen=True)
class Kernel(abc.ABC):
    """A computation on float32 arrays of static shapes, divided into independent work items.

    Work items may run in any order on any core. The dataclass fields are the cache key, so they
    must determine the generated code completely.
    """

    target: CpuTarget

    @property
    @abc.abstractmethod
    def work_item_count(self) -> int: ...

    @property
    @abc.abstractmethod
    def cycles(self) -> float:
        """A rough estimate of the total cycles of all work items."""

    @property
    @abc.abstractmethod
    def result_shapes(self) -> Sequence[Shape]: ...

    @property
    def scratch_sizes(self) -> Sequence[int]:
        """The size of each scratch buffer that is private to a worker."""
        return ()

    @abc.abstractmethod
    def emit_work_item(
        self, builder: KernelBuilder, buffers: KernelBuffers, work_item: Value
    ) -> None:
        """Emit the code that computes the work item with index `work_item`."""

    @property
    def lanes(self) -> int:
        return self.target.processor.lanes

    @property
    def worker_count(self) -> int:
        cost_limit = math.ceil(self.cycles / MIN_CYCLES_PER_WORKER)
        return max(min(self.target.worker_count, MAX_WORKERS, self.work_item_count, cost_limit), 1)

    @functools.cached_property
    def name(self) -> str:
        """The symbol name. It starts with `str(self)`, so that profiles describe the kernel."""
        return re.sub(r"\W+", "_", f"{self} {compute_symbol_name(self)}")

    def _compute_scratch_offsets(self) -> list[int]:
        """Return the offset of each scratch buffer, followed by one worker's total size."""
        return np.cumsum([0, *(pad_stride(size) for size in self.scratch_sizes)]).tolist()

    def build_module(self, operand_count: int) -> Any:
        """Build an LLVM module with the function `work` and the FFI handler that dispatches it."""
        module, result_count = ir.Module(), len(self.result_shapes)
        builder = KernelBuilder(module, "work", VOID, WORK_PARAMETERS, self.lanes)
        builder.function.linkage = "internal"
        frame, work_item, worker = builder.parameters

        def load_buffer(list_offset: int, index: int) -> FloatPointer:
            address = load_buffer_data(builder, frame.raw, list_offset, index)
            return FloatPointer(builder, address, is_read_only=list_offset == call_frame.ARGUMENTS)

        *scratch_offsets, worker_stride = self._compute_scratch_offsets()
        buffers = KernelBuffers(
            [load_buffer(call_frame.ARGUMENTS, index) for index in range(operand_count)],
            [load_buffer(call_frame.RESULTS, index) for index in range(result_count)],
            [
                load_buffer(call_frame.RESULTS, result_count) + (worker * worker_stride + offset)
                for offset in scratch_offsets
            ],
        )
        self.emit_work_item(builder, buffers, work_item)
        builder.llvm.ret_void()
        handler = KernelBuilder(module, self.name, POINTER, [POINTER])
        job = [
            handler.parameters[0].raw,
            builder.function,
            INT(self.work_item_count),
            INT(self.worker_count),
        ]
        handler.llvm.ret(handler.emit_call(DISPATCHER_SYMBOL, POINTER, job).raw)
        return module

    @property
    def buffer_shapes(self) -> list[Shape]:
        """The result shapes, followed by one extra result that holds all workers' scratch space."""
        scratch_size = self.worker_count * self._compute_scratch_offsets()[-1]
        return [*self.result_shapes, (max(scratch_size, 1),)]

    def register_handler(self, operand_count: int, can_defer: bool = False) -> None:
        """Compile the kernel, or load it from the cache, and register it as an FFI target."""
        build_fn = functools.partial(self.build_module, operand_count)
        register_kernel(self.name, build_fn, self.target.processor, can_defer)

    def __call__(self, *operands: Any) -> Sequence[jax.Array]:
        is_traced = any(isinstance(operand, jax.core.Tracer) for operand in operands)
        self.register_handler(len(operands), can_defer=is_traced)
        buffer_types = [jax.ShapeDtypeStruct(shape, np.float32) for shape in self.buffer_shapes]
        return jax.ffi.ffi_call(self.name, buffer_types)(*operands)[:-1]
