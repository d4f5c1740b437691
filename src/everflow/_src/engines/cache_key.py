"""The key of a compiled program: named parts that cover all that affects its code."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from everflow._src.core import config
from everflow._src.engines import runtime

_SOURCE = Path(__file__).parent.parent


@functools.cache
def _source_files() -> list[Path]:
    return sorted(_SOURCE.rglob("*.py"))


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in _source_files():
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def source_state() -> str | None:
    """A digest of everflow's source, or None if the files may not be the code that is running."""
    try:
        unchanged = _source_files() and all(
            path.stat().st_mtime < runtime.LOADED_AT for path in _source_files()
        )
        return _source_digest() if unchanged else None
    except OSError:
        return None


def environment_parts(device: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The parts that are the same for every program."""
    import jax
    import jaxlib

    from everflow._src.kernels import host

    return {
        **host.cache_key_parts(),
        "python": sys.version,
        "numpy": np.__version__,
        "jax": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "device": [device.platform, device.device_kind, device.id, device.client.platform_version],
        "compiler_options": options,
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "jax_variables": {name: value for name, value in os.environ.items() if name.startswith("JAX_")},
        "settings": dataclasses.asdict(config.settings),
        "threads": config.intra_op_threads(),
    }


def digest(parts: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()
