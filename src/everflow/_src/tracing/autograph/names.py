"""Which names a piece of syntax reads and binds, by Python's scoping rules."""

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def parameter_names(arguments: ast.arguments) -> list[str]:
    """In the order of `co_varnames`."""
    named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return [parameter.arg for parameter in [*named, arguments.vararg, arguments.kwarg] if parameter]


def body_of(scope: ast.AST) -> list[ast.AST]:
    body = scope.body  # type: ignore[attr-defined]
    return body if isinstance(body, list) else [body]


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but stays out of the bodies of nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        children = ast.iter_child_nodes(node)
        if isinstance(node, SCOPES):
            inner = set(body_of(node))
            pending.extend(child for child in children if child not in inner)
        else:
            pending.extend(children)


def contains(nodes: Iterable[ast.AST], kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in walk_scope(nodes))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Names that `nodes` may assign or delete in their own scope."""
    names: set[str] = set()
    comprehension_targets: set[ast.AST] = set()
    for node in walk_scope(nodes):
        match node:
            case ast.comprehension(target=target):
                comprehension_targets.update(ast.walk(target))
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if node not in comprehension_targets:
                names.add(name)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                names.add(name)
            case ast.MatchStar(name=str(name)) | ast.MatchMapping(rest=str(name)):
                names.add(name)
    return names


def declared_names(nodes: Iterable[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    return {name for node in walk_scope(nodes) if isinstance(node, kind) for name in node.names}


def read_names(node: ast.AST) -> set[str]:
    """Names of the enclosing scope that `node` reads as it runs. A nested function's body runs later."""
    match node:
        case ast.Name(id=name, ctx=ast.Load() | ast.Del()):
            return {name}
        case ast.AugAssign(target=ast.Name(id=name)):
            return {name} | read_names(node.value)
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, FUNCTIONS):
        inner = set(body_of(node))
        children = [child for child in children if child not in inner]
    names = set().union(*map(read_names, children))
    if isinstance(node, COMPREHENSIONS):
        own = bound_names(generator.target for generator in node.generators)
        return (names - own) | read_names(node.generators[0].iter)
    return names


def captured_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Names of the enclosing scope that functions defined in `nodes` may read whenever they are called."""
    names: set[str] = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.ClassDef):
            names |= captured_names(node.body)
        elif isinstance(node, FUNCTIONS):
            body = body_of(node)
            own = (bound_names(body) | set(parameter_names(node.args))) - declared_names(body, ast.Nonlocal)
            names |= captured_names(body).union(*map(read_names, body)) - own
    return names


def assigned_paths(nodes: list[ast.AST]) -> list[ast.Attribute | ast.Subscript]:
    """Targets such as `self.total` or `sums["a"]` that mean the same place all through `nodes`."""
    rebound = bound_names(nodes)
    paths = {
        ast.unparse(node): node
        for node in walk_scope(nodes)
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if _is_path(node) and not read_names(node) & rebound
    }
    return [paths[text] for text in sorted(paths)]


def _is_path(node: ast.expr) -> bool:
    match node:
        case ast.Name() | ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return True
        case ast.Attribute():
            return _is_path(node.value)
        case ast.Subscript():
            return _is_path(node.value) and _is_path(node.slice)
    return False
