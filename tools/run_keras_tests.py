"""Runs a seeded sample of Keras's own tests on everflow, and prints how many pass.

python tools/run_keras_tests.py KERAS_CHECKOUT --tensorflow /path/to/venv/bin/python --results FOLDER

The sample is drawn from the tests that TensorFlow collects. Those that do not pass on everflow are then run
on TensorFlow, and are left out of the rate if they do not pass there either. Both environments need pytest 9,
Keras's dependencies and what the tests import: grain, jax, pandas, scipy and torch. Outcomes are kept in
FOLDER, so a run that was stopped goes on where it was, and a larger --count runs only the tests it adds.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest

FOLDERS = ("activations", "layers", "losses", "metrics", "optimizers", "ops", "trainers", "saving")
NAMES_A_REMOTE_HOST = ("test_disk_io_store_remote_working_dir_is_preserved",)
SECONDS_PER_TEST = 900

# Pytest loads this file as a plugin, under either runtime, and finds its two files in these variables.
WANTED, LOG = "KERAS_TESTS_WANTED", "KERAS_TESTS_LOG"

_reports: list[pytest.TestReport] = []
_collection_errors: dict[str, str] = {}


def note(test: str, outcome: str, reason: str = "") -> None:
    with open(os.environ[LOG], "a", encoding="utf-8") as log:
        # The newline comes first, to end a line that a killed process left half written.
        log.write("\n" + json.dumps({"test": test, "outcome": outcome, "reason": reason}))


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        _collection_errors[report.nodeid] = report.longreprtext


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    if WANTED not in os.environ:
        if not _collection_errors:
            Path(os.environ[LOG]).write_text(json.dumps([item.nodeid for item in items]), encoding="utf-8")
        return
    wanted = set(json.loads(Path(os.environ[WANTED]).read_text(encoding="utf-8")))
    items[:] = [item for item in items if item.nodeid in wanted]
    for test in sorted(wanted - {item.nodeid for item in items}):
        note(test, "failed", _collection_errors.get(test.partition("::")[0], "It was not collected."))


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _reports.append(report)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Any:
    note(item.nodeid, "failed", "The process ended.")  # stands unless a later line replaces it
    _reports.clear()
    result = yield
    worst = min(_reports, key=lambda report: (not report.failed, not report.skipped))
    note(item.nodeid, worst.outcome, worst.longreprtext)
    return result


def run_pytest(python: list[str], checkout: Path, arguments: list[str], **variables: str) -> int:
    here = Path(__file__).resolve()
    search_path = os.pathsep.join(filter(None, [str(here.parent), os.environ.get("PYTHONPATH")]))
    variables |= {"KERAS_BACKEND": "tensorflow", "PYTHONHASHSEED": "0", "PYTHONPATH": search_path}
    variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    settings = ["addopts=", f"faulthandler_timeout={SECONDS_PER_TEST}", "faulthandler_exit_on_timeout=true"]
    options = ["-p", here.stem, "-qq", "--tb=short", "--continue-on-collection-errors"]
    command = [*python, "-m", "pytest", *options, *(f"--override-ini={s}" for s in settings), *arguments]
    with tempfile.TemporaryDirectory() as home:  # keeps this user's Keras settings out
        environment = os.environ | variables | {"KERAS_HOME": home}
        return subprocess.run(
            command, cwd=checkout, env=environment, stdout=sys.stderr, check=False
        ).returncode


def collect(python: list[str], checkout: Path, listing: Path) -> list[str]:
    if not listing.exists():
        folders = [f"keras/src/{folder}" for folder in FOLDERS]
        if run_pytest(python, checkout, ["--collect-only", *folders], **{LOG: str(listing)}):
            listing.unlink(missing_ok=True)
            sys.exit(f"TensorFlow could not collect all the tests in {checkout}: see the errors above.")
    tests = json.loads(listing.read_text(encoding="utf-8"))
    return sorted(test for test in tests if not test.endswith(NAMES_A_REMOTE_HOST))


def entries_in(log: Path) -> list[dict[str, str]]:
    entries = []
    for line in log.read_text(encoding="utf-8").splitlines() if log.exists() else []:
        try:
            entries.append(json.loads(line))
        except json.JSONDecodeError:
            continue
    return entries


def passed_in(log: Path) -> set[str]:
    latest = {entry["test"]: entry["outcome"] for entry in entries_in(log)}
    return {test for test, outcome in latest.items() if outcome == "passed"}


def passing(python: list[str], checkout: Path, tests: set[str], log: Path, again: bool = False) -> set[str]:
    """Those of `tests` that pass. Only the ones with no outcome yet are run; with `again`, failures too."""
    left = tests - (passed_in(log) if again else {entry["test"] for entry in entries_in(log)})
    while left:  # a test that ends its process fails, and a new process takes the rest
        wanted, start = log.with_suffix(".wanted"), len(entries_in(log))
        wanted.write_text(json.dumps(sorted(left)), encoding="utf-8")
        files = sorted({test.partition("::")[0] for test in left})
        run_pytest(python, checkout, ["--no-summary", *files], **{WANTED: str(wanted), LOG: str(log)})
        tried = {entry["test"] for entry in entries_in(log)[start:]}
        if not tried:
            sys.exit(f"{python[0]} ran none of the {len(left)} tests that are left.")
        left -= tried
    return passed_in(log) & tests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="a checkout of keras-team/keras")
    parser.add_argument("--tensorflow", required=True, help="a Python that has TensorFlow")
    parser.add_argument("--results", type=Path, required=True, help="a folder for the outcomes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--again", action="store_true", help="run everflow's earlier failures once more")
    options = parser.parse_args()
    checkout, results = options.checkout, options.results.resolve()
    results.mkdir(parents=True, exist_ok=True)
    everflow, tensorflow = [sys.executable, "-m", "everflow", "run"], [os.path.abspath(options.tensorflow)]

    every = collect(tensorflow, checkout, results / "collected.json")
    random.Random(options.seed).shuffle(every)
    sample = set(every[: options.count])
    passed = passing(everflow, checkout, sample, results / "everflow.jsonl", options.again)
    failed = passing(tensorflow, checkout, sample - passed, results / "tensorflow.jsonl")
    for test in sorted(failed):
        print(f"passes only on TensorFlow: {test}")
    counted = len(passed) + len(failed)
    print(
        f"{len(sample)} of {len(every)} tests, seed {options.seed}; {len(sample) - counted} pass on neither"
    )
    print(f"{len(passed)} of {counted} pass on everflow: {len(passed) / max(counted, 1):.2%}")


if __name__ == "__main__":
    main()
