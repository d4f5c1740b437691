"""On Python values, converted code does exactly what the original does."""

import contextlib
import functools
import gc
import importlib.util
import traceback
import weakref

import pytest

import everflow as tf
from everflow._src.tracing.autograph import compiler

to_graph = tf.autograph.to_graph
COUNTER = 0


def loop_else(n):
    for i in range(4):
        if i == n:
            break
    else:
        return "exhausted"
    while i:
        i -= 1
        if i % 2:
            continue
    else:
        i = -1
    return i


def try_else_is_skipped_by_a_jump(n):
    log = []
    for i in range(4):
        try:
            if i == n:
                continue
            if i == n + 2:
                return log
            log.append(1 // i)
        except ZeroDivisionError as error:
            log.append(type(error).__name__)
        else:
            log.append("else")
        finally:
            log.append("finally")
    return log


def exception_cancels_a_return(n):
    try:
        try:
            if n:
                return "returned"
        finally:
            1 // (n - 1)
    except ZeroDivisionError:
        pass
    return "carried on"


def suppressed_before_return(n):
    with contextlib.suppress(ZeroDivisionError):
        if n < 3:
            return 6 // n
    return "suppressed"


def short_circuits(n):
    log = []

    def seen(value):
        log.append(value)
        return value

    results = [seen(n) and seen("a") or seen([]), not seen(n), seen(0) < seen(n) <= seen(2) != seen(5)]  # noqa: RUF021
    return results, seen("x") if seen(n) in (1, 2) else seen("y"), log


def walrus(n):
    total = 0
    while (n := n - 1) > 0 and (half := n // 2):
        total += half
    if (last := total) > 1:
        return last, [y for x in range(3) if (y := x * last)], y
    return n


def matching(n):
    for value in [n, [n, 1, 2], {"k": n}]:
        match value:
            case 0:
                continue
            case [2, *rest] if rest:
                return rest
            case {"k": found}:
                break
    return found


def closures_share_cells(n):
    readers = []
    count = 0

    def bump():
        nonlocal count
        if n:
            count += n

    for i in range(3):
        bump()
        readers.append(lambda: i)  # noqa: B023
    return count, [read() for read in readers]


def uses_a_global(n):
    global COUNTER
    COUNTER = 0
    for _ in range(n):
        COUNTER += 2
    return COUNTER


def binding_statements(n):
    if n:
        import os.path as paths

        size: int = n

        class Box:
            value = size if size > 1 else None

        def helper():
            return Box.value

        del size
        return paths.basename("a/b"), helper(), helper.__qualname__
    return None


def frame_readers(n):
    unused = 1
    if n:
        doubled = eval("n * 2 + unused")
        return doubled, sorted(locals())
    return sorted(vars())


def generators(n):
    def evens():
        for i in range(n):
            if i % 2 == 0:
                yield i

    source = iter(range(10))
    for item in source:
        if item == n:
            break
    return list(evens()), next(source), sum(i for i in range(n) if i and not i % 2)


def reraises(n):
    try:
        try:
            raise KeyError(n)
        except KeyError:
            if n:
                raise
    except KeyError as error:
        return error.args
    return None


def recursive(n, step=1, *, base=1):
    return base if n <= 0 else n * recursive(n - step)


def builtins_on_python_values(n):
    values = [3, n, 2]
    return (
        (len(values), min(values), max(1, n), max(values, key=lambda v: -v), int("11", 2), float(n)),
        (list(enumerate(values, start=1)), list(zip(values, "ab", strict=False)), next(iter(()), n)),
        (any(values), all(values), list(map(abs, values)), list(filter(None, values))),
    )


class Base:
    def describe(self, n):
        return ["base", n]


class Derived(Base):
    __hidden = 5

    def describe(self, n):
        __local = 1
        if n:
            self.__stored = self.__hidden + __local
            return [*super().describe(n), self.__stored, Derived.__name__]
        return super().describe(-1)

    __call__ = describe


def methods(n):
    return Derived().describe(n), Derived()(n), functools.partial(Derived.describe, Derived())(n)


PROGRAMS = [
    *(loop_else, try_else_is_skipped_by_a_jump, exception_cancels_a_return, suppressed_before_return),
    *(short_circuits, walrus, matching, closures_share_cells, uses_a_global, binding_statements),
    *(frame_readers, generators, reraises, recursive, builtins_on_python_values, methods),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_same_results_as_the_original(program):
    converted = to_graph(program)
    assert converted.__code__ is not program.__code__
    expected = [program(n) for n in range(6)]
    assert [converted(n) for n in range(6)] == expected
    traced = []
    tf.function(lambda: traced.extend([program(n) for n in range(6)]))()
    assert traced == expected


def test_converted_function_shares_its_closure_with_the_original():
    total = 0

    def add(n):
        nonlocal total
        if n:
            total += n

    to_graph(add)(3)
    add(1)
    assert total == 4


def test_lambdas_on_one_line_are_told_apart():
    first, second, nested = lambda x: x or "first", lambda x: x or "second", lambda x: lambda x: x or "inner"
    assert [to_graph(first)(0), to_graph(second)(0)] == ["first", "second"]
    assert [to_graph(nested)(1)(0), to_graph(nested(1))(0)] == ["inner", "inner"]


def test_traceback_shows_the_original_file_line_and_name():
    def fails(n):
        for i in range(n):
            if i == 1:
                raise KeyError("here")

    with pytest.raises(KeyError) as caught:
        to_graph(fails)(3)
    frame = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (frame.filename, frame.name, frame.line) == (__file__, "fails", 'raise KeyError("here")')


def test_reading_an_unassigned_variable_names_it():
    def reads(n):
        if n:
            value = 1
        return value

    with pytest.raises(UnboundLocalError, match="value"):
        to_graph(reads)(0)


def load_module(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_cache_keeps_neither_function_nor_code_alive(tmp_path):
    module = load_module(tmp_path / "short_lived.py", "def f(x):\n    return 1 if x else 2\n")
    assert to_graph(module.f)(0) == 2
    code, key = weakref.ref(module.f.__code__), id(module.f.__code__)
    assert key in compiler._cache
    del module
    gc.collect()
    assert code() is None and key not in compiler._cache


def test_user_module_named_like_a_standard_one_is_converted(tmp_path):
    module = load_module(tmp_path / "code.py", "def f(x):\n    return 1 if x else 2\n")
    assert to_graph(module.f) is not module.f


def test_edited_source_is_not_run_in_place_of_the_loaded_code(tmp_path):
    module = load_module(tmp_path / "edited.py", "def f(x):\n    return 1\n")
    (tmp_path / "edited.py").write_text("def g(y):\n    return 2\n")
    assert tf.function(module.f)(0) == 1
    with pytest.raises(ValueError, match="no longer matches"):
        to_graph(module.f)


def test_each_version_of_a_reloaded_file_is_converted_from_its_own_text(tmp_path):
    source = "def f():\n    return {0}\n\n\ndef g():\n    return -{0}\n"
    old = load_module(tmp_path / "reloaded.py", source.format(1))
    assert to_graph(old.f)() == 1
    new = load_module(tmp_path / "reloaded.py", source.format(100))
    assert to_graph(old.g)() == -1
    assert (to_graph(new.f)(), to_graph(new.g)()) == (100, -100)


def test_to_code_shows_the_converted_function():
    code = tf.autograph.to_code(loop_else)
    assert code.startswith("def tf__loop_else(n):") and "ag__.for_statement(" in code
    with pytest.raises(ValueError, match="python_function"):
        tf.autograph.to_code(tf.function(loop_else))


def test_verbosity_reports_conversions(capsys):
    def fresh(x):
        return x or 1

    tf.autograph.set_verbosity(2, alsologtostdout=True)
    try:
        to_graph(fresh)
    finally:
        tf.autograph.set_verbosity(0)
    assert "ag__.or_(x, lambda: 1)" in capsys.readouterr().out.replace("lambda :", "lambda:")


def test_unsupported_feature_is_named():
    with pytest.raises(NotImplementedError, match="LISTS"):
        tf.function(loop_else, experimental_autograph_options=tf.autograph.experimental.Feature.LISTS)
