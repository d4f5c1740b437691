"""Finds the names of TensorFlow that parsed code uses, through its imports and aliases."""

from __future__ import annotations

import ast
import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from everflow._src.cli.check_sources import Unit
from everflow._src.core.tensorflow_names import namespaces

Scope = dict[str, str]  # from a variable to the dotted name that it stands for
_GUESS = "?"  # starts such a name where it is only presumed
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Use(NamedTuple):
    cell: int | None
    line: int
    name: str  # such as `tf.math.add`
    is_guess: bool = (
        False  # whether it only looks like TensorFlow, and may be a wrapper with names of its own
    )


def _as_tf(module: str) -> str | None:
    package, dot, rest = module.partition(".")
    return f"tf{dot}{rest}" if package in ("tensorflow", "everflow") else None


def _imports(node: ast.AST) -> Iterator[tuple[ast.alias, str, str | None, str | None]]:
    """For each item of an import: its variable, what that stands for, and what has to exist."""
    for item in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
        if isinstance(node, ast.Import):
            package = item.name.partition(".")[0]
            yield (
                item,
                item.asname or package,
                _as_tf(item.name if item.asname else package),
                _as_tf(item.name),
            )
        elif not isinstance(node, ast.ImportFrom) or node.level or not (module := _as_tf(node.module or "")):
            # Projects often import TensorFlow in one place, and take it from there.
            yield (
                item,
                item.asname or item.name,
                _GUESS + "tf" if item.name in ("tf", "tensorflow") else None,
                None,
            )
        elif item.name != "*":
            yield item, item.asname or item.name, f"{module}.{item.name}", f"{module}.{item.name}"
        else:
            yield item, "*", None, module
            for name in namespaces()[module].names if module in namespaces() else ():
                yield item, name, f"{module}.{name}", None


class _Finder:
    """Walks statements in order. A function's body waits until the scope around it is complete."""

    def __init__(self) -> None:
        self.uses: list[Use] = []
        self.waiting: collections.deque[tuple[int | None, ast.AST, Scope]] = collections.deque()
        self.cell: int | None = None

    def walk(self, roots: Sequence[ast.AST], scope: Scope) -> None:
        pending = list(reversed(roots))
        while pending:
            pending += reversed(self._visit(pending.pop(), scope))

    def _visit(self, node: ast.AST, scope: Scope) -> list[ast.AST]:
        """Gives the nodes to visit next."""
        match node:
            case ast.Import() | ast.ImportFrom():
                for item, variable, meaning, needed in _imports(node):
                    _bind(scope, variable, meaning)
                    self.uses += [Use(self.cell, item.lineno, needed)] if needed else []
                return []
            case ast.Name(ctx=ast.Store()):
                scope.pop(node.id, None)
            case ast.Name() | ast.Attribute(ctx=ast.Load()) if found := _resolved(node, scope):
                self.uses.append(Use(self.cell, node.lineno, found.lstrip(_GUESS), found[0] == _GUESS))
                return []
            case ast.Assign(targets=[ast.Name(variable)]) | ast.AnnAssign(target=ast.Name(variable)):
                self.walk([x for x in (getattr(node, "annotation", None), node.value) if x], scope)
                found = _resolved(node.value, scope)
                # `tf = None` is what a program does when the import fails.
                if node.value and not (isinstance(node.value, ast.Constant) and node.value.value is None):
                    _bind(scope, variable, found)
                return []
            case ast.Assign():
                return [node.value, *node.targets]
            case ast.For() | ast.AsyncFor():
                return [node.iter, node.target, *node.body, *node.orelse]
            case ast.ClassDef():
                self.walk([*node.decorator_list, *node.bases, *node.keywords], scope)
                self._walk_class(node, scope)
                return []
            case _ if isinstance(node, _FUNCTIONS):
                self.waiting.append((self.cell, node, scope))
                heading = [node.args, *getattr(node, "decorator_list", ()), getattr(node, "returns", None)]
                self.walk([part for part in heading if part], scope)
                scope.pop(getattr(node, "name", ""), None)
                return []
            case _ if isinstance(node, _COMPREHENSIONS):
                parts = [part for x in node.generators for part in (x.iter, x.target, *x.ifs)]
                rest = [x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.comprehension)]
                self.walk([*parts, *rest], dict(scope))
                return []
        return list(ast.iter_child_nodes(node))

    def _walk_class(self, node: ast.ClassDef, scope: Scope) -> None:
        """Methods see the scope around their class, and not its own."""
        count = len(self.waiting)
        self.walk(node.body, dict(scope))
        for i in range(count, len(self.waiting)):
            self.waiting[i] = (*self.waiting[i][:2], scope)
        scope.pop(node.name, None)

    def finish(self) -> None:
        while self.waiting:
            self.cell, node, outer = self.waiting.popleft()
            assert isinstance(node, _FUNCTIONS)
            parameters = {x.arg for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg)}
            scope = {variable: name for variable, name in outer.items() if variable not in parameters}
            self.walk(node.body if isinstance(node.body, list) else [node.body], scope)


def _bind(scope: Scope, variable: str, meaning: str | None) -> None:
    if meaning:
        scope[variable] = meaning
    else:
        scope.pop(variable, None)


def _resolved(node: ast.AST | None, scope: Scope) -> str | None:
    """The dotted name of an expression such as `tfm.add`."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name) or node.id not in scope:
        return None
    return ".".join([scope[node.id], *reversed(parts)])


def uses_in(units: Sequence[Unit]) -> list[Use]:
    """The uses in one file, whose units share their variables."""
    trees = [(unit.cell, unit.tree) for unit in units if unit.tree is not None]
    # An import may come late: in a later cell, or in a function that sets a global.
    imports = (item for _, tree in trees for node in ast.walk(tree) for item in _imports(node))
    scope = {variable: meaning for _, variable, meaning, _ in imports if meaning}
    finder = _Finder()
    for cell, tree in trees:
        finder.cell = cell
        finder.walk([tree], scope)
    finder.finish()
    return sorted(set(finder.uses), key=lambda use: (use.cell or 0, use.line, use.name))
