"""Applies stored nodes in the current context: eagerly, or into the graph being traced.

Calls are inlined. Nothing from the file is run as code: a node only chooses one of our ops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from everflow._src.core import dtypes, errors
from everflow._src.core.conversion import convert_to_tensor, from_array
from everflow._src.core.graph import Origin, user_origin
from everflow._src.core.state import overridden, state
from everflow._src.core.tensor import SymbolicTensor, Tensor
from everflow._src.ops.identity import Identity, IdentityN
from everflow._src.protos import tensors
from everflow._src.saving import attributes
from everflow._src.saving.graph_import import catalog, dataflow, gradients
from everflow._src.saving.graph_import.bodies import Body, Source, Step
from everflow._src.saving.graph_import.library import MAX_NODES, Library, Needs, public_attrs, too_large
from everflow._src.saving.graph_import.tables import MadeTable
from everflow._src.saving.graph_import.variables import read

FIRST_WITH_SCALAR_PLACEHOLDERS = 22  # before this version of graphs, a shape of [] meant an unknown one

_HANDLE_TYPES = (dtypes.resource.as_datatype_enum, dtypes.variant.as_datatype_enum)

Override = Callable[[Any, list[Any], dict[str, Any]], Sequence[Any]]
"""From a NodeDef, its inputs and its attributes to its outputs."""


class Site(NamedTuple):
    """Where a composition is being applied."""

    importer: Importer
    name: str
    function: str  # empty outside the library
    op_types: frozenset[str] = frozenset()  # those of the nodes that are applied with it

    def resource_key(self, shared_name: str) -> str:
        """What the importer keeps this node's resource under. Nodes with one shared name share it."""
        return shared_name or f"{self.function}/{self.name}".lstrip("/")


class Importer:
    """A GraphDef, with the variables and tables that its nodes name.

    A malformed graph raises ValueError, op types that we lack NotFoundError, and those that are not
    allowed PermissionDeniedError.
    """

    def __init__(
        self,
        graph_def: Any,
        allow_file_writes: bool = False,
        overrides: Mapping[str, Override] | None = None,
        allow_network: bool = False,
    ) -> None:
        self._graph_def = graph_def
        self.allow_file_writes = allow_file_writes
        self.allow_network = allow_network
        self.overrides = dict(overrides or {})
        self.library = Library(graph_def.library, self.overrides)
        self.producer: int = graph_def.versions.producer
        self.variables: dict[str, Any] = {}
        self.tables: dict[str, Any] = {}
        self.made_tables: dict[str, MadeTable] = {}  # those that were made outside any graph
        self.queues: dict[str, Any] = {}  # and readers
        self.writers: dict[str, Any] = {}  # of summaries
        self.sparse_maps: dict[str, Any] = {}
        self.iterators: dict[str, Any] = {}
        self.saved_gradients: dict[str, Callable[[], gradients.SavedGradient]] = {}  # by function name

    @functools.cached_property
    def body(self) -> Body:
        return Body("the graph", self._graph_def.node)

    def _steps(self, fetches: Iterable[str], fed: Iterable[str], targets: Iterable[str]) -> list[Step]:
        given = {Source.parse(name) for name in fed}
        names = [source.node for source in map(Source.parse, fetches) if source not in given]
        names += [Source.parse(name.lstrip("^")).node for name in targets]
        return self.body.needed(self.body.named(names), given)

    def needs(self, fetches: Iterable[str], fed: Iterable[str] = (), targets: Iterable[str] = ()) -> Needs:
        return self.library.needs(self._steps(fetches, fed, targets))

    def apply(
        self, fetches: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Iterable[str] = ()
    ) -> list[Any]:
        """The tensors named by `fetches`, from just the nodes that they and the nodes `targets` need."""
        frame = self._run(self._steps(fetches, feeds or (), targets), feeds or {})
        return [read(frame.value(Source.parse(name))) for name in fetches]

    def apply_all(self, feeds: Mapping[str, Any] | None = None) -> dict[str, Sequence[Any]]:
        """The outputs of every node, but for those inside TensorFlow 1's conditionals and loops."""
        return self._run(self._steps((), feeds or (), self.body.steps), feeds or {}).outputs

    def _run(self, steps: list[Step], feeds: Mapping[str, Any]) -> Frame:
        self.check(self.library.needs(steps), "the graph")
        frame = Frame(self, self.body, {Source.parse(name): value for name, value in feeds.items()})
        frame.run(steps)
        return frame

    def check(self, needs: Needs, subject: str) -> None:
        needs.check(subject, self.allow_file_writes, self.allow_network)

    def check_function(self, name: str, label: str | None = None) -> None:
        self.check(self.library.needs_of_function(name), label or f"the function {name!r}")

    def call(self, name: str, inputs: Sequence[Any]) -> list[Any]:
        """Applies the nodes of a function in the library."""
        self.check_function(name)
        function = self.library.function(name)
        body = function.body
        if len(inputs) != len(body.arguments):
            raise ValueError(f"The function {name!r} takes {len(body.arguments)} inputs, got {len(inputs)}.")
        frame = Frame(self, body, {}, name)
        frame.outputs.update(zip(body.arguments, ((value,) for value in inputs), strict=True))
        frame.run(function.steps)
        return [read(frame.value(source)) for source in function.results]


