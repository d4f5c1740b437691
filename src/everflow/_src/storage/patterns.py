"""File patterns with TensorFlow's rules.

`*`, `?` and `[...]` match within one name (so `**` is `*`), a leading dot included; `[^...]` and
`[!...]` negate; a backslash makes the next character literal.
"""

import fnmatch
import posixpath
import re
from contextlib import suppress

from everflow._src.core import errors
from everflow._src.storage.filesystem import FileSystem

_SPECIAL = re.compile(r"[*?\[\\]")
_ESCAPE_OR_SET = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\\.|[^\]\\])*)\]", re.DOTALL)


def escape(path: str) -> str:
    """A pattern that matches only `path`."""
    return _SPECIAL.sub(r"\\\g<0>", path)


def _in_fnmatch_syntax(match: re.Match[str]) -> str:
    literal, negation, members = match.groups()
    if literal is not None:
        return f"[{literal}]" if literal in "*?[" else literal
    # fnmatch has no escapes inside a set: it tells a literal "]" or "-" by its place.
    first = "]" if "\\]" in members else ""
    last = "-" if "\\-" in members else ""
    members = re.sub(r"\\(.)", lambda escaped: escaped[1].strip("]-"), members)
    return f"[{'!' if negation else ''}{first}{members}{last}]"


def _matching_children(filesystem: FileSystem, folders: list[str], name_pattern: str) -> list[str]:
    name_pattern = _ESCAPE_OR_SET.sub(_in_fnmatch_syntax, name_pattern)
    found = []
    for folder in folders:
        with suppress(errors.NotFoundError, errors.FailedPreconditionError, errors.PermissionDeniedError):
            names = filesystem.listdir(folder)
            found += [
                posixpath.join(folder, name) for name in names if fnmatch.fnmatchcase(name, name_pattern)
            ]
    return found


def glob(filesystem: FileSystem, pattern: str) -> list[str]:
    """The sorted paths, of files and folders, that match `pattern`."""
    special = _SPECIAL.search(pattern)
    if special is None:
        return [pattern] if filesystem.find(pattern) else []
    start = pattern.rfind("/", 0, special.start()) + 1
    paths = [pattern[:start] or "."]
    for name_pattern in filter(None, pattern[start:].split("/")):
        paths = _matching_children(filesystem, paths, name_pattern)
    return sorted(paths)
