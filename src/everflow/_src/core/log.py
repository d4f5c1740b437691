"""The logger that all warnings go through."""

import functools
import logging
import sys

from everflow._src.core.exports import export


class _StderrHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to whatever `sys.stderr` is now, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (get_logger().propagate and logging.root.handlers):
            self.stream = sys.stderr
            super().emit(record)


@export("get_logger")
@functools.cache
def get_logger() -> logging.Logger:
    """The logger named `tensorflow`, which writes warnings to standard error."""
    logger = logging.getLogger("tensorflow")
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    logger.addHandler(handler)
    return logger
