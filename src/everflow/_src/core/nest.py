"""`tf.nest`: nested containers, taken apart into leaves and put together again.

Mappings are walked in the order of their sorted keys. `None`, strings, sets and arrays are leaves.
With `expand_composites`, a `CompositeTensor`, or a spec whose `_is_composite` is true,
is a container whose only child is its components.
"""

import collections
import enum
import functools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, MutableMapping, Sequence
from typing import Any

from everflow._src.core.composite import CompositeTensor
from everflow._src.core.exports import export

Path = tuple[Any, ...]


class _Kind(enum.Enum):
    SEQUENCE = enum.auto()
    NAMEDTUPLE = enum.auto()
    MAPPING = enum.auto()
    VIEW = enum.auto()
    ATTRS = enum.auto()
    CUSTOM = enum.auto()
    COMPOSITE = enum.auto()
    SPEC = enum.auto()


_COMPOSITE_KINDS = (_Kind.COMPOSITE, _Kind.SPEC)
_BRACKETS: dict[type, str] = {list: "[{}]", tuple: "({})", dict: "{{{}}}"}


@functools.lru_cache(maxsize=1024)
def _kind_of_class(cls: type) -> _Kind | None:
    if issubclass(cls, Mapping):
        return _Kind.MAPPING
    if hasattr(cls, "__attrs_attrs__"):
        return _Kind.ATTRS
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _Kind.NAMEDTUPLE
    if hasattr(cls, "__tf_flatten__") and hasattr(cls, "__tf_unflatten__"):
        return _Kind.CUSTOM
    if issubclass(cls, MappingView | range):
        return _Kind.VIEW
    if issubclass(cls, Sequence) and not issubclass(cls, str | bytes):
        return _Kind.SEQUENCE
    return None


def _kind(value: Any, expand_composites: bool) -> _Kind | None:
    """What sort of container `value` is, or `None` for a leaf."""
    cls: type = type(value)
    if expand_composites:
        if isinstance(value, CompositeTensor):
            return _Kind.COMPOSITE
        if getattr(cls, "_is_composite", False) is True and hasattr(cls, "_from_components"):
            return _Kind.SPEC
    return _kind_of_class(cls)


def _sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(mapping)
    except TypeError:
        raise TypeError(
            f"nest only supports dicts with sortable keys, got {reprlib.repr(list(mapping))}."
        ) from None


def _children(node: Any, kind: _Kind) -> Iterable[Any]:
    if kind is _Kind.MAPPING:
        return [node[key] for key in _sorted_keys(node)]
    if kind is _Kind.ATTRS:
        return [getattr(node, field.name) for field in node.__attrs_attrs__]
    if kind is _Kind.CUSTOM:
        return node.__tf_flatten__()[1]
    if kind is _Kind.COMPOSITE:
        return [node._type_spec._to_components(node)]
    if kind is _Kind.SPEC:
        return [node._component_specs]
    return node


def _keyed_children(node: Any, kind: _Kind) -> Iterable[tuple[Any, Any]]:
    children = _children(node, kind)
    if kind is _Kind.MAPPING:
        return zip(_sorted_keys(node), children, strict=True)
    if kind is _Kind.NAMEDTUPLE:
        return zip(node._fields, children, strict=True)
    if kind is _Kind.ATTRS:
        return zip([field.name for field in node.__attrs_attrs__], children, strict=True)
    return enumerate(children)


def _rebuild(node: Any, kind: _Kind, children: list[Any]) -> Any:
    """A container like `node` that holds `children`."""
    if kind is _Kind.SEQUENCE:
        return node.__class__(children)  # for a tracked list, that is `list`
    if kind is _Kind.MAPPING:
        return _rebuild_mapping(node, dict(zip(_sorted_keys(node), children, strict=True)))
    if kind is _Kind.VIEW:
        return children
    if kind is _Kind.CUSTOM:
        return node.__tf_unflatten__(node.__tf_flatten__()[0], tuple(children))
    if kind is _Kind.COMPOSITE:
        return node._type_spec._from_components(children[0])
    if kind is _Kind.SPEC:
        return node._from_components(children[0])
    return node.__class__(*children)


def _rebuild_mapping(node: Any, values: dict[Any, Any]) -> Any:
    cls = node.__class__
    if not isinstance(node, MutableMapping):
        return cls({key: values[key] for key in node}.items())
    rebuilt = cls(node.default_factory) if cls is collections.defaultdict else cls()  # type: ignore[attr-defined]
    for key in node:
        rebuilt[key] = values[key]
    return rebuilt


@export("nest.is_nested")
def is_nested(seq: Any) -> bool:
    """Whether `seq` is a container and not a leaf."""
    cls: type = type(seq)
    return _kind_of_class(cls) is not None


