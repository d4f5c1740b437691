"""Comparing GraphDefs."""

from __future__ import annotations

import re
from typing import Any

from everflow._src.core.exports import export
from everflow._src.protos import messages
from everflow._src.testing.comparisons import message_differences, require

_SHARD_FOLDER = re.compile(rb"_temp_[0-9a-z]{32}/part")
_TABLE_NAME = re.compile(rb"hash_table_[0-9a-z-]+")


def _nodes(graph_def: Any, role: str, any_shard_folder: bool, any_table_name: bool) -> dict[str, Any]:
    """Copies of the nodes by name, without what does not count."""
    if not isinstance(graph_def, messages.GraphDef):
        raise TypeError(f"Expected tf.GraphDef for {role}, got {type(graph_def).__name__}")

    def is_ignored(key: str, value: Any) -> Any:
        is_folder = any(map(_SHARD_FOLDER.match, value.tensor.string_val))
        is_table_name = key == "shared_name" and _TABLE_NAME.match(value.s)
        return key.startswith("_") or (any_shard_folder and is_folder) or (any_table_name and is_table_name)

    return {
        node.name: messages.NodeDef(
            op=node.op,
            device=node.device,
            input=sorted(node.input, key=lambda name: name if name.startswith("^") else ""),
            attr={key: value for key, value in node.attr.items() if not is_ignored(key, value)},
        )
        for node in graph_def.node
    }


@export("compat.v1.test.assert_equal_graph_def")
def assert_same_nodes(
    actual: Any, expected: Any, checkpoint_v2: bool = False, hash_table_shared_name: bool = False
) -> None:
    """Two GraphDefs have the same nodes, in any order. The flags ignore the random names in some."""
    wanted = _nodes(expected, "expected", checkpoint_v2, hash_table_shared_name)
    found = _nodes(actual, "actual", checkpoint_v2, hash_table_shared_name)
    differences = list(message_differences(wanted, found, 0, "node"))
    require(not differences, "\n  ".join(["The graphs differ (expected != actual):", *differences]))


@export("test.assert_equal_graph_def")
def assert_equal_graph_def(expected: Any, actual: Any) -> None:
    """Two GraphDefs have the same nodes, in any order, but for the names that are drawn at random."""
    assert_same_nodes(actual, expected, checkpoint_v2=True, hash_table_shared_name=True)
