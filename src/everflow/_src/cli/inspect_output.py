"""Prints the reports of `inspect` and `verify`. Nothing that comes from a file can drive the terminal."""

import json
import sys
from collections.abc import Iterator
from typing import Any

_UNITS = ("KiB", "MiB", "GiB", "TiB")


def printable(text: str) -> str:
    """The text with control characters, and any that standard output cannot encode, as escapes."""
    escaped = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS))
    return f"{count / 1024**power:.1f} {_UNITS[power - 1]}" if power else f"{count} bytes"


def _feature(summary: dict[str, Any]) -> str:
    least, most = summary["min_length"], summary["max_length"]
    length = least if least == most else f"{least} to {most}"
    return (
        f"{summary['dtype'] or 'empty'}[{length}]{'' if summary['always_present'] else ', sometimes absent'}"
    )


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for name, value in report.items():
        label = name.replace("_", " ") + ":"
        if name in ("ok", "problems") or (name == "kind" and value is None):
            continue
        if name == "members":
            for member in value:
                yield from ("", *_lines(member))
        elif name in ("features", "feature_lists"):
            yield from (label, *(f"  {key}: {_feature(summary)}" for key, summary in value.items()))
        elif name in ("tensors", "signatures", "variables"):
            yield from (label, *(f"  {key}: {summary}" for key, summary in value.items()))
        elif name == "elements":
            yield from ("first elements:", *(f"  {json.dumps(item, ensure_ascii=False)}" for item in value))
        elif name == "bytes":
            yield f"{'size:':17}{_size(value)}"
        else:
            yield f"{label:17}{'none' if value is None else value}"


def _problems(report: dict[str, Any]) -> list[str]:
    return [*report.get("problems", ()), *(p for each in report.get("members", ()) for p in _problems(each))]


def show(command: str, report: dict[str, Any], as_json: bool) -> int:
    """Prints the report, and gives the exit status."""
    if as_json:
        print(json.dumps(report, indent=2, allow_nan=False))
    else:
        if report["kind"] is not None:
            print("\n".join(map(printable, _lines(report))))
        for problem in _problems(report):
            print(f"everflow {command}: {printable(problem)}", file=sys.stderr)
    return 0 if report["ok"] else 1
