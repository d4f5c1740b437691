"""Finds a project's scripts and notebooks, and parses them. Nothing in them is run."""

from __future__ import annotations

import ast
import json
import os
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

MAX_BYTES = 256 << 20

_NOT_THE_PROJECTS = ("node_modules", "site-packages", "__pycache__")
_OF_PYTHON = "time|timeit|capture|prun|debug|python3?"
_CELL_MAGIC = re.compile(rf"\s*%%(?:({_OF_PYTHON})\b|((?:write)?file\b.*\.py\s*$))?", re.MULTILINE)
_ESCAPE = re.compile(
    r"(?P<indent>\s*)(?:(?P<target>[\w.,() \[\]]+=\s*)?"
    r"(?:%(?:time|timeit|prun)\s+(?:-[nrpls]\s*\w+\s+|-\w+\s+)*(?P<code>.*)|[%!].*)"
    r"|\?.*|[^#]*\?\s*|(?:pip|conda|cd|ls|pwd|cat|mkdir|rm|cp|mv)\s.*)"
)


class Unit(NamedTuple):
    """A script or a notebook's cell, which is numbered from 1. It has either a tree or a problem."""

    cell: int | None
    tree: ast.Module | None = None
    problem: str = ""
    line: int | None = None


def source_files(path: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """`path` itself, or the sources under it, apart from hidden folders and installed packages."""
    if not path.is_dir():
        yield path
        return
    for folder, children, names in os.walk(path, onerror=on_error):
        children[:] = sorted(name for name in children if _is_of_project(Path(folder, name)))
        sources = (name for name in names if name.lower().endswith((".py", ".ipynb")))
        yield from (Path(folder, name) for name in sorted(sources) if not name.startswith("._"))


def _is_of_project(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (is_environment or folder.name.startswith(".") or folder.name in _NOT_THE_PROJECTS)


def _parsed(source: str | bytes, cell: int | None) -> Unit:
    try:
        with warnings.catch_warnings(action="ignore"):
            return Unit(cell, ast.parse(source))
    except SyntaxError as error:
        return Unit(cell, None, f"not valid Python: {error.msg}", error.lineno or None)
    except (ValueError, RecursionError, MemoryError) as error:
        return Unit(cell, None, f"cannot be parsed: {error or 'it is nested too deeply'}")


def _parsed_cell(source: str, cell: int) -> Unit:
    """Each line that Python refuses and IPython would take becomes the Python in it, or `...`."""
    lines = textwrap.dedent(re.sub(r"\r\n?", "\n", source)).split("\n")
    if magic := _CELL_MAGIC.match("\n".join(lines)):
        header = magic.string.count("\n", 0, magic.string.index("%%"))
        lines = [""] * (header + 1) + lines[header + 1 :] if any(magic.groups()) else []
    while (unit := _parsed("\n".join(lines), cell)).line and unit.line <= len(lines):
        first = last = unit.line - 1
        if not (escape := _ESCAPE.fullmatch(lines[first])):
            break
        while not escape["code"] and lines[last].endswith("\\") and last + 1 < len(lines):
            last += 1
        code = escape["indent"] + (escape["target"] or "") + (escape["code"] or "...")
        lines[first : last + 1] = [code] + [""] * (last - first)
    return unit


def _cells(notebook: Any) -> list[Unit]:
    metadata = notebook.get("metadata") or {}
    if (metadata.get("kernelspec") or {}).get("language", "python").lower() not in ("python", "python3"):
        return []
    cells = enumerate(notebook["cells"], 1)
    return [_parsed_cell("".join(cell["source"]), i) for i, cell in cells if cell["cell_type"] == "code"]


def read_units(path: Path) -> list[Unit]:
    try:
        if path.stat().st_size > MAX_BYTES or not path.is_file():
            return [Unit(None, None, f"not a plain file of at most {MAX_BYTES >> 20} MiB")]
        data = path.read_bytes()
    except OSError as error:
        return [Unit(None, None, f"cannot be read: {error.strerror}")]
    if path.suffix.lower() != ".ipynb":
        return [_parsed(data, None)]
    try:
        return _cells(json.loads(data))
    except (ValueError, RecursionError) as error:
        return [Unit(None, None, f"not valid JSON: {error}")]
    except (KeyError, TypeError, AttributeError):
        return [
            Unit(None, None, "not a notebook in format 4: it has no list of cells with types and sources")
        ]
