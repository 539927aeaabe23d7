"""Which differences between two answers their metric ignores, as plain data that a selector can keep."""

from typing import Any

from pydantic import field_validator

from aps_dspy.answers.differences import DIFFERENCES
from aps_dspy.base.values import Frozen

ITEMS = "[]"  # The name of the part that stands for every item of a list.


class Agreement(Frozen):
    """Two answers agree if they are equal apart from these differences.

    Attributes:
        ignored: Names in `DIFFERENCES`. They hold for this value, and for each part that has no entry.
        parts: For a record's fields by name, and for a list's `ITEMS`.
    """

    ignored: tuple[str, ...] = ()
    parts: dict[str, "Agreement"] = {}

    def of(self, name: object) -> "Agreement":
        """That of one part."""
        return self.parts.get(str(name), Agreement(ignored=self.ignored)) if self.parts else self

    def folded(self, data: Any) -> Any:
        """JSON data in a form that is the same for answers that agree."""
        if isinstance(data, dict):
            return {name: self.of(name).folded(data[name]) for name in sorted(data)}
        if isinstance(data, list):
            data = list(map(self.of(ITEMS).folded, data))
        for difference in map(DIFFERENCES.__getitem__, self.ignored):
            if type(data) is difference.of:
                data = difference.fold(data)
        return data

    @field_validator("ignored")
    @classmethod
    def _in_folding_order(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(names) - DIFFERENCES.keys():
            raise ValueError(f"{min(unknown)!r} is no known difference")
        return tuple(name for name in DIFFERENCES if name in names)
