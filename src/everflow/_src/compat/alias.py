"""Answering to the name `tensorflow`."""

import os
import sys
from collections.abc import Mapping

from everflow._src.core.exports import export
from everflow._src.core.module_alias import install_alias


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


def aliased_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """A copy of `environment` in which each new Python process installs the alias as it starts."""
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    inherited = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    search_path = [startup, *(entry for entry in inherited if entry != startup)]
    return {**environment, "PYTHONPATH": os.pathsep.join(search_path)}
