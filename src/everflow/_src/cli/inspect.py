"""`everflow inspect`: shows what a file or folder holds."""

import argparse

from everflow._src.cli import inspect_kinds, inspect_output


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="everflow inspect",
        description="Shows the kind, spec, count, size and first elements of stored data.",
    )
    parser.add_argument("path", help="a TFRecord file, saved dataset, snapshot, cache or checkpoint")
    parser.add_argument(
        "-n", "--elements", type=int, default=3, help="how many elements to show (default: 3)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    if options.elements < 0:
        parser.error("--elements must not be negative")
    report = inspect_kinds.reports(options.path, lambda stored: stored.describe(options.elements))
    return inspect_output.show("inspect", report, options.json)
