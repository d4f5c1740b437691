"""Compiles a cluster with XLA, or loads it from the persistent cache."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
from collections.abc import Sequence
from typing import Any

from everflow._src.core import config
from everflow._src.core.graph import Graph
from everflow._src.core.log import get_logger
from everflow._src.core.state import overridden
from everflow._src.engines import cache_key, runtime
from everflow._src.engines.analysis import all_nodes, is_collective
from everflow._src.engines.fingerprint import Unkeyable, graph_digest
from everflow._src.engines.lowering import Interface, Layout, XlaLowering
from everflow._src.kernels import allocator, ffi, host
from everflow._src.storage import disk_cache

_SMALL_TENSOR = 1 << 15


@dataclasses.dataclass
class Compiled:
    call: Any  # a `jax.stages.Compiled`
    layout: Layout
    from_cache: bool


def compile_cluster(graph: Graph, interface: Interface, aliases: Sequence[int], device: Any) -> Compiled:
    # The steps on NumPy, the compiler and the compiled step each need memory that the next cannot reuse.
    allocator.release()
    compiled = _compile_or_load(graph, interface, aliases, device)
    allocator.release()
    return compiled


def _compile_or_load(graph: Graph, interface: Interface, aliases: Sequence[int], device: Any) -> Compiled:
    options: dict[str, Any] = dict(runtime.COMPILER_OPTIONS)
    if any(node.subgraphs for node in graph.nodes):
        # Without it, a loop that reads one row of a buffer and writes another copies the buffer each time.
        options["xla_cpu_copy_insertion_use_region_analysis"] = True
    if device.platform == "cpu":
        # At 3, LLVM unrolls a short last axis, and then cannot vectorise a result that is written in place.
        options["xla_backend_optimization_level"] = 2
        options["xla_cpu_prefer_vector_width"] = max(256, 32 * host.vector_unit().lanes)
    if device.platform == "cpu" and _has_only_small_tensors(graph):
        # Sharing so short a loop between threads costs more than it saves.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if device.platform == "gpu" and config.settings.deterministic_ops:
        options["xla_gpu_deterministic_ops"] = True
    parts = cache_key.environment_parts(device, options)
    with runtime.tracing_on(device), overridden(handler=None, graph=None, recorders=()):
        if any(map(is_collective, graph.nodes)):  # the code refers to this process, so it is not stored
            lowered, layout = _lower(graph, interface, aliases, device)
            return Compiled(runtime.with_fast_dispatch(lowered.compile(options)), layout, from_cache=False)
        key = _key_of_graph(parts, graph, interface, aliases)
        if key and (stored := _load(key, device)):
            return stored
        lowered, layout = _lower(graph, interface, aliases, device)
        text = lowered.as_text()
        if key is None:
            key = cache_key.digest({**parts, "program": text, "layout": layout})
            if stored := _load(key, device):
                return stored
        compiled = Compiled(lowered.compile(options), layout, from_cache=False)
        _store(key, compiled, uses_kernels=ffi.TARGET in text)
    return compiled


def _has_only_small_tensors(graph: Graph) -> bool:
    sizes = (tensor.shape.num_elements() or 0 for node in all_nodes(graph) for tensor in node.outputs)
    return max(sizes, default=0) <= _SMALL_TENSOR


def _key_of_graph(
    parts: dict[str, Any], graph: Graph, interface: Interface, aliases: Sequence[int]
) -> str | None:
    """A key that needs no lowering, if our source and the graph say all about the program."""
    source = cache_key.source_state()
    if source is None:
        return None
    try:
        program = graph_digest(graph, interface.own_cells)
    except Unkeyable:
        return None
    inputs = {"types": interface.types, "aliases": aliases}
    return cache_key.digest({**parts, "everflow": source, "graph": program, "inputs": inputs})


def _lower(graph: Graph, interface: Interface, aliases: Sequence[int], device: Any) -> tuple[Any, Layout]:
    import jax

    lowering = XlaLowering(graph, interface, aliases, device.platform)
    sharding = runtime.sharding_on(device)
    types = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in interface.types]

    def cluster(*arrays: Any) -> list[Any]:
        return lowering.run(*arrays)

    return jax.jit(cluster, out_shardings=sharding).lower(*types), lowering.layout


def _store(key: str, compiled: Compiled, uses_kernels: bool) -> None:
    from jax.experimental import serialize_executable

    if disk_cache.max_bytes():
        with contextlib.suppress(ValueError, RuntimeError):  # XLA cannot serialise every program
            program = serialize_executable.serialize(compiled.call)
            disk_cache.put(key, pickle.dumps((program, compiled.layout, uses_kernels)))


def _load(key: str, device: Any) -> Compiled | None:
    from jax.experimental import serialize_executable

    payload = disk_cache.get(key)
    if payload is None:
        return None
    try:
        # An entry is machine code already, and only this user can have written it.
        (code, in_tree, out_tree), layout, uses_kernels = pickle.loads(payload)
        if uses_kernels:
            ffi.register()
        call = serialize_executable.deserialize_and_load(
            code, in_tree, out_tree, backend=device.client, execution_devices=[device]
        )
    except Exception as error:
        get_logger().info("Compiling again, since the cache entry %s did not load: %r", key, error)
        return None
    return Compiled(call, layout, from_cache=True)
