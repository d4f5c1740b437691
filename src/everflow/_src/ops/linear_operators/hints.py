"""What is promised of an operator. Each hint is True, False, or None where nothing is known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

HINTS = ("is_non_singular", "is_self_adjoint", "is_positive_definite", "is_square")

Hint = bool | None

_WORDS = {
    "is_non_singular": ("singular", "non-singular"),
    "is_self_adjoint": ("not self-adjoint", "self-adjoint"),
    "is_positive_definite": ("not positive definite", "positive definite"),
    "is_square": ("non-square", "square"),
}


def settled(subject: str, hint: str, given: Hint, implied: Hint) -> Hint:
    """What follows from the structure if anything does, which the user's hint may not contradict."""
    if implied is None:
        return given
    if given is not None and bool(given) != bool(implied):
        raise ValueError(f"{subject} is always {_WORDS[hint][bool(implied)]}, but {hint}={given} was given.")
    return implied


def described(scope: Mapping[str, Any], subject: str = "", **implied: Hint) -> dict[str, Any]:
    """The base constructor's keywords, from the `locals()` of a constructor that has made no others."""
    parameters = {key: value for key, value in scope.items() if key not in ("self", "__class__")}
    hints = {hint: settled(subject, hint, parameters[hint], implied.get(hint)) for hint in HINTS}
    return {**hints, "name": parameters["name"], "parameters": parameters}


def hints_of(operator: Any) -> dict[str, Any]:
    return {hint: getattr(operator, hint) for hint in HINTS}


def shared(operators: Iterable[Any], *hints: str) -> dict[str, Any]:
    """True for each of the hints that all the operators have."""
    return {hint: all(getattr(operator, hint) for operator in operators) or None for hint in hints}


def all_of(hints: Iterable[Hint]) -> Hint:
    """Conjunction in three values."""
    values = set(hints)
    return False if False in values else None if None in values else True


def product_hints(left: Any, right: Any) -> dict[str, Any]:
    """For the product of any two operators, or of one with the other's inverse."""
    if left.is_square and right.is_square:
        return {"is_square": True, "is_non_singular": all_of([left.is_non_singular, right.is_non_singular])}
    if left.is_square is None or right.is_square is None:
        return {}
    is_square = False if left.is_square or right.is_square else left.range_dimension == right.domain_dimension
    return dict.fromkeys(HINTS, False) if is_square is False else {"is_square": is_square}


def commuting_hints(left: Any, right: Any) -> dict[str, Any]:
    """As `product_hints`, for square operators that commute."""
    symmetries = {left.is_self_adjoint, right.is_self_adjoint}
    is_positive = symmetries == {True} and left.is_positive_definite and right.is_positive_definite
    return product_hints(left, right) | {
        "is_self_adjoint": all_of(symmetries) if True in symmetries else None,
        "is_positive_definite": is_positive or None,
    }
