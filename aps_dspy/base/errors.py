"""Mistakes that a user can mend, each told in one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class APSError(ValueError):
    """A setting, file or program that cannot be used. The message names the cause."""


class TooFewCalls(APSError):
    """`max_calls` is below what a method needs to learn anything."""


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Makes a refusal begin with where it arose."""
    try:
        yield
    except APSError as error:
        error.args = (f"{place}: {error}",)
        raise


def require_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise APSError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_dollar_cap(max_dollars: float | None) -> None:
    if max_dollars is not None and not max_dollars > 0:
        raise APSError(f"max_dollars must be above zero, not {max_dollars!r}.")
