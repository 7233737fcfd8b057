"""An embedded DSL that emits LLVM IR while Python code runs.

Python numbers are compile-time constants. A `Value` is a runtime value, and arithmetic on it emits
instructions. `for i in builder.emit_for(n)` emits a loop, whose body Python executes once, whereas
`for i in range(n)` unrolls the loop.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

FLOAT, INT, INT32 = ir.FloatType(), ir.IntType(64), ir.IntType(32)
POINTER, VOID = ir.PointerType(), ir.VoidType()

type Index = Value | int
type Condition = Value | bool


def get_element_type(ir_type: Any) -> Any:
    return ir_type.element if isinstance(ir_type, ir.VectorType) else ir_type


class Value:
    """An SSA value: an integer, float or boolean scalar or vector. `raw` is the llvmlite value."""

    def __init__(self, builder: "KernelBuilder", raw: Any) -> None:
        self.builder, self.raw = builder, raw
        self.is_float = get_element_type(raw.type) == FLOAT

    def coerce_operand(self, other: Any) -> Any:
        """Convert `other` to this value's type, by making a constant or splatting a scalar."""
        ir_type = self.raw.type
        if isinstance(other, Value):
            return other.raw if other.raw.type == ir_type else self.builder.emit_splat(other).raw
        scalar = float(other) if self.is_float else int(other)
        is_vector = get_element_type(ir_type) != ir_type
        return ir.Constant(ir_type, [scalar] * ir_type.count if is_vector else scalar)

    def _emit_arithmetic(self, opcode: str, other: Any, swap_operands: bool = False) -> "Value":
        operands = (self.raw, self.coerce_operand(other))[:: -1 if swap_operands else 1]
        emit_fn = getattr(self.builder.llvm, "f" * self.is_float + opcode)
        flags = ["contract" if self.is_float else "nsw"]
        return Value(self.builder, emit_fn(*operands, flags=flags))

    def emit_binary(self, opcode: str, other: Any) -> "Value":
        """Emit a binary instruction without flags, so LLVM cannot contract it into an FMA."""
        emit_fn = getattr(self.builder.llvm, opcode)
        return Value(self.builder, emit_fn(self.raw, self.coerce_operand(other)))

    def emit_compare(self, predicate: str, other: Any) -> "Value":
        llvm = self.builder.llvm
        float_compare_fn = llvm.fcmp_unordered if predicate == "!=" else llvm.fcmp_ordered
        compare_fn = float_compare_fn if self.is_float else llvm.icmp_signed
        return Value(self.builder, compare_fn(predicate, self.raw, self.coerce_operand(other)))

    def __add__(self, other: Any) -> "Value":
        return self if other == 0 else self._emit_arithmetic("add", other)

    def __mul__(self, other: Any) -> "Value":
        return self if other == 1 else self._emit_arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> "Value":
        return self._emit_arithmetic("sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self._emit_arithmetic("sub", other, swap_operands=True)

    def __truediv__(self, other: Any) -> "Value":
        return self._emit_arithmetic("div", other)

    def __floordiv__(self, other: Any) -> "Value":
        """Emit an unsigned division. Like `%`, it requires non-negative integers."""
        return self if other == 1 else self.emit_binary("udiv", other)

    def __mod__(self, other: Any) -> "Value":
        return self.emit_binary("urem", other)

    def __divmod__(self, other: Any) -> tuple["Value", "Value"]:
        return self // other, self % other

    def __and__(self, other: Any) -> "Value":
        return self if other is True else self.emit_binary("and_", other)

    __rand__ = __and__

    def __lt__(self, other: Any) -> "Value":
        return self.emit_compare("<", other)

    def __gt__(self, other: Any) -> "Value":
        return self.emit_compare(">", other)

    def __ge__(self, other: Any) -> "Value":
        return self.emit_compare(">=", other)

    def __bool__(self) -> bool:
        raise TypeError("a runtime `Value` cannot be converted to bool; use `builder.emit_if`")


class Variable:
    """A mutable value in a stack slot, which LLVM promotes to a register."""

    def __init__(self, initial_value: Value) -> None:
        self._builder, self._type = initial_value.builder, initial_value.raw.type
        self._slot = self._builder.allocate_stack_slot(self._type)
        self.value = initial_value

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.llvm.load(self._slot, typ=self._type))

    @value.setter
    def value(self, new_value: Value) -> None:
        self._builder.llvm.store(new_value.raw, self._slot)


