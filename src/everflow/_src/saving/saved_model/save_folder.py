"""Replacing the model in a folder, and leaving the folder's other files there.

The new model is written to a hidden folder beside the target. The user's files are hard-linked into
that, and the two folders are exchanged by one system call. Where that cannot be done, the model is
staged inside the folder, and its files are copied into place with the graph file last. While the folder
has no graph file, readers take the staged model (`load_files.model_folder`).
"""

from __future__ import annotations

import ctypes
import fnmatch
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext

from everflow._src.saving.saved_model import constants
from everflow._src.saving.saved_model.load_files import GRAPH_FILES, STAGING, model_folder
from everflow._src.storage import files

# What describes the old model, and would be wrong beside the new one. Old assets do no harm.
_OF_A_MODEL = (
    *GRAPH_FILES,
    constants.FINGERPRINT_FILENAME,
    f"{constants.DEBUG_DIRECTORY}/{constants.DEBUG_INFO_FILENAME_PB}",
    "variables/variables.index*",
    "variables/variables.data-?????-of-?????*",
    f"{STAGING}*",
)
_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS
_MAX_NAME_BYTES = 200


def replace_model(folder: str, write: Callable[[str], None]) -> None:
    """Has `write` fill an empty folder, the graph file last, and makes that the model in `folder`."""
    files.makedirs(folder)
    local = _exchangeable(folder)
    staging = inner = files.join(folder, STAGING)
    if local is not None:
        parent, name = os.path.split(local)
        staging = os.path.join(parent, f".{os.fsdecode(os.fsencode(name)[:_MAX_NAME_BYTES])}{STAGING}")
    with ExitStack() as cleanup:
        cleanup.enter_context(files.lock_file(f"{staging}-lock"))
        if model_folder(folder) == inner:  # a killed save left the only model there
            _move_in(folder)
        cleanup.callback(_tidy, folder, staging)
        _tidy(folder, staging)
        write(staging)
        written = sorted(_files_under(staging), key=GRAPH_FILES.__contains__)
        if local is None:
            _move_in(folder)
        elif not _exchange(staging, local):
            for relative in written:  # copied, since nothing can be renamed into a bind mount
                files.makedirs(files.parent(files.join(inner, relative)))
                files.copy(files.join(staging, relative), files.join(inner, relative))
            _move_in(folder)


def _tidy(folder: str, staging: str) -> None:
    """Removes what was staged, unless it is the folder's only model."""
    for path in {staging, files.join(folder, STAGING)} - {model_folder(folder)}:
        _discard(files.join(path, constants.SAVED_MODEL_FILENAME_PB))  # so that the rest is no model
        _discard(path)


def _discard(path: str) -> None:
    if files.exists(path):
        (files.rmtree if files.isdir(path) else files.remove)(path)


def _files_under(root: str, prefix: str = "") -> Iterator[str]:
    for name, is_folder in files.entries(files.join(root, prefix)).items():
        if is_folder:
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


def _move_in(folder: str) -> None:
    """Puts the model that is staged inside `folder` in its place. It may be run again after a kill."""
    with nullcontext() if files.is_local(folder) else files.lock(folder):  # see `load_files.one_version`
        _copy_in(folder)


def _copy_in(folder: str) -> None:
    staging = files.join(folder, STAGING)
    old = [name for name in files.listdir(folder) if not name.startswith(STAGING)]
    for part in (constants.VARIABLES_DIRECTORY, constants.DEBUG_DIRECTORY):
        if files.isdir(files.join(folder, part)):
            old += [f"{part}/{name}" for name in files.listdir(files.join(folder, part))]
    # Readers turn to the staged model when the last graph file goes, and back when the new one comes.
    graphs = [name for name in reversed(GRAPH_FILES) if name in old]
    for relative in dict.fromkeys([*graphs, *filter(_is_of_a_model, old)]):
        files.remove(files.join(folder, relative))
        files.sync(folder)
    for relative in sorted(_files_under(staging), key=GRAPH_FILES.__contains__):
        target = files.join(folder, relative)
        files.makedirs(files.parent(target))
        files.copy(files.join(staging, relative), target)
