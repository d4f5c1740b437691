"""Real TensorFlow as a test oracle, in one subprocess of an environment of its own.

`oracle.run(fn, *args)` calls `fn(tf, *args)` there. Functions from the test tree travel by value,
and everflow's modules, public symbols, shapes, specs and eager tensors arrive as TensorFlow's.
Return values and assert on them here: pytest is not installed on the other side.
"""

import io
import marshal
import os
import pickle
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import cloudpickle

import everflow

PYTHON_VARIABLE = "EVERFLOW_ORACLE_PYTHON"
_WORKER = Path(__file__).with_name("oracle_worker.py")
_TESTS = str(Path(__file__).parents[1]) + os.sep


class OracleError(Exception):
    """The function raised under TensorFlow. `type_names` has the class's name and those of its bases."""

    def __init__(self, type_names, message, traceback):
        super().__init__(f"{type_names[0]}: {message}")
        self.type_name = type_names[0]
        self.type_names = type_names
        self.message = message
        self.add_note(traceback)


def _public_paths():
    """The dotted path, by `id`, of each public module, function, class and dtype loaded so far."""
    paths = {}
    for name, module in list(sys.modules.items()):
        package, *path = name.split(".")
        if package != "everflow" or name != module.__name__ or "_src" in path:
            continue
        paths[id(module)] = path
        for symbol in getattr(module, "__all__", ()):
            value = vars(module).get(symbol)
            if callable(value) or isinstance(value, everflow.DType):
                paths.setdefault(id(value), [*path, symbol])
    return paths


class _RequestPickler(cloudpickle.Pickler):
    def __init__(self, file):
        super().__init__(file, protocol=4)
        self.paths = _public_paths()

    def persistent_id(self, value):
        if id(value) in self.paths:
            return self.paths[id(value)], None
        if isinstance(value, types.CodeType):
            return None, marshal.dumps(value)  # cloudpickle drops the file name, which AutoGraph needs.
        if not type(value).__module__.startswith("everflow."):
            return None
        if isinstance(value, everflow.DType):
            return ["as_dtype"], (value.name,)
        if isinstance(value, everflow.TensorShape):
            return ["TensorShape"], (value.as_list() if value else None,)
        if isinstance(value, everflow.Tensor):
            return ["constant"], (value.numpy(), value.dtype)
        if isinstance(value, everflow.TensorSpec):
            return ["TensorSpec"], (value.shape, value.dtype, value.name)
        raise TypeError(f"A {type(value).__name__} cannot be sent to the oracle. Make it in the function.")


class _ReplyUnpickler(pickle.Unpickler):
    def persistent_load(self, reference):
        constructor, payload = reference
        return payload if constructor is None else getattr(everflow, constructor)(*payload)


def _send_test_modules_by_value():
    """Returns the file of each."""
    files = {}
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
        if path and path.startswith(_TESTS):
            cloudpickle.register_pickle_by_value(module)
            files[name] = path
    return files


class Oracle:
    def __init__(self, python, launcher=()):
        self._command = [*launcher, python, "-I", str(_WORKER)]
        self._worker = None

    def run(self, fn, /, *args, **kwargs):
        """The result of `fn(tf, *args, **kwargs)` under TensorFlow, with NumPy values for tensors."""
        source_files = _send_test_modules_by_value()
        request = io.BytesIO()
        _RequestPickler(request).dump((fn, args, kwargs))
        status, payload = self._exchange((source_files, request.getvalue()))
        if status == "raised":
            raise OracleError(*payload)
        if status == "broken":
            raise RuntimeError(f"The call or its result could not pass between the processes:\n{payload}")
        return _ReplyUnpickler(io.BytesIO(payload)).load()

    def close(self):
        if self._worker is not None:
            self._worker.kill()
            self._worker.communicate()
            self._log.close()
            self._worker = None

    def _exchange(self, message):
        try:
            if self._worker is None:
                self._start()
            pickle.dump(message, self._worker.stdin)
            self._worker.stdin.flush()
            return pickle.load(self._worker.stdout)
        except (EOFError, BrokenPipeError):
            self._log.seek(0)
            output = self._log.read()[-4000:].decode(errors="replace")
            self.close()
            raise RuntimeError(f"The TensorFlow process ended. Its last output:\n{output}") from None
        except BaseException:
            self.close()  # After a timeout its next reply would answer the wrong call.
            raise

    def _start(self):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TF_ENABLE_ONEDNN_OPTS": "0"}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._worker = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
        )
        version = pickle.load(self._worker.stdout)
        if version != sys.version_info[:2]:
            raise RuntimeError(
                f"{PYTHON_VARIABLE} is Python {version}, but functions travel as bytecode, "
                f"so it must be {sys.version_info[:2]} like the tests."
            )
