"""Replacing the model in a folder, and leaving the folder's other files there.

The new model is written to a hidden folder beside the target. The user's files are hard-linked into
that, and the two folders are exchanged by one system call. Where that cannot be done, the files are
moved in one by one, while the folder has no graph file and so is not taken for a model.
"""

from __future__ import annotations

import ctypes
import fnmatch
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from everflow._src.saving.saved_model import load_constants as constants
from everflow._src.storage import files

_GRAPH_FILES = (constants.SAVED_MODEL_FILENAME_PB, constants.SAVED_MODEL_FILENAME_PBTXT)
_STAGING = ".everflow-saving"
# What describes the old model, and would be wrong beside the new one. Old assets do no harm.
_OF_A_MODEL = (
    *_GRAPH_FILES,
    "fingerprint.pb",
    "debug/saved_model_debug_info.pb",
    "variables/variables.index*",
    "variables/variables.data-?????-of-?????*",
    f"{_STAGING}*",
)
_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS
_MAX_NAME_BYTES = 200


def replace_model(folder: str, write: Callable[[str], None]) -> None:
    """Has `write` fill an empty folder, and makes what it wrote the model in `folder`."""
    files.makedirs(folder)
    local = _exchangeable(folder)
    if local is None:
        staging = files.join(folder, _STAGING)
    else:
        parent, name = os.path.split(local)
        staging = os.path.join(parent, f".{os.fsdecode(os.fsencode(name)[:_MAX_NAME_BYTES])}{_STAGING}")
    with ExitStack() as cleanup:
        cleanup.enter_context(files.lock(f"{staging}-lock"))
        cleanup.callback(_discard, f"{staging}-lock")
        cleanup.callback(_discard, staging)
        _discard(staging)  # what a killed save left
        write(staging)
        written = list(_files_under(staging))
        if local is None:
            _move_in(staging, folder, written)
        elif not _exchange(staging, local):
            # The folder may be a bind mount, into which nothing can be renamed. Find out before deleting.
            inner = os.path.join(local, _STAGING)
            cleanup.callback(_discard, inner)
            for relative in written:
                files.makedirs(files.parent(files.join(inner, relative)))
                files.copy(files.join(staging, relative), files.join(inner, relative))
            _move_in(inner, folder, written)


def _discard(path: str) -> None:
    if files.exists(path):
        (files.rmtree if files.isdir(path) else files.remove)(path)


def _files_under(root: str, prefix: str = "") -> Iterator[str]:
    for name in files.listdir(files.join(root, prefix)):
        if files.isdir(files.join(root, prefix + name)):
            yield from _files_under(root, f"{prefix}{name}/")
        else:
            yield prefix + name


def _is_of_a_model(relative: str) -> bool:
    return any(fnmatch.fnmatchcase(relative, pattern) for pattern in _OF_A_MODEL)


def _exchangeable(folder: str) -> str | None:
    """The real path of a local folder that another can take the place of."""
    if "://" in folder.removeprefix("file:///"):
        return None
    path = os.path.realpath(folder.removeprefix("file://"))
    is_in_use = os.path.ismount(path) or os.path.commonpath([path, os.getcwd()]) == path
    return None if is_in_use or not os.access(os.path.dirname(path), os.W_OK) else path


def _link_others(source: str, target: str, prefix: str = "") -> None:
    """Gives `target` whatever it lacks of `source`, apart from the files of a model."""
    if not os.access(source, os.W_OK):
        raise PermissionError(f"{source} could not be emptied once it was replaced.")
    with os.scandir(source) as entries:
        for entry in entries:
            place, relative = os.path.join(target, entry.name), prefix + entry.name
            if _is_of_a_model(relative):
                continue
            if entry.is_dir(follow_symlinks=False):
                os.makedirs(place, exist_ok=True)
                _link_others(entry.path, place, f"{relative}/")
            elif os.path.lexists(place):
                continue
            elif entry.is_symlink():
                os.symlink(os.readlink(entry.path), place)
            else:
                os.link(entry.path, place)
    shutil.copymode(source, target)
    files.sync(target)


def _swap(first: str, second: str) -> bool:
    libc, a, b = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return not libc.renamex_np(a, b, _EXCHANGE)
    return hasattr(libc, "renameat2") and not libc.renameat2(_AT_FDCWD, a, _AT_FDCWD, b, _EXCHANGE)


def _exchange(staging: str, folder: str) -> bool:
    """Whether the filesystem let the two folders change places."""
    try:
        _link_others(folder, staging)
    except OSError:  # such as a filesystem without hard links
        return False
    if not _swap(staging, folder):
        return False
    files.sync(os.path.dirname(folder))
    _link_others(staging, folder)  # what the user made in the meantime
    return True


def _move_in(staging: str, folder: str, written: list[str]) -> None:
    old = [name for name in files.listdir(folder) if not name.startswith(_STAGING)]
    for part in (constants.VARIABLES_DIRECTORY, constants.DEBUG_DIRECTORY):
        if files.isdir(files.join(folder, part)):
            old += [f"{part}/{name}" for name in files.listdir(files.join(folder, part))]
    for relative in sorted(filter(_is_of_a_model, old), key=lambda name: name not in _GRAPH_FILES):
        files.remove(files.join(folder, relative))
        files.sync(folder)
    for relative in sorted(written, key=_GRAPH_FILES.__contains__):
        target = files.join(folder, relative)
        files.makedirs(files.parent(target))
        files.rename(files.join(staging, relative), target)
        files.sync(files.parent(target))
