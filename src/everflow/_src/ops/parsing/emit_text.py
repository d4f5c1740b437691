"""Generates the scanners of CSV and of numbers in text, and the maker of `bytes` objects."""

from llvmlite import ir

from everflow._src.kernels.emit import INT, Value, Variable
from everflow._src.ops.parsing.csv_fields import Decimal, Problem
from everflow._src.ops.parsing.emit_bytes import Bytes, Output, add_to, counter, scanner

_DOUBLE = ir.DoubleType()
_CR, _LF = b"\r\n"
_MOST_DIGITS = 18  # any number of that many fits in an int64
_EXACT_MANTISSA = 2**53
_EXACT_POWER = 22


def emit(module: ir.Module) -> None:
    _emit_cut(module)
    _emit_split(module)
    _emit_integers(module)
    _emit_doubles(module)


def _emit_cut(module: ir.Module) -> None:
    """Fills an object array with `new_bytes` of each span. It stops if that fails."""
    with scanner(module, "cut_bytes", "ppipi") as code:
        data, spans, count, objects, new_bytes = code.parameters
        source = Bytes(code, data)
        with code.loop(0, count) as index:
            span = spans.array_of(INT) + index * 2
            made = code.call_pointer(new_bytes, INT, (source.data + span[0]).pointer, span[1] - span[0])
            with code.when(made.equals(0)):
                code.leave()
            objects.array_of(INT)[index] = made


class _Splitter:
    """Emits the reading of one row's fields."""

    def __init__(self, source: Bytes, delimiter: Value, quote: Value, breaks: Value, fields: Output) -> None:
        self.source, self.code, self.fields = source, source.code, fields
        self.delimiter, self.quote, self.breaks = delimiter, quote, breaks.differs(0)
        self.problem, self.escapes, self.filled, self.lines = (counter(self.code) for _ in range(4))

    def _is_break(self, byte: Value) -> Value:
        return byte.equals(_CR) | byte.equals(_LF)

    def _ends_field(self, byte: Value) -> Value:
        return (byte < 0) | byte.equals(self.delimiter) | (self._is_break(byte) & self.breaks)

    def _report(self, condition: Value, problem: Problem) -> None:
        with self.code.when(condition & self.problem.get().equals(0)):
            self.problem.set(self.code.constant(int(problem)))

    def _add(self, start: Value, end: Value) -> None:
        self.fields.append(start, end)
        add_to(self.filled, end - start)

    def _plain(self, limit: Value) -> None:
        source, start = self.source, self.source.at
        with self.code.repeat_while(lambda: self._ends_field(source.peek(limit)).equals(0)):
            byte = source.byte(source.at)
            self._report(byte.equals(self.quote) | self._is_break(byte), Problem.STRAY_QUOTE)
            source.advance()
        self._add(start, source.at)

    def _quoted(self, limit: Value) -> None:
        source, code = self.source, self.code
        source.advance()
        start, end = source.at, counter(code, -1)
        with code.repeat_while(lambda: (end.get() < 0) & (source.at < limit)):
            byte = source.byte(source.at)
            source.advance()
            add_to(self.lines, byte.equals(_LF).select(code.constant(1), 0))
            with code.when(byte.equals(self.quote)):
                following = source.peek(limit)
                with code.branches(self._ends_field(following)) as (closes, goes_on):
                    with closes:
                        end.set(source.at - 1)
                    with goes_on:
                        self._report(following.differs(self.quote), Problem.UNESCAPED_QUOTE)
                        add_to(self.escapes)
                        source.advance()
        self._report(end.get() < 0, Problem.UNCLOSED_QUOTE)
        self._add(start, (end.get() < 0).select(limit, end.get()))

    def row(self, limit: Value) -> None:
        source, code = self.source, self.code
        for variable in (self.problem, self.escapes, self.filled):
            variable.set(code.constant(0))
        separator = Variable(self.delimiter)
        with code.repeat_while(lambda: separator.get().equals(self.delimiter)):
            with code.branches(source.peek(limit).equals(self.quote)) as (quoted, plain):
                with quoted:
                    self._quoted(limit)
                with plain:
                    self._plain(limit)
            separator.set(source.peek(limit))
            source.position.set((source.at + 1).at_most(limit))
        with code.when(separator.get().equals(_CR) & source.peek(limit).equals(_LF)):
            source.advance()
        add_to(self.lines)


