"""Leaving our own frames out of the traceback of an error that ends the program."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from everflow import _src
from everflow._src.core.exports import export

_OUR_FOLDER = os.path.dirname(_src.__file__) + os.sep


def is_our_file(path: str) -> bool:
    return path.startswith((_OUR_FOLDER, "<everflow"))


class _FilteringHook:
    def __init__(self, report: Callable[..., Any]) -> None:
        self.report = report

    def __call__(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        entries = []
        while trace is not None:
            entries.append(trace)
            trace = trace.tb_next
        for entry in reversed(entries):
            if not is_our_file(entry.tb_frame.f_code.co_filename):
                trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        self.report(kind, error.with_traceback(trace), trace)


@export("debugging.is_traceback_filtering_enabled")
def is_traceback_filtering_enabled() -> bool:
    """Whether everflow's frames are left out, which they are not by default."""
    return isinstance(sys.excepthook, _FilteringHook)


@export("debugging.enable_traceback_filtering")
def enable_traceback_filtering() -> None:
    """Leaves everflow's own frames out of the traceback of an uncaught error."""
    if not is_traceback_filtering_enabled():
        sys.excepthook = _FilteringHook(sys.excepthook)


@export("debugging.disable_traceback_filtering")
def disable_traceback_filtering() -> None:
    """Shows every frame."""
    if isinstance(sys.excepthook, _FilteringHook):
        sys.excepthook = sys.excepthook.report
