"""The stages that only the ops of a stored graph ask for. Its importer reaches them through `Dataset`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from everflow._src.core import errors
from everflow._src.data.blocks import Block
from everflow._src.data.dataset_base import DatasetBase, UserFunction
from everflow._src.data.functions import Call, Function
from everflow._src.data.running import Runner
from everflow._src.data.stage import Context, Cursor, Effects, InputCursor, Transform
from everflow._src.data.stages.mapping import Map
from everflow._src.data.structure import Structure

if TYPE_CHECKING:
    from everflow._src.data.dataset import Dataset


class MapToEnd(Transform):
    """TensorFlow 1's `map`, which ends when its function raises `OutOfRangeError`."""

    function: Call

    may_stop_early = True

    def open(self, context: Context) -> Cursor:
        return _MapToEndCursor(self, context)


class _MapToEndCursor(InputCursor):
    def __init__(self, stage: MapToEnd, context: Context) -> None:
        super().__init__(stage, context)
        self.run = Runner(stage.function, context)

    def read(self, limit: int) -> Block | None:
        if (row := self.input.row()) is None:
            return None
        try:
            return Block.of_row(self.run(row))
        except errors.InvalidArgumentError as error:
            if not isinstance(error.__cause__, errors.OutOfRangeError):
                raise
        return None


class StoredGraphMethods(DatasetBase):
    def _map_as(self, map_func: UserFunction, element_spec: Any) -> Dataset:
        """A map from the list of an element's components to the components of one of `element_spec`."""
        own = self._structure

        def on_components(*parts: Any) -> Any:
            return tuple(map_func(own.flatten(parts if type(own.spec) is tuple else parts[0])))

        function = Function(on_components, own, "map")
        return self._then("_MapDataset", Map, None, Structure(element_spec), function=function)

    def _map_to_end(self, map_func: UserFunction, **parallel: Any) -> Dataset:
        """Only what has state, such as an iterator or a queue, can run out. Any other map is as usual."""
        function = Function(map_func, self._structure, "map")
        if function.effects is not Effects.WRITES:
            return self.map(map_func, **parallel)  # type: ignore[attr-defined,no-any-return]
        return self._then("_MapDataset", MapToEnd, None, function.result, function=function)

    def _while_saving(self, path: Any, compression: Any, shard_func: UserFunction | None) -> Dataset:
        from everflow._src.data.persistence import api

        return api.while_saving(self, path, compression, shard_func)  # type: ignore[arg-type]

    @staticmethod
    def _chunk_files(path: Any) -> Dataset:
        from everflow._src.data.persistence import chunks

        return chunks.chunk_files(path)

    @staticmethod
    def _chunk(file: Any, element_spec: Any, compression: str) -> Dataset:
        from everflow._src.data.persistence import chunks

        return chunks.chunk(file, element_spec, compression)
