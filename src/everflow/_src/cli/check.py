"""`everflow check`: lists what a project uses of TensorFlow that everflow lacks, without running it."""

import argparse
import json
from pathlib import Path
from typing import Any

from everflow._src.cli.check_names import uses_in
from everflow._src.cli.check_sources import read_units, source_files
from everflow._src.cli.inspect_output import printable
from everflow._src.compat.coverage import first_missing
from everflow._src.core.tensorflow_names import may_exist, why_absent


def _report(paths: list[Path]) -> dict[str, Any]:
    findings: list[dict[str, Any]] = []
    unread: list[dict[str, Any]] = []
    symbols: set[str] = set()

    def note_folder(error: OSError) -> None:
        unread.append({"file": error.filename, "cell": None, "line": None, "message": error.strerror})

    files = list(dict.fromkeys(file for path in paths for file in source_files(path, note_folder)))
    for file in files:
        units = read_units(file)
        unread += [
            {"file": str(file), "cell": unit.cell, "line": unit.line, "message": unit.problem}
            for unit in units
            if unit.problem
        ]
        for use in uses_in(units):
            exists = may_exist(use.name)
            if use.is_guess and not exists:
                continue
            symbols.add(use.name)
            if missing := first_missing(use.name):
                findings.append(
                    {
                        "file": str(file),
                        "cell": use.cell,
                        "line": use.line,
                        "symbol": use.name,
                        "status": "not implemented" if exists else "not in TensorFlow",
                        "message": why_absent(use.name if may_exist(missing) else missing),
                    }
                )
    counts = {"files": len(files), "symbols": len(symbols - {"tf"})}
    return {"ok": not (findings or unread), **counts, "findings": findings, "unread": unread}


def _line(item: dict[str, Any]) -> str:
    place = [item["file"], item["cell"] and f"cell {item['cell']}", item["line"]]
    return printable(f"{':'.join(str(part) for part in place if part)}: {item['message']}")


def _summary(report: dict[str, Any]) -> str:
    def distinct(status: str) -> int:
        return len({item["symbol"] for item in report["findings"] if item["status"] == status})

    return (
        f"files: {report['files']}, TensorFlow names used: {report['symbols']}, "
        f"not implemented: {distinct('not implemented')}, not in TensorFlow 2.21: "
        f"{distinct('not in TensorFlow')}, files or cells not read: {len(report['unread'])}"
    )


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="everflow check",
        description="Lists each use of a TensorFlow name that everflow lacks. Runs none of the code. "
        "Exits with 1 if there are any, or if a file could not be read.",
    )
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a script, a notebook or a folder"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    for path in options.paths:
        if not path.exists():
            parser.error(f"{printable(str(path))} does not exist")
    report = _report(options.paths)
    if not report["files"] and report["ok"]:
        parser.error("found no .py or .ipynb file")
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print(*map(_line, report["findings"] + report["unread"]), _summary(report), sep="\n")
    return 0 if report["ok"] else 1
