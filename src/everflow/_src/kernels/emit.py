"""A thin layer over llvmlite's IR builder, so that generators read like the loops that they emit."""

import contextlib
import itertools
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from llvmlite import ir

from everflow._src.kernels.plan import CACHE_LINE_FLOATS, Place

VOID = ir.VoidType()
BOOL = ir.IntType(1)
BYTE = ir.IntType(8)
INT32 = ir.IntType(32)
INT = ir.IntType(64)
FLOAT = ir.FloatType()
POINTER = ir.PointerType()

Operand: TypeAlias = "Value | int | float"
Record = TypeVar("Record")


def vector(element: ir.Type, width: int) -> ir.Type:
    """`width` values of type `element`; a single one is a scalar."""
    return element if width == 1 else ir.VectorType(element, width)


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _width(kind: ir.Type) -> int:
    return int(kind.count) if isinstance(kind, ir.VectorType) else 1


def _arithmetic(on_integers: str, on_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        instruction = getattr(self.code.builder, on_floats if self.is_float else on_integers)
        return Value(self.code, instruction(self.raw, self.code.raw(other, self.type)))

    return apply


def _comparison(operator: str) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        compare = self.code.builder.fcmp_ordered if self.is_float else self.code.builder.icmp_signed
        return Value(self.code, compare(operator, self.raw, self.code.raw(other, self.type)))

    return apply


class Value:
    """A value in generated code. Operators emit instructions; `//` and `%` round towards zero."""

    def __init__(self, code: "Function", raw: ir.Value) -> None:
        self.code = code
        self.raw = raw
        self.type = raw.type
        self.is_float = _element(raw.type) == FLOAT

    __add__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __floordiv__ = _arithmetic("sdiv")
    __mod__ = _arithmetic("srem")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def is_nan(self) -> "Value":
        return Value(self.code, self.code.builder.fcmp_unordered("uno", self.raw, self.raw))

    def select(self, if_true: "Value", if_false: Operand) -> "Value":
        otherwise = self.code.raw(if_false, if_true.type)
        return Value(self.code, self.code.builder.select(self.raw, if_true.raw, otherwise))

    def at_most(self, limit: Operand) -> "Value":
        return (self < limit).select(self, limit)

    def at_least(self, limit: Operand) -> "Value":
        return (self > limit).select(self, limit)

    def ceil_div(self, divisor: Operand) -> "Value":
        return (self + divisor - 1) // divisor

    def to_float(self) -> "Value":
        return Value(self.code, self.code.builder.sitofp(self.raw, FLOAT))

    def unsigned_to_float(self) -> "Value":
        widened = self.code.builder.zext(self.raw, vector(INT32, _width(self.type)))
        return Value(self.code, self.code.builder.sitofp(widened, vector(FLOAT, _width(self.type))))

    def reinterpreted(self, kind: ir.Type) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.raw, kind))

    def picked(self, lanes: Sequence[int]) -> "Value":
        """The value made of these lanes of this one."""
        builder = self.code.builder
        if _width(self.type) == 1:
            return self.splat(len(lanes))
        if len(lanes) == 1:
            return Value(self.code, builder.extract_element(self.raw, INT32(lanes[0])))
        return Value(
            self.code, builder.shuffle_vector(self.raw, self.raw, vector(INT32, len(lanes))([*lanes]))
        )

    def to_int32(self) -> "Value":
        return Value(self.code, self.code.builder.trunc(self.raw, INT32))

    def splat(self, width: int) -> "Value":
        """This scalar in every lane of a vector."""
        if width == 1:
            return self
        builder = self.code.builder
        undefined = ir.Constant(vector(self.type, width), ir.Undefined)
        first = builder.insert_element(undefined, self.raw, INT32(0))
        return Value(self.code, builder.shuffle_vector(first, undefined, vector(INT32, width)(None)))

    def multiply_add(self, factor: "Value", addend: "Value") -> "Value":
        """`self * factor + addend` on vectors, fused where the CPU can."""
        return self.code.call(f"llvm.fmuladd.v{self.type.count}f32", self.type, self, factor, addend)

    def sum_of_lanes(self) -> "Value":
        return self.across_lanes(Value.__add__)

    def across_lanes(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Reduces a vector by halves."""
        builder, width, total = self.code.builder, self.type.count, self
        while width > 1:
            width //= 2
            upper = vector(INT32, self.type.count)([lane % width + width for lane in range(self.type.count)])
            total = combine(total, Value(self.code, builder.shuffle_vector(total.raw, total.raw, upper)))
        return Value(self.code, builder.extract_element(total.raw, INT32(0)))

    def array_of(self, element: ir.Type) -> "Array":
        """The memory that this pointer points to."""
        return Array(self, element)


class Array:
    """Memory seen as elements of one type. Adding an index gives the array that starts there."""

    def __init__(self, pointer: Value, element: ir.Type) -> None:
        self.pointer = pointer
        self.element = element
        self._code = pointer.code

    def __add__(self, index: Operand) -> "Array":
        indices = [self._code.raw(index, INT)]
        moved = self._code.builder.gep(self.pointer.raw, indices, source_etype=self.element)
        moved.type = POINTER
        return Array(Value(self._code, moved), self.element)

    def __getitem__(self, index: Operand) -> Value:
        return self.load(index, 1)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        """Stores a scalar, or a vector's lanes from `index` on."""
        self.store(index, value)

    def store(self, index: Operand, value: Operand, align: int = 4) -> None:
        self._code.builder.store(self._code.raw(value, self.element), (self + index).pointer.raw, align=align)

    def load(self, index: Operand, width: int, align: int = 4) -> Value:
        address, kind = (self + index).pointer.raw, vector(self.element, width)
        return Value(self._code, self._code.builder.load(address, typ=kind, align=align))

    def load_some(self, index: Operand, mask: Value) -> Value:
        """A vector of floats with zeros in the lanes that `mask` leaves out, whose memory is not touched."""
        zeros = self._code.constant(0, vector(FLOAT, mask.type.count))
        arguments = (self + index).pointer, self._code.constant(4, INT32), mask, zeros
        return self._code.call(f"llvm.masked.load.v{mask.type.count}f32.p0", zeros.type, *arguments)

    def store_some(self, index: Operand, value: Value, mask: Value) -> None:
        arguments = value, (self + index).pointer, self._code.constant(4, INT32), mask
        self._code.call(f"llvm.masked.store.v{mask.type.count}f32.p0", VOID, *arguments)

    def starts_a_line(self) -> Value:
        """Whether the first element is at the start of a cache line."""
        address = Value(self._code, self._code.builder.ptrtoint(self.pointer.raw, INT))
        return (address & 4 * CACHE_LINE_FLOATS - 1).equals(0)

    def prefetch(self, index: Operand) -> None:
        """Asks for an element's cache line. The address need not be valid."""
        for_reading, locality, of_data = (self._code.constant(number, INT32) for number in (0, 2, 1))
        self._code.call("llvm.prefetch.p0", VOID, (self + index).pointer, for_reading, locality, of_data)

    def atomic_add(self, amount: int) -> Value:
        """Adds to the first element, and returns what it held before."""
        before = self._code.builder.atomic_rmw("add", self.pointer.raw, self.element(amount), "acq_rel")
        return Value(self._code, before)

    def atomic_replace(self, expected: Operand, value: Operand) -> Value:
        """Sets the first element if it is `expected`, and returns whether it was."""
        builder, words = self._code.builder, (self._code.raw(word, INT) for word in (expected, value))
        outcome = builder.cmpxchg(self.pointer.raw, *words, "acq_rel", "acquire")
        return Value(self._code, builder.extract_value(outcome, 1))

    def atomic_load(self) -> Value:
        return Value(self._code, self._code.builder.load_atomic(self.pointer.raw, "acquire", 8, typ=INT))

    def fill_zeros(self, count: Value) -> None:
        """Clears `count` floats."""
        zero, volatile = self._code.constant(0, BYTE), self._code.constant(0, BOOL)
        self._code.call("llvm.memset.p0.i64", VOID, self.pointer, zero, count * 4, volatile)

    def copy_from(self, source: "Array", count: Value) -> None:
        """Copies `count` floats."""
        volatile = self._code.constant(0, BOOL)
        self._code.call("llvm.memcpy.p0.p0.i64", VOID, self.pointer, source.pointer, count * 4, volatile)

    def read(self, record: type[Record], start: int = 0) -> Record:
        """Loads the words of a plan's record, which may hold other records."""
        positions = itertools.count(start)

        def load(kind: Any) -> Any:
            if kind is Any:
                return self[next(positions)]
            return kind(*map(load, typing.get_type_hints(kind).values()))

        return typing.cast(Record, load(record))


class Variable:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, initial: Value) -> None:
        self._slot = initial.code.stack(initial.type, 1)
        self.set(initial)

    def get(self) -> Value:
        return self._slot[0]

    def set(self, value: Value) -> None:
        self._slot[0] = value

    def add(self, value: Operand) -> None:
        self.set(self.get() + value)