class FloatPointer:
    """A pointer to float32 elements. A `mask` selects the lanes to access; the others load 0."""

    def __init__(self, builder: "KernelBuilder", address: Any, is_read_only: bool = False) -> None:
        self._builder, self.address, self._is_read_only = builder, address, is_read_only

    def __add__(self, offset: Index) -> "FloatPointer":
        if isinstance(offset, int) and not offset:
            return self
        builder = self._builder
        address = builder.llvm.gep(self.address, [builder.as_integer(offset).raw], False, "", FLOAT)
        return FloatPointer(builder, address, self._is_read_only)

    def _emit_load(self, offset: Index, ir_type: Any) -> Value:
        instruction = self._builder.llvm.load((self + offset).address, typ=ir_type, align=4)
        if self._is_read_only:
            instruction.set_metadata("invariant.load", self._builder.module.add_metadata([]))
        return Value(self._builder, instruction)

    def load(self, offset: Index = 0, mask: Value | None = None) -> Value:
        """Load a vector."""
        builder = self._builder
        if mask is None:
            return self._emit_load(offset, builder.vector_type)
        arguments = [(self + offset).address, mask.raw, builder.emit_constant(0).raw]
        intrinsic = f"llvm.masked.load.v{builder.lanes}f32.p0"
        return builder.emit_call(intrinsic, builder.vector_type, arguments)

    def store(self, offset: Index, value: Value, mask: Value | None = None) -> None:
        """Store a vector or a scalar."""
        builder, address = self._builder, (self + offset).address
        if mask is None:
            builder.llvm.store(value.raw, address, align=4)
        else:
            intrinsic = f"llvm.masked.store.v{builder.lanes}f32.p0"
            builder.emit_call(intrinsic, VOID, [value.raw, address, mask.raw])

    def load_broadcast(self, offset: Index = 0) -> Value:
        """Load one float into every lane."""
        return self._builder.emit_splat(self._emit_load(offset, FLOAT))

    def prefetch(self, offset: Index = 0, cache_level: int = 2) -> None:
        """Prefetch one cache line. The address may be out of bounds."""
        flags = [INT32(0), INT32(4 - cache_level), INT32(1)]  # read, locality, data cache
        self._builder.emit_call("llvm.prefetch.p0", VOID, [(self + offset).address, *flags])