@export("nest.flatten")
def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves of `structure`, as a list."""
    leaves: list[Any] = []
    _collect((structure,), leaves, expand_composites)
    return leaves


def _collect(nodes: Iterable[Any], leaves: list[Any], expand_composites: bool) -> None:
    for node in nodes:
        cls: type = type(node)
        if cls is tuple or cls is list:
            _collect(node, leaves, expand_composites)
            continue
        kind = _kind(node, True) if expand_composites else _kind_of_class(cls)
        if kind is None:
            leaves.append(node)
        else:
            _collect(_children(node, kind), leaves, expand_composites)


def _replace_leaves(nodes: Iterable[Any], leaves: Iterator[Any], expand_composites: bool) -> list[Any]:
    replaced: list[Any] = []
    for node in nodes:
        cls: type = type(node)
        if cls is tuple or cls is list:
            replaced.append(cls(_replace_leaves(node, leaves, expand_composites)))
            continue
        kind = _kind(node, True) if expand_composites else _kind_of_class(cls)
        if kind is None:
            replaced.append(next(leaves))
        else:
            children = _replace_leaves(_children(node, kind), leaves, expand_composites)
            replaced.append(_rebuild(node, kind, children))
    return replaced


@export("nest.pack_sequence_as")
def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    """A copy of `structure` whose leaves are the items of `flat_sequence`."""
    if not is_nested(flat_sequence):
        raise TypeError(
            f"pack_sequence_as: flat_sequence must be a list or tuple, got {type(flat_sequence).__name__}."
        )
    leaves = iter(flat_sequence)
    try:
        packed = _replace_leaves((structure,), leaves, expand_composites)[0]
    except StopIteration:
        pass
    else:
        if next(leaves, leaves) is leaves:
            return packed
    raise ValueError(
        f"Could not pack sequence. Structure had {len(flatten(structure, expand_composites))} atoms, "
        f"but flat_sequence had {len(flat_sequence)} items. Structure: {_outline(structure)}"
    )


@export("nest.map_structure")
def map_structure(func: Callable[..., Any], *structure: Any, **kwargs: Any) -> Any:
    """Applies `func` to matching leaves. Takes `check_types` and `expand_composites` by keyword."""
    if not callable(func):
        raise TypeError(f"map_structure: func must be callable, got {func!r}.")
    if not structure:
        raise ValueError("map_structure: Must provide at least one structure.")
    check_types = kwargs.pop("check_types", True)
    expand_composites = kwargs.pop("expand_composites", False)
    if kwargs:
        raise ValueError(
            f"map_structure: the only keywords are check_types and expand_composites, got {sorted(kwargs)}."
        )
    first = structure[0]
    if len(structure) == 1:
        results = [func(leaf) for leaf in flatten(first, expand_composites)]
    else:
        for other in structure[1:]:
            assert_same_structure(first, other, check_types, expand_composites)
        columns = [flatten(each, expand_composites) for each in structure]
        results = [func(*row) for row in zip(*columns, strict=True)]
    return _replace_leaves((first,), iter(results), expand_composites)[0]


@export("nest.assert_same_structure")
def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Raises `ValueError` if two nests differ in layout, and `TypeError` if in container types."""
    difference = _find_difference(nest1, nest2, check_types, expand_composites)
    if difference is not None:
        raise type(difference)(
            f"The two structures don't have the same nested structure. {difference}\n"
            f"Entire first structure:\n{_outline(nest1)}\nEntire second structure:\n{_outline(nest2)}"
        )


def _find_difference(a: Any, b: Any, check_types: bool, expand_composites: bool) -> Exception | None:
    kind_a, kind_b = _kind(a, expand_composites), _kind(b, expand_composites)
    if kind_a is None and kind_b is None:
        return None
    if kind_a is None or kind_b is None:
        container, leaf = (b, a) if kind_a is None else (a, b)
        return ValueError(f"One has a {type(container).__name__} where the other has {reprlib.repr(leaf)}.")
    if check_types:
        if not _same_container_type(a, kind_a, b, kind_b):
            return TypeError(f"One has a {type(a).__name__} where the other has a {type(b).__name__}.")
        if kind_a is _Kind.MAPPING and set(a) != set(b):
            return ValueError(f"The dictionaries don't have the same set of keys: {list(a)} and {list(b)}.")
    if kind_a in _COMPOSITE_KINDS and kind_b in _COMPOSITE_KINDS:
        spec_a, spec_b = (getattr(x, "_type_spec", x)._without_tensor_names() for x in (a, b))
        if spec_a.most_specific_common_supertype([spec_b]) is None:
            return ValueError(f"Incompatible CompositeTensor TypeSpecs: {spec_a} and {spec_b}.")
    children_a, children_b = list(_children(a, kind_a)), list(_children(b, kind_b))
    for child_a, child_b in zip(children_a, children_b, strict=False):
        difference = _find_difference(child_a, child_b, check_types, expand_composites)
        if difference is not None:
            return difference
    if len(children_a) != len(children_b):
        return ValueError(f"One has {len(children_a)} elements where the other has {len(children_b)}.")
    return None


