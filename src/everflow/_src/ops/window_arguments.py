"""Turns the arguments of the public convolution and pooling functions into op attributes."""

from __future__ import annotations

import operator
from collections.abc import Sized
from typing import Any

from everflow._src.ops.windows import DATA_FORMATS

SUBJECTS = {None: "sequences, images or volumes", 1: "sequences", 2: "images", 3: "volumes"}
"""What has each number of spatial axes, for docstrings."""


def channels_first(data_format: str | None) -> bool:
    return data_format is not None and data_format.startswith("NC")


def per_axis(name: str, value: Any, rank: int, data_format: str | None) -> tuple[int, ...]:
    """An entry for every axis, from one number, one for each spatial axis, or all of them."""
    if value is None:
        return (1,) * (rank + 2)
    try:
        entries = tuple(map(operator.index, value if isinstance(value, Sized) else [value]))  # type: ignore[call-overload]
    except TypeError:
        raise TypeError(f"`{name}` must be an integer or a list of integers, got {value!r}.") from None
    if len(entries) == rank + 2:
        return entries
    if len(entries) not in (1, rank):
        raise ValueError(f"`{name}` should be of length 1, {rank} or {rank + 2}, got {value!r}.")
    spatial = entries * (rank // len(entries))
    return (1, 1, *spatial) if channels_first(data_format) else (1, *spatial, 1)


def attributes(
    rank: int, data_format: str | None, padding: Any, explicit: bool, **sizes: Any
) -> dict[str, Any]:
    """The attributes for `rank` spatial axes. With one, they are for the 2-D op on images of one row.

    `explicit` says whether the op takes padding as a list of pairs.
    """
    attrs: dict[str, Any] = {name: per_axis(name, value, rank, data_format) for name, value in sizes.items()}
    attrs["data_format"] = data_format or DATA_FORMATS[rank][0]
    attrs["padding"] = padding.decode() if isinstance(padding, bytes) else padding
    if explicit and isinstance(padding, list | tuple):
        if len(padding) != rank + 2 or not all(isinstance(p, list | tuple) and len(p) == 2 for p in padding):
            raise ValueError(
                f"A list for `padding` must hold {rank + 2} [before, after] pairs, got {padding}."
            )
        attrs["padding"] = "EXPLICIT"
        attrs["explicit_paddings"] = tuple(operator.index(size) for pair in padding for size in pair)
    elif not isinstance(attrs["padding"], str):
        raise TypeError(f"`padding` must be 'SAME' or 'VALID' here, got {padding!r}.")
    elif padding == "EXPLICIT":
        raise ValueError("For explicit padding, pass a list of [before, after] pairs as `padding`.")

    if rank == 1:
        if attrs["data_format"] not in (*DATA_FORMATS[1], *DATA_FORMATS[2]):
            raise ValueError(f"`data_format` must be 'NWC' or 'NCW', got {data_format!r}.")
        attrs["data_format"] = DATA_FORMATS[2][channels_first(data_format)]
        attrs |= {name: (1, *attrs[name]) for name in sizes}
        if "explicit_paddings" in attrs:
            attrs["explicit_paddings"] = (0, 0, *attrs["explicit_paddings"])
    return attrs


def row_axis(data_format: str | None) -> int:
    """Where a sequence gets the axis of length one that makes it an image, counted from the end."""
    return -2 if channels_first(data_format) else -3


def spatial_rank(name: str, rank: int | None) -> int:
    """The number of spatial axes of the tensor `name`, which has two others."""
    if rank is None or rank - 2 not in DATA_FORMATS:
        raise ValueError(f"`{name}` must be known to have 3, 4 or 5 dimensions, got {rank}.")
    return rank - 2


def check_not_both(strides: tuple[int, ...], dilations: tuple[int, ...]) -> None:
    if max(strides) > 1 and max(dilations) > 1:
        raise ValueError(
            f"Strides and dilations cannot both be greater than 1, got {list(strides)} and {list(dilations)}."
        )
