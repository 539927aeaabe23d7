"""Where a comparison stands in a grid, and the folder that it gets there."""

import re
from pathlib import Path
from typing import NamedTuple

from aps_dspy.base.storage import digest

LONGEST_NAME = 60
HASH_CHARACTERS = 8


class Place(NamedTuple):
    """The names of one data set and one model."""

    data: str
    model: str

    @property
    def folder(self) -> Path:
        """Relative. It depends on these two names alone, so a grid that grows finds its earlier folders."""
        return Path(_folder_name(self.data), _folder_name(self.model))

    def __str__(self) -> str:
        return f"{self.data} on {self.model}"


def _folder_name(name: str) -> str:
    """A name that is not safe on every file system is simplified, and a hash keeps it distinct."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:LONGEST_NAME]
    return name if safe == name else f"{safe}-{digest(name)[:HASH_CHARACTERS]}".lstrip("-")
