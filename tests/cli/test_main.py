import re

from support.processes import run_python


def test_version():
    result = run_python("-m", "everflow", "--version")
    assert re.fullmatch(r"everflow \d+\.\d+\.\d+ \(TensorFlow 2\.21\.0 API\)\n", result.stdout)


def test_an_unknown_command_lists_the_known_ones():
    result = run_python("-m", "everflow", "fly")
    assert result.returncode == 2
    assert re.search(r"invalid choice: 'fly'.*run", result.stderr)
