"""`If`, `Case` and `While` with all their rules attached."""

from everflow._src.tracing.control_ops import Case, If, While

__all__ = ["Case", "If", "While"]
