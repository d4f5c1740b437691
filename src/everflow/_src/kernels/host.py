"""Facts about this machine and this copy of the kernels, for code generation and cache keys."""

import functools
import hashlib
import os
import platform
import sys
from importlib import resources
from typing import NamedTuple


class VectorUnit(NamedTuple):
    """How many float32 values a vector register holds, and how many such registers there are."""

    lanes: int
    registers: int


@functools.cache
def supported() -> bool:
    """Whether the generated kernels run here: they need POSIX threads and a CPU that we tune for."""
    known_cpu = platform.machine().lower() in ("x86_64", "amd64", "aarch64", "arm64")
    return os.name == "posix" and known_cpu and sys.maxsize > 2**32


@functools.cache
def cpu_name() -> str:
    """LLVM's name for this CPU, such as `znver3`."""
    from llvmlite import binding

    return str(binding.get_host_cpu_name())


@functools.cache
def cpu_features() -> str:
    """LLVM's feature list for this CPU, such as `+avx2,-avx512f`; empty where LLVM cannot tell."""
    from llvmlite import binding

    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:
        return ""


@functools.cache
def vector_unit() -> VectorUnit:
    """The widest vector unit of this CPU."""
    if platform.machine().lower() in ("aarch64", "arm64"):
        return VectorUnit(lanes=4, registers=32)
    features = cpu_features().split(",")
    if "+avx512f" in features:
        return VectorUnit(lanes=16, registers=32)
    return VectorUnit(lanes=8 if "+avx" in features else 4, registers=16)


@functools.cache
def source_version(package: str = __package__) -> str:
    """A digest of a package's source. Plans held in compiled programs are valid for one version."""
    digest = hashlib.sha256()
    for file in sorted(resources.files(package).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py"):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def cache_key_parts() -> dict[str, str]:
    """Everything on this side that compiled code depends on, by name."""
    import llvmlite

    return {
        "cpu": cpu_name(),
        "cpu_features": cpu_features(),
        "system": f"{sys.platform}-{platform.machine()}",
        "llvmlite": llvmlite.__version__,
        "kernels": source_version(),
    }
