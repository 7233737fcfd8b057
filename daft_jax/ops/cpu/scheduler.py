"""A work-stealing scheduler, emitted as LLVM IR, that runs work items on XLA's thread pool.

The calling thread publishes its job in the shared state, opens one slot per pool worker, and starts
processing work items itself. A pool worker claims a slot, processes work items, and then spins
briefly for the next job, because waking a thread takes longer than a small kernel. The caller waits
only for workers that claimed a slot, so a saturated pool cannot block it. The state holds one job
at a time; a concurrent caller runs its job single-threaded.
"""

from typing import Any

from llvmlite import ir

from daft_jax.ops.cpu import call_frame
from daft_jax.ops.cpu.builder import (
    INT,
    INT32,
    POINTER,
    VOID,
    Index,
    KernelBuilder,
    Value,
    Variable,
)
from daft_jax.ops.cpu.call_frame_codegen import emit_word_address, load_integer, load_pointer

MAX_WORKERS = 256
MAX_SPIN_COUNT = 400  # `sched_yield` calls before an idle worker returns its thread to the pool
COUNTER_STRIDE = 16  # words between counters, to prevent false sharing
# Word offsets in the shared state. `WORK_CURSORS` holds the next work item of each worker's range.
IN_USE, FREE_SLOTS, FINISHED_WORKERS, ACTIVE_WORKERS, JOB, WORK_CURSORS = range(
    0, 6 * COUNTER_STRIDE, COUNTER_STRIDE
)
JOB_TYPES = (POINTER, POINTER, INT, INT)  # call frame, work function, work item count, worker count
WORK_PARAMETERS = (POINTER, INT, INT)  # call frame, work item index, worker index


class SchedulerState:
    """Emits atomic operations on the global array of words that all threads share."""

    def __init__(self, builder: KernelBuilder, storage: Any) -> None:
        self._builder, self._storage = builder, storage

    def emit_address(self, offset: Index) -> Any:
        return emit_word_address(self._builder, self._storage, offset)

    def load_atomic(self, offset: Index) -> Value:
        word = self._builder.llvm.load_atomic(self.emit_address(offset), "acquire", 8, typ=INT)
        return Value(self._builder, word)

    def update_atomic(self, operation: str, offset: Index, operand: Index) -> Value:
        """Emit an atomic "add" or "xchg", and return the word's previous value."""
        llvm, raw_operand = self._builder.llvm, self._builder.as_integer(operand).raw
        old_value = llvm.atomic_rmw(operation, self.emit_address(offset), raw_operand, "acq_rel")
        return Value(self._builder, old_value)

    def compare_exchange(self, offset: Index, expected: Index, desired: Index) -> Value:
        """Emit an atomic compare-and-swap, and return its success flag."""
        llvm = self._builder.llvm
        operands = [self._builder.as_integer(operand).raw for operand in (expected, desired)]
        result = llvm.cmpxchg(self.emit_address(offset), *operands, "acq_rel", "acquire")
        return Value(self._builder, llvm.extract_value(result, 1))


def emit_indirect_call(
    builder: KernelBuilder, address: Any, result_type: Any, arguments: list[Any]
) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    address.type = signature.as_pointer()  # llvmlite reads a callee's signature from its type
    return builder.llvm.call(address, arguments)


