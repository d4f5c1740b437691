"""`everflow cache`: shows or clears the persistent compile cache."""

import argparse
import sys

from everflow._src.core import errors
from everflow._src.storage import disk_cache


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="everflow cache", description="Shows or clears the compile cache.")
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    action = parser.parse_args(arguments).action
    try:
        print(_clear() if action == "clear" else _show())
    except (OSError, ValueError, errors.OpError) as error:
        print(f"everflow cache: {error}", file=sys.stderr)
        return 1
    return 0


def _show() -> str:
    url, folder, sizes, limit = (
        disk_cache.url(),
        disk_cache.folder(),
        disk_cache.sizes(),
        disk_cache.max_bytes(),
    )
    status = "on"
    if not limit:
        status = "off (EVERFLOW_CACHE_MAX_BYTES is 0)"
    elif not url and folder.exists() and not disk_cache.is_trusted(folder.stat()):
        status = "not used, because other users can write to the folder"
    size = f"{_megabytes(sum(sizes))} of at most {_megabytes(limit)}"
    return f"folder:  {url or folder}\nstatus:  {status}\nentries: {len(sizes)}\nsize:    {size}"


def _clear() -> str:
    sizes, place = disk_cache.sizes(), disk_cache.url() or disk_cache.folder()
    disk_cache.shrink_to(0)
    return f"Removed {len(sizes)} entries ({_megabytes(sum(sizes))}) from {place}"


def _megabytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"
