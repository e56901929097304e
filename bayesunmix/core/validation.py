"""Validation of scalar arguments. This module does not import NumPy, so that `--help` can use it."""

from collections.abc import Collection
from numbers import Integral

from bayesunmix.core.errors import InputError


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an `int`. Raises `InputError` unless it is an integer in [minimum, maximum]."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        integer = int(value)
        if minimum <= integer and (maximum is None or integer <= maximum):
            return integer
    expected = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    raise InputError(f"{name} is {value!r}; expected an integer {expected}")


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(choices)}")
