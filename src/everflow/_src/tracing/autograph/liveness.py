"""Which variables are still needed after each `if`, and from one iteration of each loop to the next.

Only those have to pass through a graph conditional or loop. Jumps have been lowered by now, so the
analysis is one backward walk over nested blocks.
"""

import ast
from dataclasses import dataclass, field

from everflow._src.tracing.autograph.names import bound_names, read_names


@dataclass
class Liveness:
    stop_flags: dict[ast.AST, str]
    always: set[str]  # live at every point: the caller, or an exception handler, may read them
    needed: dict[ast.AST, set[str]] = field(default_factory=dict)
    _read_by_iteration: dict[ast.AST, set[str]] = field(default_factory=dict)

    def block(self, statements: list[ast.stmt], live: set[str]) -> set[str]:
        """Returns the names live before `statements`, given those live after them."""
        for statement in reversed(statements):
            live = self._statement(statement, live | self.always)
        return live | self.always

    def _statement(self, node: ast.stmt, live: set[str]) -> set[str]:
        match node:
            case ast.If():
                self.needed[node] = live
                return _before(node.test, self.block(node.body, live) | self.block(node.orelse, live))
            case ast.For() | ast.While():
                return self._loop(node, live)
            case ast.With():
                live = self.block(node.body, live)
                for item in reversed(node.items):
                    live = _before(item, live)
                return live
            case ast.Match():
                cases = [self._case(case, live) for case in node.cases]
                return _before(node.subject, live.union(*cases))
            case ast.Try() | ast.TryStar():
                return self._try(node, live)
            case ast.Return() | ast.Raise():
                return read_names(node)
        return _before(node, live)

    def _loop(self, node: ast.For | ast.While, live: set[str]) -> set[str]:
        if node not in self._read_by_iteration:
            self._read_by_iteration[node] = self._iteration(node, set())
        live = live | self._read_by_iteration[node]
        if node in self.stop_flags:
            live = live | {self.stop_flags[node]}
        if isinstance(node, ast.While):
            # A test that assigns with `:=` is evaluated at the end of the iteration before.
            live = live | read_names(node.test)
        self.needed[node] = live
        self._iteration(node, live)
        return _before(node.iter if isinstance(node, ast.For) else node.test, live)

    def _iteration(self, node: ast.For | ast.While, live: set[str]) -> set[str]:
        live = self.block(node.body, live)
        return _before(node.target, live) if isinstance(node, ast.For) else live

    def _case(self, case: ast.match_case, live: set[str]) -> set[str]:
        live = self.block(case.body, live)
        return _before(case.pattern, _before(case.guard, live) if case.guard else live)

    def _try(self, node: ast.Try | ast.TryStar, live: set[str]) -> set[str]:
        outer = self.always
        self.always = outer | self.block(node.finalbody, set())
        live = self.block(node.finalbody, live)
        on_error: set[str] = set()
        for handler in node.handlers:
            on_error |= self.block(handler.body, live) - {handler.name}
            on_error |= read_names(handler.type) if handler.type else set()
        live = self.block(node.orelse, live)
        self.always = self.always | on_error
        live = self.block(node.body, live)
        self.always = outer
        return live


def _before(node: ast.AST, live: set[str]) -> set[str]:
    return (live - _surely_bound(node)) | read_names(node)


def _surely_bound(node: ast.AST) -> set[str]:
    """An assignment expression may be skipped by a short circuit, so it does not end a value's life."""
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return set()
    skippable = [
        part
        for child in ast.walk(node)
        if isinstance(child, ast.BoolOp | ast.IfExp | ast.ListComp | ast.SetComp | ast.DictComp)
        for part in ast.iter_child_nodes(child)
    ]
    return bound_names([node]) - bound_names(skippable)
