"""Rewrites a function so that each `if`, `while` and `for` is a call of the runtime.

Blocks become nested functions that share the original's variables through `nonlocal`:

    if x > 0:              def ag__then_1():
        y = x                  nonlocal y
                               y = x
                           ag__.if_statement(x > 0, ag__then_1, None, lambda: [ag__.Name("y", lambda: y)])
"""

import ast
import copy
import itertools
from collections.abc import Iterator

from everflow._src.tracing.autograph import names
from everflow._src.tracing.autograph.expressions import ExpressionRewriter, reads_frame
from everflow._src.tracing.autograph.jumps import LOOPS, JumpLowering
from everflow._src.tracing.autograph.liveness import Liveness
from everflow._src.tracing.autograph.source import NotConvertible
from everflow._src.tracing.autograph.syntax import PREFIX, at, call_runtime, define, load, runtime, thunk


def convert_function(node: ast.FunctionDef | ast.Lambda, class_name: str | None) -> None:
    """Converts `node` in place, with the functions defined in it."""
    _FunctionRewriter(node, class_name, itertools.count(1)).run()


class _FunctionRewriter:
    def __init__(
        self, node: ast.FunctionDef | ast.Lambda, class_name: str | None, counter: Iterator[int]
    ) -> None:
        self._node, self._class_name, self._counter = node, class_name, counter
        body = names.body_of(node)
        self._globals = names.declared_names(body, ast.Global)
        self._nonlocals = names.declared_names(body, ast.Nonlocal)
        self._parameters = names.parameter_names(node.args)
        self._variables = (names.bound_names(body) | set(self._parameters)) - self._globals
        self._captured = names.captured_names(body)
        if any(map(reads_frame, names.walk_scope(body))):
            self._captured |= self._variables
        is_method = class_name is not None and bool(node.args.posonlyargs or node.args.args)
        self._expressions = ExpressionRewriter(
            self._parameters[0] if is_method else None, self._variables, self._convert_nested
        )
        self._jumps = JumpLowering(counter)
        self._liveness = Liveness(self._jumps.stop_flags, self._globals | self._nonlocals)
        self._loop_options: dict[ast.AST, ast.Call] = {}

    def run(self) -> None:
        node = self._node
        if isinstance(node, ast.Lambda):
            node.body = self._expressions.visit(node.body)
            return
        for loop in names.walk_scope(node.body):
            if isinstance(loop, LOOPS) and (options := _take_loop_options(loop)):
                self._loop_options[loop] = options
        docstring = node.body[:1] if ast.get_docstring(node, clean=False) is not None else []
        body = self._jumps.function_body(node.body[len(docstring) :])
        self._liveness.block(body, set())
        variables = (self._variables | names.bound_names(body)) - self._globals - self._nonlocals
        body = self._block(body)
        # A bare annotation keeps a name local here when all its assignments have moved into blocks.
        moved = sorted(variables - names.bound_names(body) - set(self._parameters))
        keep_local = [ast.AnnAssign(ast.Name(name, ast.Store()), load("object"), None, 1) for name in moved]
        node.body = [*docstring, *_declare(self._globals, self._nonlocals), *keep_local, *body]

    def _convert_nested(self, node: ast.FunctionDef | ast.Lambda) -> None:
        if names.contains(names.body_of(node), (ast.Yield, ast.YieldFrom)) or _opts_out(node):
            return
        converted = copy.deepcopy(node)
        try:
            _FunctionRewriter(converted, self._class_name, self._counter).run()
        except NotConvertible:
            return  # the reason is found again, and kept, if the function is called
        node.body = converted.body  # type: ignore[assignment]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in statements for new in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        visit = self._expressions.visit
        match node:
            case ast.If():
                return self._if(node)
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(target=ast.Name(), value=None):
                return [at(node, ast.Pass())]
            case ast.AnnAssign(value=ast.expr() as value):  # a nonlocal name cannot be annotated
                return [at(node, ast.Assign([visit(node.target)], visit(value)))]
            case ast.With():
                node.items = [visit(item) for item in node.items]
                node.body = self._block(node.body)
            case ast.Match():
                node.subject = visit(node.subject)
                for case in node.cases:
                    case.guard = case.guard and visit(case.guard)
                    case.body = self._block(case.body)
            case ast.Try() | ast.TryStar():
                node.body, node.orelse = self._block(node.body), self._block(node.orelse)
                node.finalbody = self._block(node.finalbody)
                for handler in node.handlers:
                    handler.body = self._block(handler.body)
            case _:
                return [visit(node)]
        return [node]

    def _if(self, node: ast.If) -> list[ast.stmt]:
        state = self._state(node, [*node.body, *node.orelse])
        then = self._function("then", node.test, node.body)
        orelse = [self._function("else", node.test, node.orelse)] if node.orelse else []
        otherwise = load(orelse[0].name) if orelse else ast.Constant(None)
        test = self._expressions.visit(node.test)
        call = call_runtime("if_statement", test, load(then.name), otherwise, state)
        return [then, *orelse, at(node.test, ast.Expr(call))]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        keywords: dict[str, ast.expr] = {}
        if node in self._jumps.stop_flags:
            keywords["stopped"] = thunk(load(self._jumps.stop_flags[node]))
        if node in self._loop_options:
            keywords["options"] = thunk(self._loop_options[node])
        if isinstance(node, ast.For):
            item = PREFIX + "item"
            block = [at(node.target, ast.Assign([node.target], load(item))), *node.body]
            state = self._state(node, list(block))
            body = self._function("body", node.iter, block, item)
            iterable = self._expressions.visit(node.iter)
            call = call_runtime("for_statement", iterable, load(body.name), state, **keywords)
            return [body, at(node.iter, ast.Expr(call))]
        if names.contains([node.test], ast.NamedExpr):
            keywords["test_assigns"] = ast.Constant(True)
        state = self._state(node, [node.test, *node.body])
        test = self._function("test", node.test, [at(node.test, ast.Return(node.test))])
        body = self._function("body", node.test, node.body)
        call = call_runtime("while_statement", load(test.name), load(body.name), state, **keywords)
        return [test, body, at(node.test, ast.Expr(call))]

    def _function(self, role: str, origin: ast.AST, block: list[ast.stmt], *params: str) -> ast.FunctionDef:
        assigned = names.bound_names(block)
        # Reading a global needs the declaration too, if a function further out has a local of that name.
        declarations = _declare(self._globals, assigned - self._globals)
        name = f"{PREFIX}{role}_{next(self._counter)}"
        return at(origin, define(name, params, [*declarations, *self._block(block)]))

    def _state(self, node: ast.stmt, parts: list[ast.AST]) -> ast.Lambda:
        """Lists the places that `parts` assign. The list is only built if the statement is staged."""
        needed = self._liveness.needed[node]
        places = []
        for name in sorted(names.bound_names(parts)):
            need = "NEEDED" if name in needed else "IF_POSSIBLE" if name in self._captured else "UNUSED"
            places.append(call_runtime("Name", ast.Constant(name), thunk(load(name)), runtime(need)))
        for path in names.assigned_paths(parts):
            label, owner = ast.Constant(ast.unparse(path)), thunk(copy.deepcopy(path.value))
            if isinstance(path, ast.Attribute):
                places.append(call_runtime("Attribute", label, owner, ast.Constant(self._mangle(path.attr))))
            else:
                places.append(call_runtime("Item", label, owner, thunk(copy.deepcopy(path.slice))))
        return thunk(ast.List(list(places), ast.Load()))

    def _mangle(self, name: str) -> str:
        owner = (self._class_name or "").lstrip("_")
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name


