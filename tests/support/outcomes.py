"""Comparing plain Python behaviour with TensorFlow's, errors included."""

import itertools

import everflow


def _outcomes(tf, function, make_columns):
    outcomes = []
    for row in itertools.product(*make_columns(tf)):
        try:
            outcome = repr(function(tf, *row))
        except Exception as error:
            outcome = f"raises {type(error).__name__}"
        outcomes.append((repr(row), outcome))
    return outcomes


def assert_same_outcomes(oracle, function, make_columns):
    """Checks `function(tf, *row)` by its `repr` or its error's type.

    The rows are all combinations of one value from each of the lists in `make_columns(tf)`.
    """
    ours = _outcomes(everflow, function, make_columns)
    theirs = oracle.run(_outcomes, function, make_columns)
    differences = [
        f"{row}: {got}, but TensorFlow: {wanted}"
        for (row, got), (_, wanted) in zip(ours, theirs, strict=True)
        if got != wanted
    ]
    assert not differences, "\n".join(differences)
    assert any(not outcome.startswith("raises") for _, outcome in theirs), "every case raised"