def _same_container_type(a: Any, kind_a: _Kind, b: Any, kind_b: _Kind) -> bool:
    if type(a) is type(b):
        return True
    if kind_a is kind_b is _Kind.NAMEDTUPLE:
        return type(a).__name__ == type(b).__name__ and a._fields == b._fields
    return (
        kind_a is kind_b is _Kind.MAPPING
        or (isinstance(a, list) and isinstance(b, list))
        or (kind_a in _COMPOSITE_KINDS and kind_b in _COMPOSITE_KINDS)
    )


def _outline(node: Any) -> str:
    """The containers of a nest, with a dot for each leaf."""
    kind = _kind(node, False)
    if kind is None:
        return "."
    if kind in (_Kind.MAPPING, _Kind.NAMEDTUPLE, _Kind.ATTRS):
        parts = [f"{key!r}: {_outline(child)}" for key, child in _keyed_children(node, kind)]
    else:
        parts = [_outline(child) for child in _children(node, kind)]
    brackets = _BRACKETS.get(type(node), type(node).__name__ + "({})")
    return brackets.format(", ".join(parts))


def keyed_children(node: Any, expand_composites: bool = False) -> list[tuple[Any, Any]] | None:
    """What a container holds directly, as `(key, child)` pairs in the order of `flatten`. None for a leaf."""
    kind = _kind(node, expand_composites)
    return None if kind is None else list(_keyed_children(node, kind))


def take_apart(container: Any) -> tuple[Any, list[Any]]:
    """A container's layout (its keys, or the metadata of `__tf_flatten__`) and its children, in order."""
    cls: type = type(container)
    kind = _kind_of_class(cls)
    if kind is None:
        raise TypeError(f"Expected a container, got a {cls.__name__}.")
    if kind is _Kind.MAPPING:
        keys = tuple(_sorted_keys(container))
        return keys, [container[key] for key in keys]
    layout = container.__tf_flatten__()[0] if kind is _Kind.CUSTOM else None
    return layout, list(_children(container, kind))


def with_children(node: Any, children: Iterable[Any], expand_composites: bool = True) -> Any:
    """A container or composite like `node` that holds `children`."""
    kind = _kind(node, expand_composites)
    if kind is None:
        raise TypeError(f"Expected a container, got a {type(node).__name__}.")
    return _rebuild(node, kind, list(children))


def flatten_with_paths(structure: Any, expand_composites: bool = False) -> list[tuple[Path, Any]]:
    """`(path, leaf)` pairs in the order of `flatten`. Paths hold indices, keys and field names."""
    return list(_walk(structure, (), expand_composites))


def _walk(node: Any, path: Path, expand_composites: bool) -> Iterator[tuple[Path, Any]]:
    kind = _kind(node, expand_composites)
    if kind is None:
        yield path, node
        return
    for key, child in _keyed_children(node, kind):
        yield from _walk(child, (*path, key), expand_composites)


def flatten_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[Any]:
    """The parts of `input_tree` that stand where `shallow_tree` has leaves."""
    kind = _kind(shallow_tree, expand_composites)
    if kind is None:
        return [input_tree]
    input_kind = _kind(input_tree, expand_composites)
    if input_kind is None or (
        check_types
        and not isinstance(input_tree, type(shallow_tree))
        and not _same_container_type(shallow_tree, kind, input_tree, input_kind)
    ):
        raise TypeError(
            "The two structures don't have the same sequence type: "
            f"expected {_outline(shallow_tree)}, got a {type(input_tree).__name__}."
        )
    wanted, given = list(_children(shallow_tree, kind)), list(_children(input_tree, input_kind))
    if len(wanted) != len(given):
        raise ValueError(
            "The two structures don't have the same sequence length: "
            f"expected {len(wanted)} elements, got {len(given)}."
        )
    if kind is input_kind is _Kind.MAPPING and set(shallow_tree) != set(input_tree):
        raise ValueError(
            "The two structures don't have the same keys: "
            f"expected {list(shallow_tree)}, got {list(input_tree)}."
        )
    parts = []
    for shallow_child, input_child in zip(wanted, given, strict=True):
        parts += flatten_up_to(shallow_child, input_child, check_types, expand_composites)
    return parts


def map_structure_up_to(
    shallow_tree: Any,
    func: Callable[..., Any],
    *inputs: Any,
    check_types: bool = True,
    expand_composites: bool = False,
) -> Any:
    """Applies `func` to the parts of `inputs` that stand where `shallow_tree` has leaves."""
    columns = [flatten_up_to(shallow_tree, tree, check_types, expand_composites) for tree in inputs]
    results = [func(*row) for row in zip(*columns, strict=True)]
    return pack_sequence_as(shallow_tree, results, expand_composites)
