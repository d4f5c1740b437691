"""Loads the generated scanners, which check every read against the spans that they are given."""

import ctypes
import functools
import hashlib
import types
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from everflow._src.kernels import host, native
from everflow._src.storage import disk_cache

# A `p` is a pointer and an `i` an integer.
_SIGNATURES = {
    "find_features": "ppiipipp",
    "read_steps": "ppippi",
    "read_bytes": "ppippi",
    "read_floats": "ppippi",
    "read_int64s": "ppippi",
    "split_csv": "ppiiiipipi",
    "parse_integers": "ppipp",
    "parse_doubles": "ppippp",
    "cut_bytes": "ppipi",
}
_NEW_BYTES = ctypes.cast(ctypes.pythonapi.PyBytes_FromStringAndSize, ctypes.c_void_p).value


@functools.cache
def scanners() -> types.SimpleNamespace:
    """The scanners by name. They are too quick to be worth releasing the GIL, and `cut_bytes` needs it."""
    with native.loading:
        machine = native.target_machine()
        with native.linked(_object_code(machine), machine) as engine:
            addresses = {name: engine.get_function_address(name) for name in _SIGNATURES}
    kinds = {"p": ctypes.c_void_p, "i": ctypes.c_int64}
    return types.SimpleNamespace(
        **{
            name: ctypes.PYFUNCTYPE(ctypes.c_int64, *[kinds[letter] for letter in letters])(addresses[name])
            for name, letters in _SIGNATURES.items()
        }
    )


def _object_code(machine: Any) -> bytes:
    digest = hashlib.sha256(repr(host.cache_key_parts()).encode())
    for file in sorted(resources.files(__package__).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py"):
            digest.update(file.read_bytes())
    code = disk_cache.get(digest.hexdigest())
    if code is None:
        code = _generate(machine)
        disk_cache.put(digest.hexdigest(), code)
    return code


def _generate(machine: Any) -> bytes:
    from llvmlite import binding, ir

    from everflow._src.ops.parsing import emit_examples, emit_text

    source = ir.Module("everflow_scanners")
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    emit_examples.emit(source)
    emit_text.emit(source)
    module = binding.parse_assembly(str(source), binding.create_context())
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_jump_threading_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def address(array: np.ndarray) -> Any:
    """Where a writable contiguous array lies; several times quicker than `array.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else None  # type: ignore[arg-type]


def joined(texts: Sequence[bytes]) -> tuple[bytes, np.ndarray]:
    """The texts in one buffer, and their lengths."""
    return b"".join(texts), np.fromiter(map(len, texts), np.int64, len(texts))


def cut(data: bytes, spans: np.ndarray) -> np.ndarray:
    """An object array with the bytes of each row of `spans`, which a scanner found in `data`."""
    pieces = np.empty(len(spans), object)
    scanners().cut_bytes(data, address(spans), len(spans), address(pieces), _NEW_BYTES)
    return pieces
