"""The text that `tf.print` and `tf.strings.format` show for a ragged tensor."""

from __future__ import annotations

from typing import Any

import everflow as tf
from everflow._src.core import dtypes
from everflow._src.ops.ragged import partition as rows
from everflow._src.ops.ragged.indexing import boolean_mask


def _listed(items: Any, summarize: int) -> Any:
    """A string for each row of a ragged matrix of strings."""
    if summarize > 0:
        partition = items._partition
        places = partition.positions()
        hidden = (places >= summarize) & (
            places < tf.gather(partition.lengths(), partition.rowids()) - summarize
        )
        items = items.with_values(tf.where(hidden, "...", items.values))
        items = boolean_mask(items, items.with_values(~hidden | tf.equal(places, summarize)))
    return "[" + tf.strings.reduce_join(items, 1, separator=", ") + "]"


def summary(ragged: Any, summarize: int) -> Any:
    """Nested lists, with the first and last `summarize` items of each, or all of them for -1."""
    dtype = ragged.row_splits.dtype
    ragged = rows.with_ragged_rank(ragged, rows.rank_of(ragged, "Printing a ragged tensor") - 1, dtype)
    if ragged.dtype is dtypes.string:
        texts = "'" + tf.strings.regex_replace(ragged.flat_values, r"(['\\])", r"\\\1") + "'"
    else:
        texts = tf.strings.as_string(ragged.flat_values)
    for partition in [*reversed(ragged._partitions), rows.from_uniform(ragged.nrows(), tf.ones([], dtype))]:
        texts = _listed(rows.nested(texts, [partition]), summarize)
    return texts[0]
