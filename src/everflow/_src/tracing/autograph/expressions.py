"""Rewrites calls, and the expressions that ask for a truth value, into calls of the runtime."""

import ast
from collections.abc import Callable

from everflow._src.tracing.autograph.names import contains
from everflow._src.tracing.autograph.syntax import at, call_runtime, load, thunk


def reads_frame(node: ast.AST) -> bool:
    """Whether `node` is a call that looks at its caller's local variables."""
    match node:
        case ast.Call(func=ast.Name(id="locals" | "vars"), args=[], keywords=[]):
            return True
        case ast.Call(func=ast.Name(id="eval" | "exec"), args=[source], keywords=[]):
            return not isinstance(source, ast.Starred)
    return False


class ExpressionRewriter(ast.NodeTransformer):
    """Rewrites the expressions of one function. Nested functions go to `convert_nested`."""

    def __init__(
        self,
        first_parameter: str | None,
        variables: set[str],
        convert_nested: Callable[[ast.FunctionDef | ast.Lambda], None],
    ) -> None:
        self._first_parameter = first_parameter  # None unless `super()` can use it
        self._variables = variables
        self._convert_nested = convert_nested

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        self._convert_nested(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node  # its methods are converted when they are called

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        # The call may move into a generated function, so what it takes from its frame is spelled out.
        if reads_frame(node):
            variables = ast.Tuple([load(name) for name in sorted(self._variables)], ast.Load())
            node.func = at(node.func, call_runtime("in_frame", node.func, thunk(variables)))
            return node
        match node:
            case ast.Call(func=ast.Name(id="super"), args=[]) if self._first_parameter:
                node.args = [load("__class__"), load(self._first_parameter)]
            case _:
                node.func = at(node.func, call_runtime("callee", node.func))
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return at(node, call_runtime("not_", node.operand)) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        first, *others = node.values
        if _assigns(others):
            return node
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        return at(node, call_runtime(name, first, *map(thunk, others)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if _assigns([node.body, node.orelse]):
            return node
        return at(node, call_runtime("if_expression", node.test, thunk(node.body), thunk(node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 or _assigns(node.comparators):
            return node
        links = [
            ast.Tuple([ast.Constant(type(op).__name__), thunk(right)], ast.Load())
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]
        return at(node, call_runtime("compare", node.left, *links))

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        message = [thunk(node.msg)] if node.msg and not _assigns([node.msg]) else []
        node.test = at(node.test, call_runtime("asserted", node.test, *message))
        return node


def _assigns(operands: list[ast.expr]) -> bool:
    """Inside a lambda `:=` would bind the lambda's own variable, so such operands stay as they are."""
    return contains(operands, ast.NamedExpr)