class Frame:
    """The values of one body while its nodes are applied."""

    def __init__(
        self, importer: Importer, body: Body, feeds: Mapping[Source, Any], function: str = ""
    ) -> None:
        self.importer = importer
        self.body = body
        self.feeds = feeds
        self.function = function
        self.outputs: dict[str, Sequence[Any]] = {}
        self._applied = 0
        self._op_types: frozenset[str] = frozenset()

    def run(self, steps: list[Step]) -> None:
        self._op_types = frozenset(step.op for step in steps)
        # Finding the user's line walks the stack, so it is done once and not for each node.
        with overridden(origin=state.origin or user_origin() or Origin("<stored graph>", 0, self.function)):
            if self._op_types & dataflow.OP_TYPES:
                dataflow.run(self, steps)
            else:
                for step in steps:
                    self.apply(step)

    def value(self, source: Source) -> Any:
        if source in self.feeds:
            return self.feeds[source]
        if source.node not in self.outputs:
            raise ValueError(f"The node {source.node!r} has no value outside its branch or loop.")
        outputs = self.outputs[source.node]
        position = source.position
        if source.argument and len(outputs) > 1:
            position += self._offset(self.body.step(source.node), source.argument)
        if position >= len(outputs):
            raise ValueError(f"The node {source.node!r} has {len(outputs)} outputs, so none at {position}.")
        return outputs[position]

    def _offset(self, step: Step, argument: str) -> int:
        if (function := self.importer.library.functions.get(step.op)) is not None:
            return [output.name for output in function.proto.signature.output_arg].index(argument)
        entry = catalog.find(step.op)
        if entry is None or len(entry.outputs if entry.op is None else entry.op.outputs) < 2:
            return 0
        return entry.offset(argument, public_attrs(step))

    def apply(self, step: Step) -> None:
        self._applied += 1
        if self._applied > MAX_NODES:  # a loop is applied again when its shapes turn out to vary
            raise too_large(self.body.name)
        try:
            outputs = self._outputs_of(step, [self.value(source) for source in step.inputs])
            if "_output_shapes" in step.proto.attr:
                _add_stated_ranks(outputs, step.proto.attr["_output_shapes"].list.shape)
        except (errors.OpError, _NodeError, MemoryError):
            raise
        except NotImplementedError as error:
            raise errors.fail(errors.UnimplementedError, f"{self._where(step)}: {error}.") from None
        except Exception as error:  # no rule expects every attribute that a damaged file can hold
            raise _NodeError(f"{self._where(step)}: {error}") from error
        self.outputs[step.name] = outputs

    def _where(self, step: Step) -> str:
        return f"Cannot apply the {step.op} node {step.name!r} of {self.body.name}"

    def _outputs_of(self, step: Step, inputs: list[Any]) -> Sequence[Any]:
        importer = self.importer
        if step.op in importer.library.functions:
            with _inside(step.name):
                return importer.call(step.op, [read(value) for value in inputs])
        if step.op == "Const" and step.proto.attr["dtype"].type in _HANDLE_TYPES:
            from everflow._src.saving.graph_import import stored_boxes  # few models need its ops

            return (stored_boxes.constant(step.proto.attr["value"].tensor),)
        attrs = public_attrs(step)
        if step.op in importer.overrides:
            return importer.overrides[step.op](step.proto, inputs, attrs)
        if step.op == "Const":
            return (_constant(attrs["value"], attrs["dtype"], step.name),)
        entry = catalog.find(step.op)
        assert entry is not None
        inputs[entry.references :] = map(read, inputs[entry.references :])
        if step.op == "IdentityN" and "_gradient_op_type" in step.proto.attr:
            return gradients.with_custom_gradient(self, step, inputs)
        attrs = entry.accepted(attrs)
        if entry.op is not None:
            catalog.check_output_count(entry.op, attrs)
            result = entry.apply(*inputs, name=step.name, **attrs)
            return (result,) if entry.op.single_output else result or ()
        with _inside(step.name):
            site = (Site(importer, step.name, self.function, self._op_types),) if entry.takes_site else ()
            result = entry.apply(*site, *inputs, **attrs)
        outputs = () if result is None else result if type(result) in (list, tuple) else (result,)
        return outputs if self.function else _named(outputs, step.name)


class _NodeError(ValueError):
    """Already says which node it is about."""


def _constant(value: Any, dtype: Any, name: str) -> Any:
    plain = dtypes.as_dtype(dtype.numpy) if dtype.is_quantized else dtype
    if tensors.dtype_of(value) is not plain or not dtype.is_numpy_compatible:
        raise ValueError(f"its value is not a plain {dtype.name} tensor")
    return from_array(value, dtype, name)


def _inside(name: str) -> AbstractContextManager[None]:
    return overridden(name_scope=f"{state.name_scope}{name}/")


def _named(outputs: Sequence[Any], name: str) -> Sequence[Any]:
    """The results of a composition as the outputs of one node, so that they can be found by name."""
    if state.graph is None or not outputs or not all(isinstance(output, Tensor) for output in outputs):
        return outputs
    if len(outputs) == 1:
        return (Identity(outputs[0], name=name),)
    return IdentityN(*map(convert_to_tensor, outputs), name=name)  # type: ignore[no-any-return]


def _add_stated_ranks(outputs: Sequence[Any], shapes: Sequence[Any]) -> None:
    """Some gradient rules need a rank. Stated sizes are left out: they may not hold for these feeds."""
    for output, shape in zip(outputs, shapes, strict=False):
        if isinstance(output, SymbolicTensor) and output.shape.rank is None and not shape.unknown_rank:
            output.set_shape([None] * len(attributes.decode_shape(shape)))
