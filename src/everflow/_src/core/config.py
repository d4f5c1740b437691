"""Process-wide settings that the lower layers read. `tf.config` is their public face."""

import dataclasses
import functools
import math
import os
from pathlib import Path

_CGROUP_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


@dataclasses.dataclass
class Settings:
    intra_op_threads: int = 0  # 0 lets the runtime choose
    inter_op_threads: int = 0
    deterministic_ops: bool = False
    soft_placement: bool = True
    log_placement: bool = False


settings = Settings()


@functools.cache
def usable_cpus() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if _CGROUP_CPU_LIMIT.exists():
        quota, period = _CGROUP_CPU_LIMIT.read_text().split()
        if quota != "max":
            count = min(count, math.ceil(int(quota) / int(period)))
    return count


def intra_op_threads() -> int:
    """How many threads one op may use."""
    return settings.intra_op_threads or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or usable_cpus()