def _declare(global_names: set[str], nonlocal_names: set[str]) -> list[ast.stmt]:
    declarations = [ast.Global(sorted(global_names)), ast.Nonlocal(sorted(nonlocal_names))]
    return [declaration for declaration in declarations if declaration.names]  # type: ignore[attr-defined]


def _last_name(node: ast.expr) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _opts_out(node: ast.FunctionDef | ast.Lambda) -> bool:
    """Whether a decorator says `do_not_convert` or `autograph=False`."""
    for decorator in getattr(node, "decorator_list", []):
        for part in ast.walk(decorator):
            match part:
                case ast.keyword(arg="autograph", value=ast.Constant(value=False)):
                    return True
                case ast.expr() if _last_name(part) == "do_not_convert":
                    return True
    return False


def _take_loop_options(loop: ast.For | ast.While) -> ast.Call | None:
    """Moves a `set_loop_options(...)` statement out of the body: it is evaluated before the loop."""
    for position, statement in enumerate(loop.body):
        match statement:
            case ast.Expr(value=ast.Call() as call) if _last_name(call.func) == "set_loop_options":
                loop.body[position] = at(statement, ast.Pass())
                call.func = runtime("LoopOptions")
                for keyword in call.keywords:
                    if keyword.arg == "shape_invariants":
                        _quote_variables(keyword.value)
                return call
    return None


def _quote_variables(invariants: ast.expr) -> None:
    """Refers to each `x` of `[(x, shape)]` by its name, since `x` may not have a value yet."""
    for pair in getattr(invariants, "elts", []):
        match pair:
            case ast.Tuple(elts=[ast.Name() as variable, shape]):
                pair.elts = [call_runtime("Name", ast.Constant(variable.id), thunk(variable)), shape]