class KernelBuilder:
    """Builds one LLVM function with vectors of `lanes` floats. `llvm` is its `ir.IRBuilder`."""

    def __init__(
        self,
        module: Any,
        name: str,
        result_type: Any,
        parameter_types: Sequence[Any],
        lanes: int = 1,
    ) -> None:
        self.module, self.lanes, self.vector_type = module, lanes, ir.VectorType(FLOAT, lanes)
        self.function = ir.Function(module, ir.FunctionType(result_type, parameter_types), name)
        self.function.attributes.add("nounwind")
        self.parameters = [Value(self, argument) for argument in self.function.args]
        entry_block, body_block = (self.function.append_basic_block() for _ in range(2))
        self._entry_builder, self.llvm = ir.IRBuilder(entry_block), ir.IRBuilder(body_block)
        self._entry_builder.position_before(self._entry_builder.branch(body_block))

    def allocate_stack_slot(self, ir_type: Any) -> Any:
        slot = self._entry_builder.alloca(ir_type)
        slot.type = POINTER  # llvmlite's alloca returns a typed pointer; use an opaque one
        return slot

    def allocate_vectors(self, vector_count: int) -> FloatPointer:
        array_type = ir.ArrayType(self.vector_type, vector_count)
        return FloatPointer(self, self.allocate_stack_slot(array_type))

    def emit_call(self, name: str, result_type: Any, arguments: Sequence[Any]) -> Value:
        """Call an LLVM intrinsic or an external function, declaring it on first use."""
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return Value(self, self.llvm.call(function, arguments))

    def clobber_vector_registers(self) -> None:
        """Keep LLVM from holding earlier values in AVX registers, and spilling accumulators."""
        if self.lanes >= 8:
            constraints = ",".join(f"~{{xmm{index}}}" for index in range(2 * self.lanes))
            self.llvm.asm(ir.FunctionType(VOID, []), "", constraints, [], side_effect=True)

    def as_integer(self, index: Index) -> Value:
        return index if isinstance(index, Value) else Value(self, INT(int(index)))

    def emit_constant(self, scalar: float) -> Value:
        """Return a float vector with `scalar` in every lane."""
        return Value(self, ir.Constant(self.vector_type, [float(scalar)] * self.lanes))

    def emit_splat(self, scalar: Value) -> Value:
        undefined = ir.Constant(ir.VectorType(scalar.raw.type, self.lanes), ir.Undefined)
        vector = self.llvm.insert_element(undefined, scalar.raw, INT32(0))
        zero_indices = ir.Constant(ir.VectorType(INT32, self.lanes), None)
        return Value(self, self.llvm.shuffle_vector(vector, undefined, zero_indices))

    def emit_lane_mask(self, limit: Index) -> Value:
        """Return the mask of the lanes whose index is less than `limit`."""
        lane_indices = ir.Constant(ir.VectorType(INT32, self.lanes), list(range(self.lanes)))
        limit_int32 = (
            limit if isinstance(limit, int) else Value(self, self.llvm.trunc(limit.raw, INT32))
        )
        return Value(self, lane_indices) < limit_int32

    def emit_tail_mask(self, start: Index, size: int) -> Value | None:
        """Return the mask of lanes with `start + lane < size`, or None if that always holds."""
        is_full = start + self.lanes <= size if isinstance(start, int) else not size % self.lanes
        return None if is_full else self.emit_lane_mask(size - start)

    def emit_select(self, condition: Condition, on_true: Value, on_false: Any) -> Value:
        if condition is True:
            return on_true
        assert isinstance(condition, Value)
        return Value(
            self, self.llvm.select(condition.raw, on_true.raw, on_true.coerce_operand(on_false))
        )

    def emit_not(self, condition: Condition) -> Condition:
        return not condition if isinstance(condition, bool) else condition.emit_compare("==", 0)

    def emit_min(self, index: Index, limit: Index) -> Value:
        value = self.as_integer(index)
        return self.emit_select(value < limit, value, limit)

    def emit_clamp(self, index: Value, size: int) -> Value:
        """Clamp `index` to `[0, size - 1]`."""
        return self.emit_min(self.emit_select(index > 0, index, 0), size - 1)

    def emit_extremum(self, operation: str, lhs: Value, rhs: Value) -> Value:
        """Return the floating-point "max" or "min", which is NaN if either operand is NaN."""
        if isinstance(lhs.raw, ir.Constant):  # a constant on the right needs no test for NaN
            lhs, rhs = rhs, lhs
        extremum = self.emit_select(rhs > lhs if operation == "max" else rhs < lhs, rhs, lhs)
        return self.emit_select(rhs.emit_compare("==", rhs), extremum, rhs)

    def emit_lane_reduction(self, reduction: str, vector: Value) -> Value:
        """Reduce the lanes with "sum" or "max" by butterfly shuffles; all lanes get the result."""
        distance = self.lanes // 2
        while distance:
            permutation = ir.Constant(
                ir.VectorType(INT32, self.lanes), [lane ^ distance for lane in range(self.lanes)]
            )
            shuffled = Value(self, self.llvm.shuffle_vector(vector.raw, vector.raw, permutation))
            vector, distance = self.emit_combine(reduction, vector, shuffled), distance // 2
        return vector

    def emit_transpose(self, vectors: Sequence[Value]) -> list[Value]:
        """Transpose a square of `lanes` vectors, by swapping blocks of halving size."""
        vectors, lanes, index_type = list(vectors), self.lanes, ir.VectorType(INT32, self.lanes)
        distance = lanes // 2
        while distance:
            low = [lane + (lanes - distance) * bool(lane & distance) for lane in range(lanes)]
            for row in (row for row in range(lanes) if not row & distance):
                operands = vectors[row].raw, vectors[row + distance].raw
                for offset in (0, distance):
                    indices = ir.Constant(index_type, [lane + offset for lane in low])
                    vectors[row + offset] = Value(
                        self, self.llvm.shuffle_vector(*operands, indices)
                    )
            distance //= 2
        return vectors

    def emit_combine(self, reduction: str, lhs: Value, rhs: Value) -> Value:
        """Apply the binary operation of a "sum" or "max" reduction."""
        return lhs + rhs if reduction == "sum" else self.emit_extremum("max", lhs, rhs)

    def extract_first_lane(self, vector: Value) -> Value:
        return Value(self, self.llvm.extract_element(vector.raw, INT32(0)))

    def emit_for(self, stop: Index, step: int = 1, unroll: int = 1) -> Iterator[Any]:
        """Loop over `range(0, stop, step)`. A constant trip count up to `unroll` is unrolled."""
        if isinstance(stop, int) and stop <= unroll * step:
            yield from range(0, stop, step)
            return
        counter = Variable(self.as_integer(0))
        for _ in self.emit_loop():
            index = counter.value
            self.emit_break_if(index >= stop)
            yield index
            counter.value = index + step

    def emit_loop(self) -> Iterator[None]:
        """Loop until `emit_break_if`, which must be emitted before any nested loop."""
        header_block, self._exit_block = (self.function.append_basic_block() for _ in range(2))
        exit_block = self._exit_block
        self.llvm.branch(header_block)
        self.llvm.position_at_end(header_block)
        yield
        self.llvm.branch(header_block)
        self.llvm.position_at_end(exit_block)

    def emit_break_if(self, condition: Value) -> None:
        next_block = self.function.append_basic_block()
        self.llvm.cbranch(condition.raw, self._exit_block, next_block)
        self.llvm.position_at_end(next_block)

    def emit_if(self, condition: Condition) -> contextlib.AbstractContextManager[Any]:
        """Return a context manager whose instructions run only if `condition` holds."""
        if condition is True:
            return contextlib.nullcontext()
        assert isinstance(condition, Value)
        return self.llvm.if_then(condition.raw)
