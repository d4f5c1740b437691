"""The `everflow` command."""

import argparse
import importlib
import sys

from everflow._src.core.version import EVERFLOW_VERSION, VERSION

# Each is the module of that name in this package, with a `main(arguments: list[str]) -> int`.
COMMANDS = {
    "run": "run a TensorFlow program on everflow, unchanged",
    "check": "list what a project uses of TensorFlow that everflow lacks",
    "launch": "run a program as several local workers, and restart them after a failure",
    "serve": "run a dispatcher or a worker of the tf.data service",
    "cache": "show or clear the cache of compiled code",
    "inspect": "show what a TFRecord file, saved dataset, snapshot or cache holds",
    "verify": "check every checksum and count of such data",
}


def main(arguments: list[str] | None = None) -> int:
    """Runs one subcommand, and returns its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="everflow", description="An independent TensorFlow 2 runtime.")
    parser.add_argument(
        "--version", action="version", version=f"everflow {EVERFLOW_VERSION} (TensorFlow {VERSION} API)"
    )
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    # Only the first word is read here: the rest may be a user's program's own options.
    command = parser.parse_args(arguments[:1]).command
    return importlib.import_module(f"everflow._src.cli.{command}").main(arguments[1:])
