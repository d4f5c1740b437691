"""What the generated scanners share: a read position that checks its bounds, and bounded output."""

from collections.abc import Callable

from llvmlite import ir

from everflow._src.kernels.emit import BYTE, INT, INT32, POINTER, Array, Function, Operand, Value, Variable


def scanner(module: ir.Module, name: str, parameters: str) -> Function:
    """A function that returns an integer. `parameters` has `p` for a pointer and `i` for an integer."""
    return Function(module, name, INT, [POINTER if letter == "p" else INT for letter in parameters])


def counter(code: Function, initial: int = 0) -> Variable:
    return Variable(code.constant(initial))


def add_to(variable: Variable, amount: Operand = 1) -> None:
    variable.set(variable.get() + amount)


class Bytes:
    """A position in a buffer. `refuse` emits what happens when a read would pass its limit."""

    def __init__(self, code: Function, data: Value, refuse: Callable[[], None] = lambda: None) -> None:
        self.code = code
        self.data = data.array_of(BYTE)
        self.position = counter(code)
        self._refuse = refuse

    @property
    def at(self) -> Value:
        return self.position.get()

    def load(self, index: Value, kind: ir.Type) -> Value:
        return Value(self.code, self.code.builder.load((self.data + index).pointer.raw, typ=kind, align=1))

    def byte(self, index: Value) -> Value:
        """The byte at an index that the caller has checked."""
        return Value(self.code, self.code.builder.zext(self.load(index, BYTE).raw, INT))

    def peek(self, limit: Value) -> Value:
        """The next byte, or -1 at the limit."""
        found = counter(self.code, -1)
        with self.code.when(self.at < limit):
            found.set(self.byte(self.at))
        return found.get()

    def advance(self, count: Operand = 1) -> None:
        add_to(self.position, count)

    def refuse_if(self, condition: Value) -> None:
        with self.code.when(condition):
            self._refuse()

    def word(self, limit: Value) -> Value:
        self.refuse_if(limit - self.at < 4)
        value = self.load(self.at, INT32)
        self.advance(4)
        return value

    def varint(self, limit: Value) -> Value:
        code = self.code
        value, shift, latest = counter(code), counter(code), counter(code, 0x80)
        with code.repeat_while(lambda: latest.get() >= 0x80):
            self.refuse_if((self.at >= limit) | (shift.get() > 63))
            latest.set(self.byte(self.at))
            value.set(value.get() | Value(code, code.builder.shl((latest.get() & 0x7F).raw, shift.get().raw)))
            add_to(shift, 7)
            self.advance()
        return value.get()

    def delimited(self, limit: Value) -> Value:
        """Reads a length, and gives the end of the bytes that it announces."""
        length = self.varint(limit)
        self.refuse_if((length < 0) | (length > limit - self.at))
        return self.at + length


class Output:
    """Appends to an array. Items past its capacity are counted and not stored."""

    def __init__(self, array: Array, capacity: Value) -> None:
        self._array = array
        self._capacity = capacity
        self._size = counter(capacity.code)

    @property
    def size(self) -> Value:
        return self._size.get()

    def append(self, *item: Value) -> None:
        with self._capacity.code.when(self.size < self._capacity):
            for offset, value in enumerate(item):
                self._array[self.size * len(item) + offset] = value
        add_to(self._size)
