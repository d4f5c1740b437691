"""Which device compiled code runs on."""

from __future__ import annotations

import functools
import importlib.util
import os
import pkgutil
import re
from typing import Any

from everflow._src.engines import runtime

visible_gpus: list[int] | None = None
"""The positions in `gpus()` of those that may be used, or None for all. `tf.config` sets it."""

_REQUEST = re.compile(r"(?:^|[/:])(cpu|gpu)(?::(\d+))?", re.IGNORECASE)


@functools.cache
def has_cuda_plugin() -> bool:
    """Whether jax could have a GPU at all. This imports nothing of jax."""
    spec = importlib.util.find_spec("jax_plugins")
    plugins = pkgutil.iter_modules(spec.submodule_search_locations) if spec else ()
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any("cuda" in plugin.name for plugin in plugins)


def gpus() -> list[Any]:
    """The jax devices of this machine's GPUs."""
    return runtime.gpu_devices() if has_cuda_plugin() and runtime.usable else []


def choose(request: str) -> Any:
    """The jax device for a device name, which may be partial or empty. A GPU is preferred."""
    match = _REQUEST.search(request)
    if match and match[1].lower() == "cpu":
        return runtime.cpu_device()
    usable = [gpu for i, gpu in enumerate(gpus()) if visible_gpus is None or i in visible_gpus]
    if not usable:
        return runtime.cpu_device()
    index = int(match[2] or 0) if match else 0
    return usable[index if index < len(usable) else 0]
