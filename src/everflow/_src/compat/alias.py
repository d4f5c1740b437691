"""Answering to the name `tensorflow`."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.module_alias import install_alias


class _VersionFinder:
    """Answers `importlib.metadata.version("tensorflow")`, by which libraries tell whether it is there.

    A listing of what is installed gets no answer, as nothing is.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> list[Any]:
        if getattr(context, "name", None) != "tensorflow" or context.path is not sys.path:
            return []
        from everflow._src.compat.alias_metadata import AliasDistribution

        return [AliasDistribution()]


@export("install_as_tensorflow")
def install_as_tensorflow() -> None:
    """Makes `import tensorflow` give everflow in this process, even if TensorFlow is installed."""
    imported = sys.modules.get("tensorflow")
    if imported is not None and imported is not sys.modules["everflow"]:
        raise RuntimeError(
            f"install_as_tensorflow: TensorFlow has already been imported, as {imported!r}. "
            "Call everflow.install_as_tensorflow() before anything imports it, "
            "or start the program with `everflow run`."
        )
    install_alias("tensorflow", "everflow")
    if _VersionFinder not in sys.meta_path:
        sys.meta_path.insert(0, _VersionFinder)  # type: ignore[arg-type]


def aliased_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """A copy of `environment` in which each new Python process installs the alias as it starts."""
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    inherited = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    search_path = [startup, *(entry for entry in inherited if entry != startup)]
    return {**environment, "PYTHONPATH": os.pathsep.join(search_path)}
