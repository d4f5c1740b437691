"""Seeded random programs give the same result as written, converted, and staged on tensors."""

import random
import runpy

import pytest

import everflow as tf

NAMES = ["a", "b", "c"]


class ProgramWriter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0

    def value(self):
        first, second = self.random.sample(NAMES, 2)
        return f"({first} {self.random.choice('+-*')} {second} + x) % {self.random.randint(3, 9)}"

    def test(self):
        simple = f"{self.value()} > {self.random.randint(0, 4)}"
        other = f"{self.random.choice(NAMES)} < 3"
        return self.random.choice(
            [simple, simple, f"{simple} and {other}", f"not {simple} or {other}", "flag"]
        )

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth, in_loop)]
        if self.random.random() < 0.3:
            lines.append(self.random.choice([f"return {self.value()}", *["break", "continue"] * in_loop]))
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        kind = self.random.choice(["assign", *["if", "if", "for", "while"] * (depth > 0)])
        if kind == "assign":
            return [f"{self.random.choice(NAMES)} = {self.value()}"]
        if kind == "if":
            lines = [f"if {self.test()}:", *self.block(depth - 1, in_loop)]
        else:
            self.loops += 1
            i = f"i{self.loops}"
            bound = self.random.choice(["2", "x % 4"])
            head = [f"for {i} in range({bound}):"]
            if kind == "while":
                head = [f"{i} = 0", f"while {i} < {bound}:", f"    {i} += 1"]
            lines = [*head, f"    a = a + {i}", *self.block(depth - 1, True)]
        return [*lines, "else:", *self.block(depth - 1, in_loop)] if self.random.random() < 0.4 else lines

    def program(self, depth):
        body = ["a, b, c = 1, 2, x", *self.statement(depth, False), *self.statement(1, False)]
        return "\n    ".join(["def program(x, flag):", *body, "return a + 10 * b + 100 * c\n"])


def load(seed, depth, folder):
    path = folder / f"program_{seed}.py"
    path.write_text(ProgramWriter(seed).program(depth))
    return runpy.run_path(str(path))["program"]


def test_python_values(tmp_path):
    for seed in range(25):
        program = load(seed, 3, tmp_path)
        converted = tf.autograph.to_graph(program)
        inputs = [(x, flag) for x in range(8) for flag in (False, True)]
        assert [converted(*given) for given in inputs] == [program(*given) for given in inputs], seed


@pytest.mark.parametrize("seed", range(30))
def test_tensors(seed, tmp_path):
    program = load(seed, 2, tmp_path)
    staged, flag = tf.function(program), seed % 2 == 0
    assert [int(staged(tf.constant(x), flag)) for x in range(8)] == [program(x, flag) for x in range(8)]
