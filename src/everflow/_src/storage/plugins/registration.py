"""Adding a plugin's scheme: by a call, by an entry point, or from a Python file."""

import errno
import functools
import os
import runpy
from importlib import metadata
from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.core.log import get_logger
from everflow._src.storage import filesystem
from everflow._src.storage.filesystem import LOCKS, FileSystem, PathLike
from everflow._src.storage.plugins.base import INTERFACE_VERSION, OPERATIONS, PluginFileSystem

ENTRY_POINT_GROUP = "everflow.filesystems"

_REQUIRED = ("stat", "open_read")


def _own_operation(plugin: object, name: str) -> Any:
    operation = getattr(plugin, name, None)
    return None if getattr(operation, "__func__", None) is getattr(PluginFileSystem, name) else operation


class _Agreed(PluginFileSystem):
    """The operations of a plugin that both its version and ours know, and defaults for the rest."""

    def __init__(self, scheme: str, plugin: object) -> None:
        what = f"The plugin for '{scheme}://' ({type(plugin).__qualname__})"
        match getattr(plugin, "interface_version", None):
            case (int(major), int(minor)) if major == INTERFACE_VERSION[0] and minor >= 0:
                known = [name for added in OPERATIONS[: minor + 1] for name in added]
            case version:
                raise errors.fail(
                    errors.FailedPreconditionError,
                    f"{what} has the `interface_version` {version!r}, and this everflow needs "
                    f"({INTERFACE_VERSION[0]}, any minor version).",
                )
        own = {name: operation for name in known if (operation := _own_operation(plugin, name))}
        if missing := [name for name in _REQUIRED if name not in own]:
            raise errors.fail(errors.FailedPreconditionError, f"{what} lacks `{'` and `'.join(missing)}`.")
        vars(self).update(own)
        self.renames_by_copying = "rename" not in own or getattr(plugin, "renames_by_copying", False)


class _WithoutClaims(PluginFileSystem):
    """Leaves the files of the default lock out of listings."""

    def __init__(self, inner: _Agreed) -> None:
        self._inner = inner
        self.renames_by_copying = inner.renames_by_copying
        others = {name for added in OPERATIONS for name in added} - {"listdir", "entries"}
        vars(self).update({name: getattr(inner, name) for name in others})

    def listdir(self, path: str) -> list[str]:
        return sorted(name for name in self._inner.listdir(path) if not name.startswith(LOCKS))

    def entries(self, path: str) -> dict[str, bool]:
        return {
            name: kind
            for name, kind in sorted(self._inner.entries(path).items())
            if not name.startswith(LOCKS)
        }


@export("storage.register_filesystem")
def register_filesystem(scheme: str, plugin: object) -> None:
    """Serves `scheme://` paths from a `FileSystem`, or any object with its methods and a version."""
    if not filesystem.SCHEME.fullmatch(f"{scheme}://"):
        raise ValueError(f"A scheme is a letter and then letters, digits, '+', '-' or '.', got {scheme!r}.")
    add_installed()
    system = _WithoutClaims(_Agreed(scheme, plugin))
    filesystem.register(scheme, lambda: system)


def _load(points: list[metadata.EntryPoint]) -> FileSystem:
    scheme, sources = points[0].name, " and ".join(point.value for point in points)
    if len(points) > 1:
        message = f"File system scheme '{scheme}' is claimed by {sources}. Uninstall all but one."
        raise errors.fail(errors.AlreadyExistsError, message)
    try:
        plugin = points[0].load()()
    except Exception as error:
        message = f"The plugin for '{scheme}://' ({sources}) failed to load: {error!r}"
        raise errors.fail(errors.FailedPreconditionError, message) from error
    return _WithoutClaims(_Agreed(scheme, plugin))


@functools.cache
def add_installed() -> None:
    """Registers the schemes of installed packages. Each is imported when its scheme is first used."""
    points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    for scheme in sorted(points.names):
        claimants = list(points.select(name=scheme))
        try:
            filesystem.register(scheme, functools.partial(_load, claimants))
        except errors.AlreadyExistsError:
            get_logger().warning(
                "The plugin %s is not used: the scheme '%s' is taken.", claimants[0].value, scheme
            )


@export("experimental.register_filesystem_plugin")
def register_filesystem_plugin(plugin_location: PathLike) -> None:
    """Runs a Python file that calls `storage.register_filesystem`. Compiled plugins cannot be loaded."""
    path = filesystem.as_path(plugin_location)
    if not os.path.exists(path):
        raise OSError(errno.ENOENT, "There is no such filesystem plugin", path)
    if not path.endswith(".py"):
        raise errors.fail(
            errors.UnimplementedError,
            f"{path} is not a Python file, and plugins that are compiled against TensorFlow cannot be "
            "loaded. s3://, gs:// and az:// are built in, and `everflow.storage.mount_fsspec` adds others.",
        )
    before = filesystem.schemes()
    runpy.run_path(path)
    if filesystem.schemes() == before:
        raise RuntimeError(f"{path} did not call `everflow.storage.register_filesystem`.")