class Function:
    """A function under construction. Used as a context manager, which ends it with a return."""

    def __init__(self, module: ir.Module, name: str, result: ir.Type, parameters: Sequence[ir.Type]) -> None:
        self.module = module
        self._result = result
        self._function = ir.Function(module, ir.FunctionType(result, parameters), name)
        self._function.attributes.add("noinline")
        self._function.attributes.add("nounwind")
        self._locals = ir.IRBuilder(self._function.append_basic_block())
        self._start = self._function.append_basic_block()
        self.builder = ir.IRBuilder(self._start)
        self.parameters = [Value(self, parameter) for parameter in self._function.args]

    def __enter__(self) -> "Function":
        return self

    def __exit__(self, *exception: object) -> None:
        self._locals.branch(self._start)
        self.leave()

    def leave(self, value: Value | None = None) -> None:
        """Returns `value`, or by default zero or nothing."""
        if self._result == VOID:
            self.builder.ret_void()
        else:
            self.builder.ret(self._result(None) if value is None else value.raw)

    def raw(self, operand: Operand, kind: ir.Type) -> ir.Value:
        return operand.raw if isinstance(operand, Value) else self.constant(operand, kind).raw

    def constant(self, number: float, kind: ir.Type = INT) -> Value:
        if number == 0:
            return Value(self, kind(None))
        return Value(self, kind([number] * kind.count if isinstance(kind, ir.VectorType) else number))

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """The mask of a vector's first `count` lanes."""
        return Value(self, vector(INT32, lanes)(list(range(lanes)))) < count.to_int32().splat(lanes)

    def joined(self, parts: Sequence[Value]) -> Value:
        """One vector with the lanes of all the parts, whose number is a power of two."""
        if len(parts) == 1:
            return parts[0]
        if _width(parts[0].type) == 1:
            whole = ir.Constant(vector(parts[0].type, len(parts)), ir.Undefined)
            for lane, part in enumerate(parts):
                whole = self.builder.insert_element(whole, part.raw, INT32(lane))
            return Value(self, whole)
        first, second = self.joined(parts[: len(parts) // 2]), self.joined(parts[len(parts) // 2 :])
        lanes = list(range(2 * _width(first.type)))
        return Value(
            self, self.builder.shuffle_vector(first.raw, second.raw, vector(INT32, len(lanes))(lanes))
        )

    def transposed(self, rows: Sequence[Value]) -> list[Value]:
        """The columns of a square of vectors, by swapping ever larger blocks between pairs of rows."""
        size, square, block = len(rows), [row.raw for row in rows], 1
        while block < size:
            for upper in (i for i in range(size) if not i & block):
                pair = square[upper], square[upper + block]
                for target, shift in ((upper, 0), (upper + block, block)):
                    lanes = [(lane & ~block) + shift + size * bool(lane & block) for lane in range(size)]
                    square[target] = self.builder.shuffle_vector(*pair, vector(INT32, size)(lanes))
            block *= 2
        return [Value(self, column) for column in square]

    def stack(self, element: ir.Type, count: int, align: int | None = None) -> Array:
        memory = self._locals.alloca(ir.ArrayType(element, count))
        memory.type, memory.align = POINTER, align
        return Array(Value(self, memory), element)

    def address_of(self, name: str) -> Value:
        """A pointer to a function or variable of this module."""
        return Value(self, ir.FormattedConstant(POINTER, self.module.globals[name].get_reference()))

    def call(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        """Calls a function of this module, of the C library or of LLVM."""
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [value.type for value in arguments]), name)
        return Value(self, self.builder.call(self.module.globals[name], [value.raw for value in arguments]))

    def call_pointer(self, address: Value, result: ir.Type, *arguments: Value) -> Value:
        """Calls the function whose address is the integer `address`."""
        signature = ir.FunctionType(result, [value.type for value in arguments])
        callee = self.builder.inttoptr(address.raw, signature.as_pointer())
        return Value(self, self.builder.call(callee, [value.raw for value in arguments]))

    def when(self, condition: Value) -> contextlib.AbstractContextManager[Any]:
        return typing.cast(contextlib.AbstractContextManager[Any], self.builder.if_then(condition.raw))

    def branches(self, condition: Value) -> contextlib.AbstractContextManager[Any]:
        """Gives two context managers, for when `condition` holds and for when it does not."""
        return typing.cast(contextlib.AbstractContextManager[Any], self.builder.if_else(condition.raw))

    @contextlib.contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextlib.contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        counter = Variable(Value(self, self.raw(start, INT)))
        with self.repeat_while(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)


class KernelFunction(Function):
    """A function that runs one task of a stage: `kernel(arguments, buffers, task)`."""

    def __init__(self, module: ir.Module, number: int) -> None:
        super().__init__(module, kernel_name(number), VOID, [POINTER, POINTER, INT])
        self.arguments = self.parameters[0].array_of(INT)
        self.task = self.parameters[2]

    def __enter__(self) -> "KernelFunction":
        return self

    def floats_at(self, place: Place) -> Array:
        buffer = self.parameters[1].array_of(POINTER)[place.buffer]
        return buffer.array_of(FLOAT) + place.offset

    def task_range(self, per_task: Value, total: Value) -> tuple[Value, Value]:
        """The start and end of this task's share of `total` items."""
        start = self.task * per_task
        return start, (start + per_task).at_most(total)


def kernel_name(number: int) -> str:
    return f"everflow_kernel_{int(number)}"


def unravel(index: Value, *sizes: Value) -> list[Value]:
    """Splits a flat index. `sizes` are those of all the axes but the first."""
    digits = []
    for size in reversed(sizes):
        digits.append(index % size)
        index = index // size
    return [index, *reversed(digits)]
