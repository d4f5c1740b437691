"""Brings generated code into the process: from the compile cache, or else through LLVM."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from everflow._src.kernels import host
from everflow._src.storage import disk_cache

_loading = threading.Lock()

# A child must not inherit LLVM in the middle of a compilation.
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


def load(recipe: tuple[Any, ...], emit: Callable[[Any], None], symbols: Iterable[str]) -> dict[str, int]:
    """The addresses of functions and variables that `emit(module)` defines. They stay valid for good.

    `recipe` names all that the code depends on, beside this CPU and the source of this package.
    """
    from llvmlite import binding

    with _loading:
        machine = _target_machine()
        key = hashlib.sha256(repr((host.cache_key_parts(), recipe)).encode()).hexdigest()
        code = disk_cache.get(key)
        if code is None:
            code = _object_code(machine, emit)
            disk_cache.put(key, code)
        engine = binding.create_mcjit_compiler(binding.parse_assembly("", binding.create_context()), machine)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        addresses = {symbol: int(engine.get_global_value_address(symbol)) for symbol in symbols}
        # XLA and late helper threads may enter the code while Python shuts down, so it is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
        engine.detach()
    return addresses


def _target_machine() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(host.cpu_name(), host.cpu_features(), opt=2, jit=True)


def _object_code(machine: Any, emit: Callable[[Any], None]) -> bytes:
    from llvmlite import binding, ir

    source = ir.Module("everflow")
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    emit(source)
    module = binding.parse_assembly(str(source), binding.create_context())
    module.verify()
    # The generators vectorise by hand, so a few cleaning passes do as well as a whole pipeline.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_jump_threading_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))
