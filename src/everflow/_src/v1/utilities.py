"""`compat.v1.gfile` and `compat.v1.logging`."""

from __future__ import annotations

import collections
import logging
import sys
from typing import Any

from everflow._src.core.exports import export
from everflow._src.core.log import get_logger
from everflow._src.storage import gfile
from everflow._src.storage.file_object import GFile
from everflow._src.v1.older_forms import older

Copy = export("compat.v1.gfile.Copy")(older(gfile.copy, "oldpath:src, newpath:dst, overwrite"))
DeleteRecursively = export("compat.v1.gfile.DeleteRecursively")(older(gfile.rmtree, "dirname:path"))
Exists = export("compat.v1.gfile.Exists")(older(gfile.exists, "filename:path"))
Glob = export("compat.v1.gfile.Glob")(older(gfile.glob, "filename:pattern"))
IsDirectory = export("compat.v1.gfile.IsDirectory")(older(gfile.isdir, "dirname:path"))
ListDirectory = export("compat.v1.gfile.ListDirectory")(older(gfile.listdir, "dirname:path"))
MakeDirs = export("compat.v1.gfile.MakeDirs")(older(gfile.makedirs, "dirname:path"))
MkDir = export("compat.v1.gfile.MkDir")(older(gfile.mkdir, "dirname:path"))
Remove = export("compat.v1.gfile.Remove")(older(gfile.remove, "filename:path"))
Rename = export("compat.v1.gfile.Rename")(older(gfile.rename, "oldname:src, newname:dst, overwrite"))
Stat = export("compat.v1.gfile.Stat")(older(gfile.stat, "filename:path"))
Walk = export("compat.v1.gfile.Walk")(older(gfile.walk, "top, in_order:topdown"))
export("compat.v1.gfile.FastGFile")(GFile)

DEBUG = export("compat.v1.logging.DEBUG")(logging.DEBUG)
INFO = export("compat.v1.logging.INFO")(logging.INFO)
WARN = export("compat.v1.logging.WARN")(logging.WARNING)
ERROR = export("compat.v1.logging.ERROR")(logging.ERROR)
FATAL = export("compat.v1.logging.FATAL")(logging.FATAL)
debug = export("compat.v1.logging.debug")(get_logger().debug)
info = export("compat.v1.logging.info")(get_logger().info)
warning = export("compat.v1.logging.warning", "compat.v1.logging.warn")(get_logger().warning)
error = export("compat.v1.logging.error")(get_logger().error)
fatal = export("compat.v1.logging.fatal")(get_logger().critical)
log = export("compat.v1.logging.log", "compat.v1.logging.vlog")(get_logger().log)


@export("compat.v1.logging.log_if")
def log_if(level: int, msg: str, condition: Any, *args: Any) -> None:
    """Logs the message if `condition` is true."""
    if condition:
        log(level, msg, *args)


_calls_by_line: collections.Counter[tuple[str, int]] = collections.Counter()


def _earlier_calls() -> int:
    """How often the line that called our caller did so before."""
    frame = sys._getframe(2)
    line = frame.f_code.co_filename, frame.f_lineno
    _calls_by_line[line] += 1
    return _calls_by_line[line] - 1


@export("compat.v1.logging.log_every_n")
def log_every_n(level: int, msg: str, n: int, *args: Any) -> None:
    """Logs the message at the first call from a line, and at every `n`th after it."""
    log_if(level, msg, _earlier_calls() % n == 0, *args)


@export("compat.v1.logging.log_first_n")
def log_first_n(level: int, msg: str, n: int, *args: Any) -> None:
    """Logs the message at the first `n` calls from a line."""
    log_if(level, msg, _earlier_calls() < n, *args)


@export("compat.v1.logging.TaskLevelStatusMessage")
def task_level_status_message(msg: str) -> None:
    """Logs the message as an error."""
    error(msg)


@export("compat.v1.logging.flush")
def flush() -> None:
    """Writes out what the logger's handlers still hold."""
    for handler in get_logger().handlers:
        handler.flush()


@export("compat.v1.logging.get_verbosity")
def get_verbosity() -> int:
    """The lowest level that is logged."""
    return get_logger().getEffectiveLevel()


@export("compat.v1.logging.set_verbosity")
def set_verbosity(v: int | str) -> None:
    """Sets the lowest level that is logged."""
    get_logger().setLevel(v)
