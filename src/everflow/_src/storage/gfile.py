"""The functions of `tf.io.gfile`."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from everflow._src.core import errors
from everflow._src.core.exports import export
from everflow._src.storage import files, filesystem
from everflow._src.storage.filesystem import FileStatistics, PathLike, as_path


@export("io.gfile.exists")
def exists(path: PathLike) -> bool:
    """Whether there is a file or folder at `path`."""
    return files.exists(path)


@export("io.gfile.isdir")
def isdir(path: PathLike) -> bool:
    """Whether `path` is a folder that can be reached."""
    try:
        return files.isdir(path)
    except errors.OpError:
        return False


@export("io.gfile.stat")
def stat(path: PathLike) -> FileStatistics:
    """The `length`, `mtime_nsec` and `is_directory` of a path."""
    return files.stat(path)


@export("io.gfile.glob")
def glob(pattern: PathLike | Iterable[PathLike]) -> list[str]:
    """The paths that match a pattern, sorted; or the matches of each of several patterns in turn.

    `*`, `?` and `[...]` match within one name, and a backslash makes the next character literal.
    """
    if isinstance(pattern, str | bytes) or not isinstance(pattern, Iterable):
        return files.glob(pattern)
    return [path for one in pattern for path in files.glob(one)]


@export("io.gfile.listdir")
def listdir(path: PathLike) -> list[str]:
    """The names in a folder, sorted."""
    _check_folder(path)
    return files.listdir(path)


def _check_folder(path: PathLike) -> None:
    try:
        if files.stat(path).is_directory:
            return
        cause = "it is a file"
    except errors.NotFoundError as error:
        cause = error.message.removeprefix(f"{as_path(path)}; ")
    raise errors.fail(errors.NotFoundError, f"Could not find directory {as_path(path)}: {cause}")


@export("io.gfile.mkdir")
def mkdir(path: PathLike) -> None:
    """Makes a folder inside an existing one. It may exist already."""
    files.mkdir(path)


@export("io.gfile.makedirs")
def makedirs(path: PathLike) -> None:
    """Makes a folder and any missing parents. It may exist already."""
    files.makedirs(path)


@export("io.gfile.remove")
def remove(path: PathLike) -> None:
    """Deletes a file."""
    files.remove(path)


@export("io.gfile.rmtree")
def rmtree(path: PathLike) -> None:
    """Deletes a folder with all that it holds, or a file. Links are deleted, not followed."""
    files.rmtree(path)


def _check_target(target: PathLike, overwrite: bool) -> None:
    if not overwrite and files.exists(target):
        message = f"{as_path(target)}: file already exists. Pass overwrite=True to replace it."
        raise errors.fail(errors.AlreadyExistsError, message)


@export("io.gfile.rename")
def rename(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Moves a file or folder."""
    _check_target(dst, overwrite)
    files.rename(src, dst)


@export("io.gfile.copy")
def copy(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Copies a file. `dst` appears, or is replaced, only once the copy is whole."""
    _check_target(dst, overwrite)
    if files.isdir(src):
        raise errors.fail(errors.InvalidArgumentError, f"{as_path(src)} is a directory; copy takes one file")
    files.copy(src, dst)


@export("io.gfile.join")
def join(path: Any, *paths: Any) -> Any:
    """Joins the parts of a path or URL with slashes."""
    return posixpath.join(path, *paths)


@export("io.gfile.walk")
def walk(
    top: PathLike, topdown: bool = True, onerror: Callable[[errors.OpError], object] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yields `(folder, subfolder names, file names)` for `top` and each folder below it.

    `onerror` is called with the error for a folder that is missing.
    """
    top = as_path(top)
    try:
        _check_folder(top)
        entries = files.entries(top)
    except errors.NotFoundError as error:
        if onerror is not None:
            onerror(error)
        return
    folder_names = [name for name, is_folder in entries.items() if is_folder]
    file_names = [name for name, is_folder in entries.items() if not is_folder]
    if topdown:
        yield top, folder_names, file_names
    for name in folder_names:
        yield from walk(files.join(top, name), topdown, onerror)
    if not topdown:
        yield top, folder_names, file_names


@export("io.gfile.get_registered_schemes")
def get_registered_schemes() -> list[str]:
    """The schemes that paths may have. The empty one is that of plain paths."""
    return filesystem.schemes()