def build_dispatcher_module(name: str) -> Any:
    """Build a module whose function `name` runs a job and returns a null `XLA_FFI_Error`."""
    module = ir.Module()
    storage_type = ir.ArrayType(INT, WORK_CURSORS + MAX_WORKERS * COUNTER_STRIDE)
    storage = ir.GlobalVariable(module, storage_type, "scheduler_state")
    storage.initializer, storage.linkage = storage_type(None), "internal"
    storage.align, storage.type = 8 * COUNTER_STRIDE, POINTER
    pool_worker = emit_pool_worker(module, storage)
    builder = KernelBuilder(module, name, POINTER, JOB_TYPES)
    state = SchedulerState(builder, storage)
    frame, work_fn, work_item_count, worker_count = builder.parameters
    emit_metadata_handler(builder, frame.raw)
    is_parallel = Variable(worker_count > 1)
    with builder.emit_if(is_parallel.value):
        is_parallel.value = state.compare_exchange(IN_USE, 0, 1)
    with builder.emit_if(is_parallel.value):
        for index, parameter in enumerate(builder.parameters):
            builder.llvm.store(parameter.raw, state.emit_address(JOB + index))
        for worker in builder.emit_for(worker_count):
            cursor_offset = WORK_CURSORS + worker * COUNTER_STRIDE
            state.update_atomic("xchg", cursor_offset, work_item_count * worker // worker_count)
        state.update_atomic("xchg", FREE_SLOTS, worker_count - 1)
        emit_work_loop(builder, state, builder.parameters, 0, pool_worker)
        claimed_slot_count = worker_count - 1 - state.update_atomic("xchg", FREE_SLOTS, 0)
        for _ in builder.emit_loop():
            builder.emit_break_if(state.load_atomic(FINISHED_WORKERS) >= claimed_slot_count)
            builder.emit_call("sched_yield", INT32, [])
        state.update_atomic("xchg", FINISHED_WORKERS, 0)
        state.update_atomic("xchg", IN_USE, 0)
        builder.llvm.ret(POINTER(None))
    for work_item in builder.emit_for(work_item_count):
        emit_indirect_call(builder, work_fn.raw, VOID, [frame.raw, work_item.raw, INT(0)])
    builder.llvm.ret(POINTER(None))
    return module


def emit_metadata_handler(builder: KernelBuilder, frame: Any) -> None:
    """Emit an early return that reports the API version if the call is XLA's metadata query."""
    interface = call_frame.get_installed_interface()
    major_version, minor_version = interface.version
    extension_address = load_integer(builder, frame, call_frame.EXTENSION)
    with builder.emit_if(extension_address.emit_compare("!=", 0)):
        extension = load_pointer(builder, frame, call_frame.EXTENSION)
        type_id = load_integer(builder, extension, call_frame.EXTENSION_TYPE, INT32)
        with builder.emit_if(type_id.emit_compare("==", interface.metadata_extension_type)):
            metadata = load_pointer(builder, extension, call_frame.METADATA)
            version_address = emit_word_address(builder, metadata, call_frame.VERSION)
            builder.llvm.store(INT(minor_version << 32 | major_version), version_address)
            traits_address = emit_word_address(builder, metadata, call_frame.TRAITS)
            builder.llvm.store(INT32(0), traits_address)
            builder.llvm.ret(POINTER(None))


def emit_work_loop(
    builder: KernelBuilder, state: SchedulerState, job: list[Value], worker: Index, pool_worker: Any
) -> None:
    """Emit a loop that drains the range of work items of `worker`, then steals from the others.

    The calling thread passes the function `pool_worker`. Before each work item, it schedules that
    function on the thread pool until `worker_count - 1` workers are active.
    """
    frame, work_fn, work_item_count, worker_count = job
    for steal_offset in builder.emit_for(worker_count):
        owner = (steal_offset + worker) % worker_count
        for _ in builder.emit_loop():
            work_item = state.update_atomic("add", WORK_CURSORS + owner * COUNTER_STRIDE, 1)
            builder.emit_break_if(work_item >= work_item_count * (owner + 1) // worker_count)
            if pool_worker:
                for _ in builder.emit_for(worker_count - 1 - state.load_atomic(ACTIVE_WORKERS)):
                    emit_worker_request(builder, state, frame.raw, pool_worker)
            arguments = [frame.raw, work_item.raw, builder.as_integer(worker).raw]
            emit_indirect_call(builder, work_fn.raw, VOID, arguments)


def emit_worker_request(
    builder: KernelBuilder, state: SchedulerState, frame: Any, pool_worker: Any
) -> None:
    """Emit a call that schedules the function `pool_worker` on XLA's thread pool."""

    def emit_api_call(function_offset: int, *fields: Any) -> Any:
        # Every argument struct starts with its size in bytes and an extension pointer.
        struct = builder.allocate_stack_slot(ir.ArrayType(INT, len(fields) + 2))
        for offset, field in enumerate([INT(8 * (len(fields) + 2)), INT(0), *fields]):
            builder.llvm.store(field, emit_word_address(builder, struct, offset))
        api = load_pointer(builder, frame, call_frame.API)
        address = load_pointer(builder, api, function_offset)
        return emit_indirect_call(builder, address, POINTER, [struct])

    interface = call_frame.get_installed_interface()
    state.update_atomic("add", ACTIVE_WORKERS, 1)
    context = load_pointer(builder, frame, call_frame.CONTEXT)
    error = emit_api_call(interface.schedule_offset, context, pool_worker, INT(0))
    with builder.emit_if(Value(builder, builder.llvm.ptrtoint(error, INT)).emit_compare("!=", 0)):
        state.update_atomic("add", ACTIVE_WORKERS, -1)  # the execution context has no thread pool
        emit_api_call(interface.destroy_error_offset, error)


def emit_pool_worker(module: Any, storage: Any) -> Any:
    """Add to `module` the function that pool threads run, and return it."""
    builder = KernelBuilder(module, "pool_worker", VOID, [POINTER])
    builder.function.linkage = "internal"
    state, spin_count = SchedulerState(builder, storage), Variable(builder.as_integer(0))
    for _ in builder.emit_loop():
        builder.emit_break_if(spin_count.value > MAX_SPIN_COUNT)
        spin_count.value += 1
        slot = state.load_atomic(FREE_SLOTS)  # once claimed, this is the worker's index
        with builder.emit_if(slot < 1):
            builder.emit_call("sched_yield", INT32, [])
        with (
            builder.emit_if(slot > 0),
            builder.emit_if(state.compare_exchange(FREE_SLOTS, slot, slot - 1)),
        ):
            job = [
                load_integer(builder, storage, JOB + index, ir_type)
                for index, ir_type in enumerate(JOB_TYPES)
            ]
            emit_work_loop(builder, state, job, slot, None)
            state.update_atomic("add", FINISHED_WORKERS, 1)
            spin_count.value = builder.as_integer(0)
    state.update_atomic("add", ACTIVE_WORKERS, -1)
    builder.llvm.ret_void()
    return builder.function
