"""`everflow run`: Python, with `import tensorflow` giving everflow."""

import argparse
import os
import signal
import subprocess
import sys

from everflow._src.compat.alias import aliased_environment


def main(arguments: list[str]) -> int:
    """Replaces this process with a plain interpreter, so that the program cannot tell the difference."""
    _check(arguments)
    command = [sys.executable, *arguments]
    environment = aliased_environment(os.environ)
    if os.name == "nt":
        # On Windows `exec` returns to the shell at once, and the exit status is lost.
        with subprocess.Popen(command, env=environment) as program:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console sends Ctrl-C to both processes.
        return program.returncode
    os.execve(sys.executable, command, environment)


def _check(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="everflow run",
        usage="%(prog)s (script | -m module | -c code) [argument ...]",
        description="Runs a Python program in which `import tensorflow` gives everflow, "
        "as it does in the Python processes that the program starts.",
    )
    if not arguments or arguments in (["-m"], ["-c"]):
        parser.error("name a script, a module after -m, or code after -c")
    first = arguments[0]
    if first in ("-h", "--help"):
        parser.print_help()
        parser.exit()
    # Some of Python's own options (-E, -I, -S) would silently leave the alias out.
    if first.startswith("-") and first != "-" and not first.startswith(("-m", "-c")):
        parser.error(
            f"unknown option {first}. Give Python's options as environment variables, "
            "such as PYTHONUNBUFFERED=1 for -u"
        )
