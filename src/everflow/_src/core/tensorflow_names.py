"""Which names TensorFlow 2.21 has, for telling what we lack from what never existed."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

_REPEATS = {"tf.compat.v2": "tf", "tf.compat.v1.compat.v1": "tf.compat.v1", "tf.compat.v1.compat.v2": "tf"}


class Namespace(NamedTuple):
    kind: str  # "module", "class", or "private" for a package of which only the files are known
    names: frozenset[str]


@functools.cache
def namespaces() -> dict[str, Namespace]:
    """By dotted name, such as `tf.math`."""
    text = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8")
    rows = (line.split() for line in text.splitlines() if not line.startswith("#"))
    return {path: Namespace(kind, frozenset(names)) for kind, path, *names in rows}


def may_exist(name: str) -> bool:
    """False if TensorFlow certainly has nothing called `name`, which starts with `tf.`."""
    known, path = namespaces(), "tf"
    for part in name.split(".")[1:]:
        parent, path = known.get(path), f"{path}.{part}"
        path = _REPEATS.get(path, path)
        if parent is None or part.startswith("_"):
            return True
        if part not in parent.names and not any(f"{other}.".startswith(f"{path}.") for other in known):
            return False
    return True


def why_absent(name: str) -> str:
    """Words for a name that everflow does not have."""
    if may_exist(name):
        return f"everflow does not implement `{name}`"
    *owner, last = name.replace("tf.compat.v2.", "tf.").split(".")[1:]
    older = ["tf.compat.v1", *owner]
    was_there = last in namespaces().get(".".join(older), Namespace("", frozenset())).names
    return f"TensorFlow 2.21 has no `{name}` either" + f", but it has `{'.'.join(older)}.{last}`" * was_there
