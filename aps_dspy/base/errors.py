"""Mistakes that a user can mend, each told in one line."""

from typing import Any


class APSError(ValueError):
    """A setting, file or program that cannot be used. The message names the cause."""


def require_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise APSError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_dollar_cap(max_dollars: float | None) -> None:
    if max_dollars is not None and not max_dollars > 0:
        raise APSError(f"max_dollars must be above zero, not {max_dollars!r}.")
