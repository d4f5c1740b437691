"""The op types that a stored graph may use, and the attributes that each of them takes."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import itertools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from everflow._src import ops
from everflow._src.core.dtypes import DType
from everflow._src.core.op import Op, registry
from everflow._src.core.shapes import TensorShape
from everflow._src.ops import random_seed
from everflow._src.saving.graph_import.defaults import OMITTED

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_OUTPUTS = 1 << 16
UNKNOWN_SHAPE = TensorShape(None)

# Advice on speed, locking, placement or reporting, which cannot change a result here.
HINTS = frozenset(
    {"container", "grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "use_locking"}
    | {"config", "config_proto", "executor_type", "parallel_iterations", "validate_indices", "debug_name"}
    | {"allowed_devices", "a_is_sparse", "b_is_sparse"}
)

_ONLY_AT_DEFAULT = {"bad_indices_policy": ""}

# The attributes of kernels that take `**attrs`, beyond their defaults.
_WINDOW_ATTRS = ("ksize", "strides", "padding")
_UNLISTED = {
    "ParseExampleV2": ("dense_shapes",),
    "ParseSequenceExampleV2": ("context_dense_shapes", "feature_list_dense_shapes"),
    **{name: tuple(OMITTED[name]) for name in ("DecodePng", "DecodeJxl", "DecodeJpeg", "DecodeAndCropJpeg")},
    **dict.fromkeys(("DecodeProtoV2", "EncodeProto"), ("message_type", "field_names", "descriptor_source")),
    **{
        f"Anonymous{kind}": ("key_dtype", "value_dtype")
        for kind in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    },
    "InitializeTableFromTextFileV2": ("key_index", "value_index"),
}

_COMPOSITIONS = (
    "control",
    "dataflow",
    "variables",
    "tables",
    "tensor_arrays",
    "renamed",
    "composed",
    "sparse",
    "networks",
    "queues",
    "callbacks",
    "optimizers",
)
_RARE_COMPOSITIONS = (
    "retired",
    "speech",
    "neural",
    "numerics",
    "datasets",
    "composite_datasets",
    "generators",
    "stored_datasets",
    "iterators",
    "variants",
    "sequence_examples",
    "summaries",
)
# The data service lies in a higher layer, which defines these itself.
_SERVICE_MODULE = "everflow._src.distribute.service.stored_graphs"
_SERVICE_PREFIXES = (
    *("RegisterDataset", "DataServiceDataset", "DistributedSave"),
    *("CompressElement", "UncompressElement", "DummyIterationCounter"),
)


@dataclasses.dataclass(frozen=True)
class Entry:
    """How to apply one op type."""

    apply: Callable[..., Any]
    attrs: frozenset[str]  # those that `apply` takes
    op: Op | None = None  # if it is one of our own ops
    implied: frozenset[str] = frozenset()  # attributes that only describe the inputs
    outputs: Sequence[str] = ()  # the names of a composition's outputs, if it has several
    # If all its outputs but the last are lists: the attribute that is their length, or is as long.
    # Where their lengths differ, one such attribute for each output.
    list_length: str = ""
    references: int = 0  # how many leading inputs are reference variables, which are passed unread
    takes_site: bool = False  # whether `apply` takes the `Site` first
    has_effects: bool = False
    writes_files: bool = False  # of a composition; one of our own ops says so itself
    reaches_network: bool = False
    runs_python: bool = False

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """Those of one of our own ops. A composition has its defaults in its signature."""
        return {} if self.op is None else {**OMITTED.get(self.op.name, {}), **self.op.defaults}

    def offset(self, argument: str, attrs: Mapping[str, Any]) -> int:
        """Where the output argument of this name starts among the flat outputs."""
        if self.op is None:
            stated = [attrs.get(name, 0) for name in self.list_length.split()] or [1]
            lengths = [each if isinstance(each, int) else len(each) for each in stated]
            spans = list(zip(self.outputs, itertools.cycle(lengths)))
        else:
            known = {**self.defaults, **attrs}
            spans = [(output.name, output.stated_length(known) or 0) for output in self.op.outputs]
        start = 0
        for name, length in spans:
            if name == argument or len(spans) == 1:
                return start
            start += length
        if spans:
            raise ValueError(f"there is no output named {argument!r}")
        return 0

    def accepted(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes to pass on. Raises NotImplementedError for one that would be ignored."""
        for name, value in attrs.items():
            if name in self.attrs or name in self.implied or name in HINTS:
                continue
            if name in _ONLY_AT_DEFAULT and value == _ONLY_AT_DEFAULT[name]:
                continue
            if self.op is not None or not _describes_inputs(name, value):
                raise NotImplementedError(f"the attribute {name}={value!r} is not supported")
        omitted = {} if self.op is None else OMITTED.get(self.op.name, {})
        return omitted | {name: value for name, value in attrs.items() if name in self.attrs}


