"""`everflow verify`: reads stored data in full, and checks every checksum and count."""

import argparse
import functools
import sys

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from everflow._src.cli import inspect_kinds, inspect_output
from everflow._src.cli.stored import Report, Stored


def _verify(stored: Stored) -> Report:
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    is_hidden = not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=is_hidden) as progress:
        task = progress.add_task(inspect_output.printable(stored.path), total=stored.expected_count())
        report = stored.verify(functools.partial(progress.advance, task))
    return {**report, "status": "damaged" if report["problems"] else "intact"}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="everflow verify", description="Checks every checksum and count. Exits with 1 on damage."
    )
    parser.add_argument("path", help="a TFRecord file, saved dataset, snapshot, cache or checkpoint")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    return inspect_output.show("verify", inspect_kinds.reports(options.path, _verify), options.json)
