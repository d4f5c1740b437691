"""`tf.keras`, which is a separate package that is imported on first use."""

import importlib
import importlib.util
import operator
import os
import sys
from types import ModuleType
from typing import Any

from everflow._src.compat.alias import install_as_tensorflow
from everflow._src.core.exports import export
from everflow._src.core.module_alias import install_alias

_TF1 = "__internal__.legacy."


def _import_keras(api_version: int) -> ModuleType:
    if os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True"):
        package, api = "tf_keras", f"tf_keras.api._v{api_version}.keras"
        advice = "Run `pip install --no-deps tf_keras`, or unset TF_USE_LEGACY_KERAS to use Keras 3."
    else:
        package, api = "keras", "keras._tf_keras.keras"
        advice = "Run `pip install keras`."
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:  # A bare folder of that name has no origin.
        message = f"tf.keras needs the package `{package}`, which is not installed. {advice}"
        raise ImportError(message, name=package)
    install_as_tensorflow()  # Keras imports its backend by that name.
    return importlib.import_module(api)


def _part(api: ModuleType, path: str) -> Any:
    if path.startswith(_TF1) and not api.__name__.startswith("tf_keras."):
        raise AttributeError(
            "TensorFlow 1's layers and cells are not available with Keras 3. "
            "Install `tf_keras`, and set TF_USE_LEGACY_KERAS=1."
        )
    return operator.attrgetter(path)(api)


def become_keras(module_name: str, api_version: int = 2) -> None:
    """Makes the module that is being imported, and its submodules, other names for those of Keras."""
    api = _import_keras(api_version)
    install_alias(module_name, api.__name__)
    sys.modules[module_name] = api


class LazyKeras(ModuleType):
    """Stands for Keras or one of its submodules, and imports it when an attribute is asked for."""

    def __init__(self, submodule: str | None = None, api_version: int = 2) -> None:
        super().__init__("keras" if submodule is None else f"keras.{submodule}")
        self._submodule = submodule
        self._api_version = api_version
        self._module: ModuleType | None = None

    def _load(self) -> Any:
        if self._module is None:
            api = _import_keras(self._api_version)
            self._module = api if self._submodule is None else _part(api, self._submodule)
        return self._module

    def __getattr__(self, name: str) -> Any:
        # Tools that inspect every member of a module must not set off the import.
        if name.startswith("__") and name not in ("__version__", "__internal__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(self._load(), name)

    def __dir__(self) -> list[str]:
        return dir(self._load())


keras: Any = export("keras")(LazyKeras())
keras_v1: Any = export("compat.v1.keras")(LazyKeras(api_version=1))
layers_v1: Any = export("compat.v1.layers")(LazyKeras(_TF1 + "layers", api_version=1))
rnn_cell: Any = export("compat.v1.nn.rnn_cell")(LazyKeras(_TF1 + "rnn_cell", api_version=1))
initializers: Any = export("initializers")(LazyKeras("initializers"))
losses: Any = export("losses")(LazyKeras("losses"))
metrics: Any = export("metrics")(LazyKeras("metrics"))
optimizers: Any = export("optimizers")(LazyKeras("optimizers"))
