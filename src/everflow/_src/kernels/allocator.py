"""Keeps freed memory in the process, so that a steady training step causes no page faults.

XLA allocates its workspace on every call, and eager code a temporary for every op. glibc hands each
large block back to the system when it is freed, and the next step faults it in again page by page.
"""

import ctypes
import functools
import os
import platform

# Parameters of `mallopt`, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8

_LARGEST_INT = 2**31 - 1


def retained_bytes() -> int:
    """The most free memory kept at the top of the heap: an eighth of the machine's, up to 2 GiB."""
    return min(_LARGEST_INT, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8)


@functools.cache
def tune() -> bool:
    """Tunes glibc's allocator for the whole process, once, and says whether it did.

    Call it before XLA starts its threads. `EVERFLOW_MALLOC_TUNING=0` turns it off.
    """
    if os.environ.get("EVERFLOW_MALLOC_TUNING") == "0" or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    limit = retained_bytes()
    # The arenas of other threads map every block over 64 MiB, whatever the thresholds say.
    mallopt(_M_ARENA_MAX, 1)
    mallopt(_M_TRIM_THRESHOLD, limit)
    # Blocks over the limit still go straight back. Older glibc refuses a threshold over 32 MiB.
    if not mallopt(_M_MMAP_THRESHOLD, limit):
        mallopt(_M_MMAP_MAX, 0)
    return True


def release() -> None:
    """Gives the memory that has been kept back to the system, for when what needed it is over."""
    if tune():
        ctypes.CDLL(None).malloc_trim(0)
