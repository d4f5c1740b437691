"""`everflow cache`: shows or clears the persistent compile cache."""

import argparse
import sys

from everflow._src.storage import disk_cache


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="everflow cache", description="Shows or clears the compile cache.")
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    action = parser.parse_args(arguments).action
    try:
        print(_clear() if action == "clear" else _show())
    except (OSError, ValueError) as error:
        print(f"everflow cache: {error}", file=sys.stderr)
        return 1
    return 0


def _show() -> str:
    folder, entries, limit = disk_cache.folder(), disk_cache.entries(), disk_cache.max_bytes()
    status = "on"
    if not limit:
        status = "off (EVERFLOW_CACHE_MAX_BYTES is 0)"
    elif folder.exists() and not disk_cache.is_private(folder.stat()):
        status = "not used, because other users can write to the folder"
    size = f"{_megabytes(sum(entry.size for entry in entries))} of at most {_megabytes(limit)}"
    return f"folder:  {folder}\nstatus:  {status}\nentries: {len(entries)}\nsize:    {size}"


def _clear() -> str:
    entries = disk_cache.entries()
    disk_cache.shrink_to(0)
    size = _megabytes(sum(entry.size for entry in entries))
    return f"Removed {len(entries)} entries ({size}) from {disk_cache.folder()}"


def _megabytes(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"
