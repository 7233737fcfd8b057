"""Emits accesses to XLA's FFI call frame. Offsets are those of `call_frame.py`, in 8-byte words."""

from typing import Any

from daft_jax.ops.cpu.builder import INT, POINTER, Index, KernelBuilder, Value
from daft_jax.ops.cpu.call_frame import BUFFER_DATA


def emit_word_address(builder: KernelBuilder, base: Any, offset: Index) -> Any:
    return builder.llvm.gep(base, [builder.as_integer(offset).raw], source_etype=INT)


def load_pointer(builder: KernelBuilder, base: Any, offset: Index) -> Any:
    return builder.llvm.load(emit_word_address(builder, base, offset), typ=POINTER)


def load_integer(builder: KernelBuilder, base: Any, offset: Index, ir_type: Any = INT) -> Value:
    return Value(builder, builder.llvm.load(emit_word_address(builder, base, offset), typ=ir_type))


def load_buffer_data(builder: KernelBuilder, frame: Any, list_offset: int, index: int) -> Any:
    """Load the data pointer of buffer `index`. `list_offset` is `ARGUMENTS` or `RESULTS`."""
    buffer = load_pointer(builder, load_pointer(builder, frame, list_offset), index)
    return load_pointer(builder, buffer, BUFFER_DATA)
