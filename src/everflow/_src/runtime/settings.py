"""The settings of `tf.config` that hold for the whole process: threads, determinism, placement."""

from __future__ import annotations

import operator

from everflow._src.core.config import limit_blas, settings
from everflow._src.core.exports import export
from everflow._src.engines import runtime


def _thread_count(num_threads: int) -> int:
    if operator.index(num_threads) < 0:
        raise ValueError(f"`num_threads` must be 0, for the default, or more. Got {num_threads}.")
    return int(num_threads)


@export("config.threading.set_intra_op_parallelism_threads")
def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets how many threads one op or compiled step may use, in BLAS, XLA and our kernels alike."""
    count = _thread_count(num_threads)
    if runtime.started and count != settings.intra_op_threads:
        raise RuntimeError(
            "Intra op parallelism cannot be modified after the first compilation. Set it earlier."
        )
    settings.intra_op_threads = count
    limit_blas()


@export("config.threading.get_intra_op_parallelism_threads")
def get_intra_op_parallelism_threads() -> int:
    """The number that was set, or 0 for the default."""
    return settings.intra_op_threads


@export("config.threading.set_inter_op_parallelism_threads")
def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Sets the most ops that may run at once. Host ops run in turn, which is within any limit."""
    settings.inter_op_threads = _thread_count(num_threads)


@export("config.threading.get_inter_op_parallelism_threads")
def get_inter_op_parallelism_threads() -> int:
    """The number that was set, or 0 for the default."""
    return settings.inter_op_threads


@export("config.experimental.enable_op_determinism")
def enable_op_determinism() -> None:
    """Has every run give the same bits: unseeded random ops raise, and `tf.data` keeps its order."""
    settings.deterministic_ops = True


@export("config.set_soft_device_placement")
def set_soft_device_placement(enabled: bool) -> None:
    """Whether an op that is placed on a missing device runs on another, or raises."""
    settings.soft_placement = enabled is None or bool(enabled)


@export("config.get_soft_device_placement")
def get_soft_device_placement() -> bool:
    """Whether soft placement is on, as it is by default."""
    return settings.soft_placement
