"""`tensorflow.python.util.nest`, which has more than `tf.nest`: paths, and nests taken to a given depth."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from everflow._src.core import nest
from everflow._src.core.exports import export
from everflow._src.core.nest import Path, flatten_up_to, flatten_with_paths, map_structure_up_to

export("python.util.nest.flatten_up_to", "__internal__.nest.flatten_up_to")(flatten_up_to)
export("python.util.nest.flatten_with_tuple_paths")(flatten_with_paths)
export("python.util.nest.map_structure_up_to", "__internal__.nest.map_structure_up_to")(map_structure_up_to)


@export("python.util.nest.is_mapping", "python.util.nest._is_mapping", "__internal__.nest.is_mapping")
def is_mapping(obj: Any) -> bool:
    """Whether `obj` is a mapping."""
    return isinstance(obj, Mapping)


@export("python.util.nest.is_attrs", "python.util.nest._is_attrs", "__internal__.nest.is_attrs")
def is_attrs(obj: Any) -> bool:
    """Whether `obj` is an instance of an attrs class."""
    return hasattr(type(obj), "__attrs_attrs__")


@export("python.util.nest.is_namedtuple", "python.util.nest._is_namedtuple")
def is_namedtuple(instance: Any, strict: bool = False) -> bool:
    """Whether `instance` is a tuple with named fields; if `strict`, of a class made right from `tuple`."""
    if not isinstance(instance, tuple) or (strict and type(instance).__base__ is not tuple):
        return False
    return hasattr(instance, "_fields")


@export("python.util.nest.is_nested_or_composite", "python.util.nest.is_sequence_or_composite")
def is_nested_or_composite(seq: Any) -> bool:
    """Whether `seq` is a container, a composite or the spec of one."""
    return nest.keyed_children(seq, expand_composites=True) is not None


@export("python.util.nest._yield_sorted_items")
def yield_sorted_items(iterable: Any) -> Iterator[tuple[Any, Any]]:
    """The `(key, child)` pairs of a container, in the order of `flatten`."""
    children = nest.keyed_children(iterable, expand_composites=True)
    return enumerate(iterable) if children is None else iter(children)


@export("python.util.nest._yield_value")
def yield_value(iterable: Any) -> Iterator[Any]:
    """The children of a container, in the order of `flatten`."""
    return (child for _, child in yield_sorted_items(iterable))


@export("python.util.nest._sequence_like", "__internal__.nest.sequence_like")
def sequence_like(instance: Any, args: Any) -> Any:
    """A container like `instance` whose children are `args`."""
    return nest.with_children(instance, args)


@export("python.util.nest.assert_shallow_structure")
def assert_shallow_structure(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Raises unless `input_tree` has the containers of `shallow_tree`, and perhaps more inside them."""
    flatten_up_to(shallow_tree, input_tree, check_types, expand_composites)


@export("python.util.nest.yield_flat_paths", "__internal__.nest.yield_flat_paths")
def yield_flat_paths(nest: Any, expand_composites: bool = False) -> Iterator[Path]:
    """The path of each leaf."""
    return (path for path, _ in flatten_with_paths(nest, expand_composites))


@export("python.util.nest.flatten_with_joined_string_paths")
def flatten_with_joined_string_paths(
    structure: Any, separator: str = "/", expand_composites: bool = False
) -> list[tuple[str, Any]]:
    """`(path, leaf)` pairs, with each path as one string."""
    pairs = flatten_with_paths(structure, expand_composites)
    return [(separator.join(map(str, path)), leaf) for path, leaf in pairs]


@export("python.util.nest.flatten_with_tuple_paths_up_to")
def flatten_with_tuple_paths_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[tuple[Path, Any]]:
    """`(path, part)` pairs for the parts of `input_tree` that stand where `shallow_tree` has leaves."""
    parts = flatten_up_to(shallow_tree, input_tree, check_types, expand_composites)
    return list(zip(yield_flat_paths(shallow_tree, expand_composites), parts, strict=True))


@export("python.util.nest.map_structure_with_tuple_paths_up_to")
def map_structure_with_tuple_paths_up_to(
    shallow_tree: Any,
    func: Callable[..., Any],
    *inputs: Any,
    check_types: bool = True,
    expand_composites: bool = False,
    **kwargs: Any,
) -> Any:
    """`func(path, *parts, **kwargs)` for each leaf of `shallow_tree`, in its layout."""
    if not inputs:
        raise ValueError("Cannot map over no sequences.")
    paths = yield_flat_paths(shallow_tree, expand_composites)
    return map_structure_up_to(
        shallow_tree,
        lambda *parts: func(next(paths), *parts, **kwargs),
        *inputs,
        check_types=check_types,
        expand_composites=expand_composites,
    )


@export("python.util.nest.map_structure_with_tuple_paths")
def map_structure_with_tuple_paths(func: Callable[..., Any], *structure: Any, **kwargs: Any) -> Any:
    """`func(path, *leaves, **kwargs)` for each leaf of the first structure."""
    return map_structure_with_tuple_paths_up_to(structure[0], func, *structure, **kwargs)


@export("python.util.nest.map_structure_with_paths")
def map_structure_with_paths(func: Callable[..., Any], *structure: Any, **kwargs: Any) -> Any:
    """As `map_structure_with_tuple_paths`, with each path as one string."""

    def with_text(path: Path, *leaves: Any, **keywords: Any) -> Any:
        return func("/".join(map(str, path)), *leaves, **keywords)

    return map_structure_with_tuple_paths(with_text, *structure, **kwargs)


@export("python.util.nest.get_traverse_shallow_structure", "__internal__.nest.get_traverse_shallow_structure")
def get_traverse_shallow_structure(
    traverse_fn: Callable[[Any], Any], structure: Any, expand_composites: bool = False
) -> Any:
    """`structure` as far as `traverse_fn` enters it, with True for leaves and False for what it leaves shut.

    `traverse_fn(node)` gives a bool for the node, or a container like it with a bool for each child.
    """
    verdict = traverse_fn(structure)
    children = nest.keyed_children(structure, expand_composites)
    if children is None or verdict is False:
        if not isinstance(verdict, bool):
            raise TypeError(f"`traverse_fn` must give a bool for the leaf {structure!r}, got {verdict!r}.")
        return verdict
    if verdict is True:
        entered = [True] * len(children)
    else:
        assert_shallow_structure(verdict, structure, expand_composites=expand_composites)
        entered = list(yield_value(verdict)) if nest.is_nested(verdict) else [verdict]
    if not all(isinstance(item, bool) for item in entered):
        raise TypeError(f"`traverse_fn` must give a bool, or one for each child, got {verdict!r}.")
    marks = [
        enters and get_traverse_shallow_structure(traverse_fn, child, expand_composites)
        for enters, (_, child) in zip(entered, children, strict=True)
    ]
    return nest.with_children(structure, marks)


@export("python.util.nest.list_to_tuple", "__internal__.nest.list_to_tuple")
def list_to_tuple(structure: Any) -> Any:
    """`structure` with a tuple in place of each list."""
    children = nest.keyed_children(structure)
    if children is None:
        return structure
    converted = [list_to_tuple(child) for _, child in children]
    return tuple(converted) if isinstance(structure, list) else nest.with_children(structure, converted)
