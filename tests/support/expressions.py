"""Checks of one-line expressions over named dense, ragged and sparse tensors.

`make_names(tf)` gives the dict of values that the expressions use.
"""

import re

import everflow


def described(tf, value):
    """A result as plain data: its kind, dtype, static shape and elements."""
    if isinstance(value, list | tuple):
        return [described(tf, item) for item in value]
    if isinstance(value, tf.SparseTensor):
        return ["sparse", described(tf, [value.indices, value.values, value.dense_shape])]
    if isinstance(value, tf.RaggedTensor):
        splits = [(each.dtype.name, each.numpy().tolist()) for each in value.nested_row_splits]
        return ["ragged", str(value.shape), splits, described(tf, value.flat_values)]
    if isinstance(value, tf.Tensor):
        items = value.numpy().reshape(-1).tolist() if value.shape.rank else [value.numpy()]
        texts = [f"{item + 0:.4g}" if value.dtype.is_floating else str(item) for item in items]
        return f"{value.dtype.name}{value.shape} {' '.join(texts)}"
    return repr(value)


def outcomes(tf, make_names, expressions):
    names = {"tf": tf, "R": tf.RaggedTensor, **make_names(tf)}
    found = []
    for expression in expressions:
        try:
            found.append(described(tf, eval(expression, names)))
        except Exception as error:
            found.append(
                {"raises": [kind.__name__ for kind in type(error).__mro__], "text": str(error)[:200]}
            )
    return found


def assert_like_tensorflow(oracle, make_names, good, bad):
    """The `good` expressions give TensorFlow's results, and the `bad` raise its errors."""
    ours = outcomes(everflow, make_names, good + bad)
    theirs = oracle.run(outcomes, make_names, good + bad)
    differences = []
    for expression, got, wanted in zip(good + bad, ours, theirs, strict=True):
        if expression in bad:
            agrees = (
                isinstance(got, dict) and isinstance(wanted, dict) and wanted["raises"][0] in got["raises"]
            )
        else:
            agrees = got == wanted and not isinstance(got, dict)
        if not agrees:
            if isinstance(got, list) and isinstance(wanted, list):
                pairs = {
                    i: pair for i, pair in enumerate(zip(got, wanted, strict=False)) if pair[0] != pair[1]
                }
                got, wanted = [{i: pair[side] for i, pair in pairs.items()} for side in (0, 1)]
            differences.append(f"{expression}\n  ours: {got}\n  TensorFlow: {wanted}")
    assert not differences, "\n".join(differences)


def _with_unknown_sizes(value):
    tf = everflow
    if isinstance(value, tf.SparseTensor):
        return tf.SparseTensorSpec([None] * value.shape.rank, value.dtype)
    shape = [None, *value.shape[1:]]
    if isinstance(value, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, value.dtype, value.ragged_rank, value.row_splits.dtype)
    return tf.TensorSpec(shape, value.dtype)


def assert_traced_equals_eager(names, expression):
    """Both with the static shapes of the values, and with unknown ones."""
    tf = everflow
    used = {name: value for name, value in names.items() if name in re.findall(r"\w+", expression)}

    def function(values):
        return eval(expression, {"tf": tf, "R": tf.RaggedTensor, **values})

    def components(result):
        return described(tf, tf.nest.flatten(result, expand_composites=True))

    wanted = components(function(used))
    for signature in (None, [{name: _with_unknown_sizes(value) for name, value in used.items()}]):
        assert components(tf.function(function, signature, autograph=False)(used)) == wanted
