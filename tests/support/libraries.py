"""Running the programs that use other people's libraries."""

import json
from pathlib import Path

from support.processes import run_python

PROGRAMS = Path(__file__).parents[1] / "libraries" / "programs"


def results_of(program, *arguments, **environment):
    """The JSON on the last line that a program prints under `everflow run`."""
    result = run_python("-m", "everflow", "run", PROGRAMS / program, *arguments, **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])