def _emit_split(module: ir.Module) -> None:
    """Splits texts into the rows that `csv_fields.Rows` describes, as many as fit. Returns their number.

    With `breaks`, line ends separate rows. Without, each text is one row, less its final line end.
    """
    with scanner(module, "split_csv", "ppiiiipipi") as code:
        data, lengths, count, delimiter, quote, breaks, *outputs = code.parameters
        field_spans, field_capacity, row_table, row_capacity = outputs
        source, limit = Bytes(code, data), counter(code)
        fields = Output(field_spans.array_of(INT), field_capacity)
        rows = Output(row_table.array_of(INT), row_capacity)
        splitter = _Splitter(source, delimiter, quote, breaks, fields)
        with code.loop(0, count) as index:
            text_end = source.at + lengths.array_of(INT)[index]
            limit.set(text_end)
            for line_end in (_LF, _CR):
                with code.when(breaks.equals(0) & (limit.get() > source.at)):
                    add_to(limit, source.byte(limit.get() - 1).equals(line_end).select(code.constant(-1), 0))
            rows_before = rows.size
            with code.repeat_while(
                lambda: (source.at < limit.get()) | (breaks.equals(0) & rows.size.equals(rows_before))
            ):
                first, start = fields.size, source.at
                splitter.row(limit.get())
                with code.when((fields.size > field_capacity) | (rows.size >= row_capacity)):
                    code.leave(rows.size)
                facts = (splitter.problem, splitter.escapes, splitter.filled, splitter.lines)
                rows.append(first, fields.size - first, start, source.at, *[fact.get() for fact in facts])
            source.position.set(text_end)
        with code.when(rows.size > 0):
            code.leave(rows.size)


def _skip_spaces(source: Bytes, limit: Value) -> None:
    with source.code.repeat_while(lambda: source.peek(limit).equals(ord(" "))):
        source.advance()


def _is_negative(source: Bytes, limit: Value) -> Value:
    byte = source.peek(limit)
    with source.code.when(byte.equals(ord("-")) | byte.equals(ord("+"))):
        source.advance()
    return byte.equals(ord("-"))


def _digits(source: Bytes, limit: Value, value: Variable) -> Value:
    """Appends a run of digits to `value`, which may wrap around, and gives its length."""
    start = source.at

    def at_digit() -> Value:
        byte = source.peek(limit)
        return (byte >= ord("0")) & (byte <= ord("9"))

    with source.code.repeat_while(at_digit):
        value.set(value.get() * 10 + source.byte(source.at) - ord("0"))
        source.advance()
    return source.at - start


def _emit_integers(module: ir.Module) -> None:
    """Parses the spans that hold plain integers, and marks each with a `Decimal`."""
    with scanner(module, "parse_integers", "ppipp") as code:
        data, spans, count, values, outcomes = code.parameters
        source = Bytes(code, data)
        with code.loop(0, count) as index:
            span, value = spans.array_of(INT) + index * 2, counter(code)
            source.position.set(span[0])
            _skip_spaces(source, span[1])
            sign = _is_negative(source, span[1]).select(code.constant(-1), 1)
            digits = _digits(source, span[1], value)
            _skip_spaces(source, span[1])
            values.array_of(INT)[index] = value.get() * sign
            parsed = (digits > 0) & (digits <= _MOST_DIGITS) & source.at.equals(span[1])
            outcome = parsed.select(code.constant(int(Decimal.PARSED)), int(Decimal.OTHER))
            outcomes.array_of(INT)[index] = outcome


def _emit_doubles(module: ir.Module) -> None:
    """Likewise for floats. One operation on an exact mantissa and an exact power of ten rounds correctly."""
    with scanner(module, "parse_doubles", "ppippp") as code:
        data, spans, count, values, outcomes, powers = code.parameters
        source, builder = Bytes(code, data), code.builder
        with code.loop(0, count) as index:
            span = spans.array_of(INT) + index * 2
            limit = span[1]
            mantissa, decimals, exponent, exponent_digits = (counter(code, n) for n in (0, 0, 0, 1))
            source.position.set(span[0])
            _skip_spaces(source, limit)
            negative = _is_negative(source, limit)
            whole_digits = _digits(source, limit, mantissa)
            with code.when(source.peek(limit).equals(ord("."))):
                source.advance()
                decimals.set(_digits(source, limit, mantissa))
            with code.when((source.peek(limit) | 0x20).equals(ord("e"))):
                source.advance()
                sign = _is_negative(source, limit).select(code.constant(-1), 1)
                exponent_digits.set(_digits(source, limit, exponent))
                exponent.set(exponent.get() * sign)
            _skip_spaces(source, limit)

            digits, power = whole_digits + decimals.get(), exponent.get() - decimals.get()
            valid = (digits > 0) & (exponent_digits.get() > 0) & source.at.equals(limit)
            short = (digits <= _MOST_DIGITS) & (exponent_digits.get() <= _MOST_DIGITS)
            exact = (
                short
                & (mantissa.get() <= _EXACT_MANTISSA)
                & (power <= _EXACT_POWER)
                & (power >= -_EXACT_POWER)
            )
            outcome = exact.select(code.constant(int(Decimal.PARSED)), int(Decimal.LONG))
            outcomes.array_of(INT)[index] = valid.select(outcome, int(Decimal.OTHER))
            with code.when(valid & exact):
                scale = powers.array_of(_DOUBLE)[power.at_least(power * -1)].raw
                number = builder.sitofp(mantissa.get().raw, _DOUBLE)
                number = builder.select(
                    (power < 0).raw, builder.fdiv(number, scale), builder.fmul(number, scale)
                )
                number = builder.select(negative.raw, builder.fneg(number), number)
                values.array_of(_DOUBLE)[index] = Value(code, number)
