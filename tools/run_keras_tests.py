"""Runs a seeded sample of Keras's own tests on everflow, and prints how many pass.

python tools/run_keras_tests.py KERAS_CHECKOUT --tensorflow /path/to/venv/bin/python --results FOLDER

The sample is drawn from the tests that TensorFlow collects. Those that do not pass on everflow are then run
on TensorFlow, and are left out of the rate if they do not pass there either. Both environments need pytest
and what the tests import. Outcomes are kept in FOLDER, so a run that was stopped goes on where it was.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

FOLDERS = ("activations", "layers", "losses", "metrics", "optimizers", "ops", "trainers", "saving")

# Pytest loads this file as a plugin, under either runtime, and finds its two files in these variables.
WANTED, LOG = "KERAS_TESTS_WANTED", "KERAS_TESTS_LOG"


def note(test: str, outcome: str, reason: str = "") -> None:
    with open(os.environ[LOG], "a", encoding="utf-8") as log:
        print(json.dumps({"test": test, "outcome": outcome, "reason": reason}), file=log)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    if WANTED in os.environ:
        wanted = set(json.loads(Path(os.environ[WANTED]).read_text(encoding="utf-8")))
        items[:] = [item for item in items if item.nodeid in wanted]
    else:
        Path(os.environ[LOG]).write_text(json.dumps([item.nodeid for item in items]), encoding="utf-8")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Any:
    note(item.nodeid, "failed", "The process ended.")  # stands unless a later line replaces it
    _reports.clear()
    result = yield
    worst = min(_reports, key=lambda report: (not report.failed, not report.skipped))
    note(item.nodeid, worst.outcome, worst.longreprtext)
    return result


_reports: list[pytest.TestReport] = []


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _reports.append(report)


def run_pytest(python: list[str], checkout: Path, arguments: list[str], **variables: str) -> None:
    here = Path(__file__).resolve()
    search_path = os.pathsep.join(filter(None, [str(here.parent), os.environ.get("PYTHONPATH")]))
    variables |= {"KERAS_BACKEND": "tensorflow", "PYTHONHASHSEED": "0", "PYTHONPATH": search_path}
    options = ["-p", here.stem, "-o", "addopts=", "-qq", "--tb=short", "--continue-on-collection-errors"]
    command = [*python, "-m", "pytest", *options, *arguments]
    subprocess.run(command, cwd=checkout, env=os.environ | variables, stdout=sys.stderr, check=False)


def collect(python: list[str], checkout: Path, listing: Path) -> list[str]:
    if not listing.exists():
        folders = [f"keras/src/{folder}" for folder in FOLDERS]
        run_pytest(python, checkout, ["--collect-only", *folders], **{LOG: str(listing)})
    return sorted(json.loads(listing.read_text(encoding="utf-8")))


def outcomes_in(log: Path) -> dict[str, str]:
    lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
    return {entry["test"]: entry["outcome"] for entry in map(json.loads, lines)}


def passing(python: list[str], checkout: Path, tests: set[str], log: Path, again: bool = False) -> set[str]:
    """Those of `tests` that pass. Only the ones with no outcome yet are run; with `again`, failures too."""
    done = {test for test, outcome in outcomes_in(log).items() if outcome == "passed" or not again}
    if left := sorted(tests - done):
        wanted = log.with_suffix(".wanted")
        wanted.write_text(json.dumps(left), encoding="utf-8")
        files = sorted({test.partition("::")[0] for test in left})
        run_pytest(python, checkout, files, **{WANTED: str(wanted), LOG: str(log)})
    return {test for test, outcome in outcomes_in(log).items() if outcome == "passed"} & tests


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
    everflow, tensorflow = [sys.executable, "-m", "everflow", "run"], [options.tensorflow]

    every = collect(tensorflow, checkout, results / "collected.json")
    if not every:
        sys.exit(f"TensorFlow collected no tests in {checkout}.")
    sample = set(random.Random(options.seed).sample(every, min(options.count, len(every))))
    passed = passing(everflow, checkout, sample, results / "everflow.jsonl", options.again)
    failed = passing(tensorflow, checkout, sample - passed, results / "tensorflow.jsonl")
    for test in sorted(failed):
        print(f"passes only on TensorFlow: {test}")
    counted = len(passed) + len(failed)
    print(
        f"{len(sample)} of {len(every)} tests, seed {options.seed}; {len(sample) - counted} pass on neither"
    )
    print(f"{len(passed)} of {counted} pass on everflow: {len(passed) / max(counted, 1):.1%}")


if __name__ == "__main__":
    main()
