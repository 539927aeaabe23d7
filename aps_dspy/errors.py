"""Mistakes that a user can mend, each told in one line."""


class APSError(ValueError):
    """A setting, file or program that cannot be used. The message names the cause."""
