"""Numbers and switches that are set by environment variables."""

import math
import os
from collections.abc import Mapping

from everflow._src.core import errors

_SWITCHES = {"1": True, "true": True, "0": False, "false": False}


def number(name: str, default: float, least: float = 0, variables: Mapping[str, str] = os.environ) -> float:
    text = variables.get(name)
    try:
        value = float(text or default)
    except ValueError:
        value = math.nan
    if not least <= value < math.inf:
        message = f"{name} must be a number, {least} or more, got {text!r}."
        raise errors.fail(errors.InvalidArgumentError, message)
    return value


def switch(name: str, default: bool, variables: Mapping[str, str] = os.environ) -> bool:
    text = variables.get(name)
    if text and text.lower() not in _SWITCHES:
        raise errors.fail(errors.InvalidArgumentError, f"{name} must be 0, 1, true or false, got {text!r}.")
    return _SWITCHES[text.lower()] if text else default
