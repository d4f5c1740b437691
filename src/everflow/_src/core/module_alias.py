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

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = importlib.import_module(self._real_name(spec.name))
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        # The import system has just given the module the alias's spec. Put its own back.
        assert module.__spec__ is not None
        module.__spec__ = module.__spec__.loader_state

    def _real_name(self, name: str) -> str:
        return self.target + name.removeprefix(self.alias)


def install_alias(alias: str, target: str) -> None:
    """Puts the alias ahead of every other way to find `alias`. Imports nothing yet."""
    if not any(isinstance(finder, PackageAlias) and finder.alias == alias for finder in sys.meta_path):
        sys.meta_path.insert(0, PackageAlias(alias, target))
