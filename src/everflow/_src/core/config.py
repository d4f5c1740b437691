"""Process-wide settings that the lower layers read. `tf.config` is their public face."""

import dataclasses
import functools
import math
import os
from pathlib import Path

# The quota and its period, in version 2 of cgroups and in version 1.
_CGROUP_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_CGROUP_FOLDER = Path("/sys/fs/cgroup")


@dataclasses.dataclass
class Settings:
    intra_op_threads: int = 0  # 0 lets the runtime choose
    inter_op_threads: int = 0
    deterministic_ops: bool = False
    soft_placement: bool = True
    log_placement: bool = False


settings = Settings()


def _visible_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def usable_cpus() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    for names in _CGROUP_FILES:
        if (_CGROUP_FOLDER / names[0]).exists():
            quota, period = " ".join((_CGROUP_FOLDER / name).read_text() for name in names).split()
            if quota not in ("max", "-1"):
                return min(_visible_cpus(), math.ceil(int(quota) / int(period)))
    return _visible_cpus()


def intra_op_threads() -> int:
    """How many threads one op may use."""
    return settings.intra_op_threads or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or usable_cpus()


def limit_blas() -> None:
    import threadpoolctl

    threadpoolctl.threadpool_limits(intra_op_threads(), "blas")


def limit_blas_if_it_sees_too_many_cpus() -> None:
    """BLAS knows nothing of a container's quota or of TensorFlow's variable. Its own variables win."""
    if intra_op_threads() < _visible_cpus() and not {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"} & set(
        os.environ
    ):
        limit_blas()
