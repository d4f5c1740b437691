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
    used = _used(names, expression)

    def function(values):
        return eval(expression, {"tf": tf, "R": tf.RaggedTensor, **values})

    def components(result):
        return described(tf, tf.nest.flatten(result, expand_composites=True))

    wanted = components(function(used))
    for signature in (None, [{name: _with_unknown_sizes(value) for name, value in used.items()}]):
        assert components(tf.function(function, signature, autograph=False)(used)) == wanted


def _used(names, expression):
    return {name: value for name, value in names.items() if name in re.findall(r"\w+", expression)}


def _save(tf, make_names, expressions, folder):
    """Stores a function for each expression, and gives the components of its result."""
    names, model, results = make_names(tf), tf.Module(), []
    for index, expression in enumerate(expressions):

        def function(values, expression=expression):
            result = eval(expression, {"tf": tf, "R": tf.RaggedTensor, **values})
            return [x for x in tf.nest.flatten(result, expand_composites=True) if tf.is_tensor(x)]

        traced = tf.function(function, autograph=False)
        results.append(described(tf, traced(_used(names, expression))))
        setattr(model, f"f{index}", traced)
    tf.saved_model.save(model, folder)
    return results


def _load(tf, make_names, expressions, folder):
    names, model, results = make_names(tf), tf.saved_model.load(folder), []
    for index, expression in enumerate(expressions):
        try:
            results.append(described(tf, getattr(model, f"f{index}")(_used(names, expression))))
        except Exception as error:
            results.append(f"{type(error).__name__}: {error}")
    return results


def assert_stored_both_ways(oracle, make_names, expressions, folder):
    """What either runtime saves gives the same results in the other."""
    ours, theirs = ((make_names, expressions, str(folder / name)) for name in ("ours", "theirs"))
    saved = _save(everflow, *ours) + oracle.run(_save, *theirs)
    loaded = oracle.run(_load, *ours) + _load(everflow, *theirs)
    rows = zip(expressions * 2, saved, loaded, strict=True)
    differences = [f"{text}\n  saved: {a}\n  loaded: {b}" for text, a, b in rows if a != b]
    assert not differences, "\n".join(differences)
