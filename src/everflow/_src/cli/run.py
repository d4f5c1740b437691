"""`everflow run`: Python, with `import tensorflow` giving everflow."""

import argparse
import os
import signal
import subprocess
import sys

from everflow._src.compat.alias import aliased_environment

_OWN_OPTIONS = ("-h", "--help", "--profile", "--profile-trace")


def main(arguments: list[str]) -> int:
    """Replaces this process with a plain interpreter, so that the program cannot tell the difference."""
    options, program = _parse(arguments)
    command = [sys.executable, *program]
    environment = aliased_environment(os.environ)
    if options.profile or options.profile_trace:
        environment["EVERFLOW_PROFILE"] = options.profile_trace
    if os.name == "nt":
        # On Windows `exec` returns to the shell at once, and the exit status is lost.
        with subprocess.Popen(command, env=environment) as child:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console sends Ctrl-C to both processes.
        return child.returncode
    os.execve(sys.executable, command, environment)


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Our options, and what follows them, which is for Python."""
    parser = argparse.ArgumentParser(
        prog="everflow run",
        usage="%(prog)s [--profile] [--profile-trace FILE] (script | -m module | -c code) [argument ...]",
        description="Runs a Python program in which `import tensorflow` gives everflow, "
        "as it does in the Python processes that the program starts.",
    )
    parser.add_argument("--profile", action="store_true", help="end with a report of where the time went")
    parser.add_argument(
        "--profile-trace", default="", metavar="FILE", help="also write a trace that Perfetto opens"
    )
    count = 0
    while count < len(arguments) and arguments[count].partition("=")[0] in _OWN_OPTIONS:
        count += 2 if arguments[count] == "--profile-trace" else 1
    options, program = parser.parse_args(arguments[:count]), arguments[count:]
    if options.profile_trace:
        options.profile_trace = os.path.abspath(options.profile_trace)  # the program may change folders
        if not os.path.isdir(folder := os.path.dirname(options.profile_trace)):
            parser.error(f"there is no folder {folder} for the trace")
    if not program or program in (["-m"], ["-c"]):
        parser.error("name a script, a module after -m, or code after -c")
    first = program[0]
    # Some of Python's own options (-E, -I, -S) would silently leave the alias out.
    if first.startswith("-") and first != "-" and not first.startswith(("-m", "-c")):
        parser.error(
            f"unknown option {first}. Give Python's options as environment variables, "
            "such as PYTHONUNBUFFERED=1 for -u"
        )
    return options, program
