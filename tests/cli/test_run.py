import multiprocessing
import os
import textwrap
import venv

import pytest

from support.processes import run_python

DESCRIBE = "import sys; print(__name__, __spec__ and __spec__.name, sys.argv, sys.path, sorted(globals()))"


def everflow_run(*arguments, **options):
    return run_python("-m", "everflow", "run", *arguments, **options)


def write(path, code):
    path.write_text(textwrap.dedent(code))
    return path


def assert_runs_as_python_does(*arguments, **options):
    plain, ours = run_python(*arguments, **options), everflow_run(*arguments, **options)
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)
    return ours


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"], ["-c", DESCRIBE], ["-"]])
def test_the_program_sees_what_python_would_show(tmp_path, program):
    write(tmp_path / "program.py", DESCRIBE)
    result = assert_runs_as_python_does(*program, "--help", "-m", "--", "a b", cwd=tmp_path, stdin=DESCRIBE)
    assert "'--help', '-m', '--', 'a b']" in result.stdout


@pytest.mark.parametrize(
    "code",
    [
        "raise SystemExit(7)",
        "def f(): 1 / 0\nf()",
        "def (",
        "import signal; signal.raise_signal(signal.SIGTERM)",
        "import signal; signal.raise_signal(signal.SIGINT)",
    ],
)
def test_the_program_ends_as_with_python(tmp_path, code):
    assert assert_runs_as_python_does(write(tmp_path / "program.py", code)).returncode != 0


@pytest.mark.parametrize(("arguments", "message"), [([], "name a script"), (["-I", "a.py"], "option -I")])
def test_bad_arguments(arguments, message):
    result = everflow_run(*arguments)
    assert result.returncode == 2
    assert message in result.stderr


def test_children_have_the_alias_although_tensorflow_is_installed(tmp_path):
    write(tmp_path / "tensorflow.py", "raise SystemExit('the wrong TensorFlow')")
    code = """
        import multiprocessing, subprocess, sys
        import tensorflow as tf

        def report():
            print(tf.__name__, flush=True)

        if __name__ == "__main__":
            report()
            subprocess.run([sys.executable, "-c", "import tensorflow as tf; print(tf.__name__)"])
            for method in multiprocessing.get_all_start_methods():
                child = multiprocessing.get_context(method).Process(target=report)
                child.start()
                child.join()
    """
    result = everflow_run(write(tmp_path / "program.py", code), PYTHONPATH=tmp_path)
    processes = 2 + len(multiprocessing.get_all_start_methods())
    assert (result.stdout, result.stderr) == ("everflow\n" * processes, "")


def test_an_existing_sitecustomize_still_runs(tmp_path):
    write(tmp_path / "sitecustomize.py", "MARK = 'theirs'")
    code = "import sys, tensorflow; print(sys.modules['sitecustomize'].MARK, tensorflow.__name__)"
    assert everflow_run("-c", code, PYTHONPATH=tmp_path).stdout == "theirs everflow\n"


def test_a_child_interpreter_without_everflow_is_left_alone(tmp_path):
    venv.create(tmp_path / "bare", symlinks=os.name != "nt")
    python = tmp_path / "bare" / ("Scripts" if os.name == "nt" else "bin") / "python"
    child = "import importlib.util; print(importlib.util.find_spec('tensorflow'))"
    code = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    result = everflow_run("-c", code, python, "-c", child, PYTHONPATH="")
    assert (result.stdout, result.stderr) == ("None\n", "")
