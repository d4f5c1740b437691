"""Replaces `break`, `continue` and `return` by flags, so that every block runs to its end.

A jump sets flags, and the statements that it would skip go under an `if` on one of them. A flag that
becomes a tensor then makes that `if` a graph conditional like any other.
"""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from everflow._src.tracing.autograph.names import contains, walk_scope
from everflow._src.tracing.autograph.source import NotConvertible
from everflow._src.tracing.autograph.syntax import PREFIX, RETURN_VALUE, assign, at, load, runtime

LOOPS = (ast.For, ast.While)
_RETURNED = PREFIX + "returned"


@dataclass
class _Loop:
    stop: str  # no further iteration starts
    skip: str  # the rest of this iteration does not run


@dataclass
class JumpLowering:
    """Lowers the jumps of one function, and remembers which flag stops each loop."""

    counter: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    stop_flags: dict[ast.AST, str] = field(default_factory=dict)
    _loops: list[_Loop] = field(default_factory=list)
    _lower_returns: bool = False

    def function_body(self, body: list[ast.stmt]) -> list[ast.stmt]:
        self._lower_returns = any(
            contains([node], ast.Return) for node in walk_scope(body) if isinstance(node, (ast.If, *LOOPS))
        )
        if not self._lower_returns:
            return self._block(body)
        first, last = body[0], body[-1]
        return [
            at(first, _set(_RETURNED, False)),
            at(first, assign(RETURN_VALUE, runtime("NOT_RETURNED"))),
            *self._block([*body, at(last, ast.Return(None))]),
            at(last, ast.Return(load(RETURN_VALUE))),
        ]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            if not self._may_jump([statement]):
                lowered += self._statement(statement)
                continue
            rest = [] if _never_completes([statement]) else statements[position + 1 :]
            if isinstance(statement, ast.If) and _absorb(statement, rest):
                rest = []
            lowered += self._statement(statement)
            return lowered + self._unless_jumped(rest)
        return lowered

    def _unless_jumped(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        if not statements:
            return []
        flag = self._loops[-1].skip if self._loops else _RETURNED
        # Each branch knows the flag's value. Saying so lets a tensor flag become a Python one again.
        guard = ast.If(load(flag), [_set(flag, True)], [_set(flag, False), *self._block(statements)])
        at(statements[0], guard.test)
        return [at(statements[0], guard)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Return() if self._lower_returns:
                result = at(node, assign(RETURN_VALUE, node.value or ast.Constant(None)))
                return [result, *(at(node, _set(flag, True)) for flag in self._all_flags())]
            case ast.Break():
                return [at(node, _set(flag, True)) for flag in (self._loops[-1].stop, self._loops[-1].skip)]
            case ast.Continue():
                return [at(node, _set(self._loops[-1].skip, True))]
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.If():
                node.body, node.orelse = self._block(node.body), self._block(node.orelse)
            case ast.With():
                node.body = self._block(node.body)
            case ast.Match():
                for case in node.cases:
                    case.body = self._block(case.body)
            case ast.Try() | ast.TryStar():
                self._try(node)
        return [node]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        number = next(self.counter)
        loop = _Loop(f"{PREFIX}stop_{number}", f"{PREFIX}skip_{number}")
        jumps = self._may_jump(node.body)
        stops = _escapes(node.body, ast.Break) or contains(node.body, ast.Return)
        self._loops.append(loop)
        node.body = self._block(node.body)
        self._loops.pop()
        orelse, node.orelse = self._block(node.orelse), []
        if jumps:
            node.body.insert(0, at(node, _set(loop.skip, False)))
        if not stops:
            return [node, *orelse]
        self.stop_flags[node] = loop.stop
        if orelse:
            orelse = [at(orelse[0], ast.If(at(orelse[0], load(loop.stop)), [ast.Pass()], orelse))]
        return [at(node, _set(loop.stop, False)), node, *orelse]

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        if self._may_jump(node.finalbody):
            raise NotConvertible("it leaves a `finally` block by return, break or continue")
        jumps = self._may_jump(node.body)
        node.body = self._block(node.body)
        node.orelse = self._unless_jumped(node.orelse) if jumps else self._block(node.orelse)
        node.finalbody = self._block(node.finalbody)
        for handler in node.handlers:
            # An exception on the way out, from an `__exit__` or a `finally`, cancels the jump.
            cancel = [at(handler, _set(flag, False)) for flag in self._all_flags()] if jumps else []
            handler.body = [*cancel, *self._block(handler.body)]

    def _all_flags(self) -> list[str]:
        flags = [flag for loop in self._loops for flag in (loop.stop, loop.skip)]
        return [_RETURNED, *flags] if self._lower_returns else flags

    def _may_jump(self, statements: list[ast.stmt]) -> bool:
        returns = self._lower_returns and contains(statements, ast.Return)
        return returns or _escapes(statements, (ast.Break, ast.Continue))


def _set(flag: str, value: bool) -> ast.stmt:
    return assign(flag, ast.Constant(value))


def _absorb(node: ast.If, rest: list[ast.stmt]) -> bool:
    """Moves `rest` into the only branch that reaches it, which makes one conditional out of two."""
    if _never_completes(node.body):
        node.orelse += rest
    elif _never_completes(node.orelse):
        node.body += rest
    else:
        return False
    return True


def _escapes(statements: list[ast.stmt], kinds: type | tuple[type, ...]) -> bool:
    """Whether a `break` or `continue` in `statements` belongs to a loop around them."""
    nodes = list(walk_scope(statements))
    jumps = {node for node in nodes if isinstance(node, kinds)}
    inner_bodies = (node.body for node in nodes if isinstance(node, LOOPS))
    return bool(jumps and jumps.difference(*map(walk_scope, inner_bodies)))


def _never_completes(statements: list[ast.stmt]) -> bool:
    for statement in statements:
        match statement:
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                return True
            case ast.If() if _never_completes(statement.body) and _never_completes(statement.orelse):
                return True
            case ast.While(test=ast.Constant(value=test)) if test and not _escapes(statement.body, ast.Break):
                return True
    return False