def _describes_inputs(name: str, value: Any) -> bool:
    """A composition names the type attributes that choose its outputs' types. The others are its inputs'."""
    items = value if isinstance(value, tuple) else (value,)
    return name == "N" or all(isinstance(item, DType) for item in items)


_entries: dict[str, Entry] = {}
_aliases: dict[str, tuple[str, dict[str, Any]]] = {}


def keyword_parameters(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY)


def add(name: str, entry: Entry) -> None:
    _entries[name] = entry


def own(name: str) -> Op:
    """One of our ops, for a composition to build on."""
    if name not in registry:
        _import_ops(nested=True)
    return registry[name]


def composition(
    names: str, outputs: str = "", unused: str = "", **traits: Any
) -> Callable[[Function], Function]:
    """Defines op types by a function of their inputs, whose keyword-only parameters are the attributes.

    `unused` names those that cannot change the result.
    """

    def define(function: Function) -> Function:
        entry = Entry(
            function, keyword_parameters(function), None, frozenset(unused.split()), outputs.split(), **traits
        )
        _entries.update(dict.fromkeys(names.split(), entry))
        return function

    return define


def alias(name: str, newer: str, **defaults: Any) -> None:
    """Defines an op type as another with the same inputs and outputs."""
    _aliases[name] = (newer, defaults)


def _parameter_names(rule: Callable[..., Any] | None) -> tuple[set[str], bool]:
    """A rule's named parameters, and whether it takes any others."""
    try:
        parameters = [] if rule is None else list(inspect.signature(rule).parameters.values())
    except ValueError:  # a NumPy ufunc
        parameters = []
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def _own_entry(op: Op) -> Entry:
    kernel = op.numpy or op.kernel
    named, is_open = _parameter_names(kernel)
    if not inspect.isfunction(kernel) and not isinstance(kernel, functools.partial):
        named, is_open = set(), False
    lengths = {name for a in op.inputs for name in (a.count_attr, a.types_attr) if name}
    implied = lengths | {a.type_attr for a in op.inputs if a.type_attr}
    inputs = {argument.name for argument in op.inputs}
    attrs = {*op.defaults, *op._typing_attrs, *(named - inputs - {"xp"}), *_UNLISTED.get(op.name, ())}
    if is_open and op.has_several_lists:
        attrs |= lengths
    if is_open and "data_format" in op.defaults:
        attrs |= set(_WINDOW_ATTRS)
    apply: Callable[..., Any] = op
    if "_stream" in named:
        attrs |= {"seed", "seed2"}
        apply = functools.partial(_seeded, op)
    public = frozenset(name for name in attrs if not name.startswith("_"))
    has_effects = op.stateful and not op.reads_only
    return Entry(apply, public, op, frozenset(implied), has_effects=has_effects)


def _seeded(op: Op, *inputs: Any, seed: int = 0, seed2: int = 0, **attrs: Any) -> Any:
    return op(*inputs, seed=seed, seed2=seed2, _stream=random_seed._traced_stream(seed, seed2), **attrs)


@functools.cache
def _import_ops(nested: bool) -> None:
    """An op is registered when its file is imported. Most models need none of the subpackages."""
    for name in _RARE_COMPOSITIONS if nested else _COMPOSITIONS:
        importlib.import_module(f"{__package__}.{name}")
    walk = pkgutil.walk_packages if nested else pkgutil.iter_modules
    for module in walk(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)


def find(name: str) -> Entry | None:
    """The entry of an op type, or None if a stored graph cannot use it."""
    _import_ops(nested=False)
    if name.startswith(_SERVICE_PREFIXES):
        importlib.import_module(_SERVICE_MODULE)
    if name in _entries:
        return _entries[name]
    if name in _aliases:
        newer, defaults = _aliases[name]
        entry = find(newer)
        return entry and dataclasses.replace(entry, apply=functools.partial(entry.apply, **defaults))
    if name.startswith("Experimental") and "Dataset" in name and name.count("Experimental") == 1:
        # Some ops of `tf.data` first had this prefix.
        return find(name.removeprefix("Experimental"))
    if not name.startswith("_"):
        # Our own ops of `tf.data` take other attributes than the stored ones of their names.
        is_of_data = "Dataset" in name or name.startswith("Iterator")
        if is_of_data or name not in registry:
            _import_ops(nested=True)
            if name in _aliases:
                return find(name)
        op = registry.get(name)
        if op is not None and not is_of_data and name not in _entries:
            _entries[name] = _own_entry(op)
    return _entries.get(name)


def apply(op_type: str, /, *inputs: Any, **attrs: Any) -> Any:
    """Applies an op type that needs nothing of a stored graph."""
    entry = find(op_type)
    assert entry is not None and not entry.takes_site
    return entry.apply(*inputs, **entry.accepted(attrs))


def check_output_count(op: Op, attrs: Mapping[str, Any]) -> None:
    for output in op.outputs:
        if (count := output.stated_length(attrs) or 0) > MAX_OUTPUTS:
            raise ValueError(f"its {count} outputs are over the limit of {MAX_OUTPUTS}")
