"""Makes one package importable under a second name, with the very same module objects."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class PackageAlias:
    """An import finder and loader that answers `alias.x` with the module `target.x`."""

    def __init__(self, alias: str, target: str) -> None:
        self.alias = alias
        self.target = target

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.alias and not name.startswith(self.alias + "."):
            return None
        real = importlib.util.find_spec(self._real_name(name))
        if real is None:
            return None
        spec = ModuleSpec(name, self, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns what it finds in `sys.modules` afterwards. Swapping the blank module
        # out there leaves the real one's `__name__` and `__spec__` untouched.
        sys.modules[module.__name__] = importlib.import_module(self._real_name(module.__name__))

    def _real_name(self, name: str) -> str:
        return self.target + name.removeprefix(self.alias)


def install_alias(alias: str, target: str) -> None:
    """Puts the alias ahead of every other way to find `alias`. Imports nothing yet."""
    if not any(isinstance(finder, PackageAlias) and finder.alias == alias for finder in sys.meta_path):
        sys.meta_path.insert(0, PackageAlias(alias, target))
