"""The calls of one run of the user's program."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from aps_dspy.base.storage import digest
from aps_dspy.spending.ledger import Charge
from aps_dspy.variants.call import current_call


@dataclass
class Run:
    input_id: str = ""
    variant_key: str = ""
    charges: list[Charge] = field(default_factory=list)
    cut_off: bool = False
    failure: BaseException | None = None  # Kept here because the program may swallow it.
    _asked: Counter[str] = field(default_factory=Counter)

    def key(self, *question: Any) -> str:
        """Where the journal keeps an answer. Asking the same thing twice gets two entries."""
        call = current_call()  # The program may be a selector, which applies variants of its own.
        key = digest(self.input_id, call.variant.key if call else self.variant_key, *question)
        self._asked[key] += 1
        return f"{key}-{self._asked[key]}"

    def add(self, charge: Charge, cut_off: bool = False) -> None:
        self.charges.append(charge)
        self.cut_off |= cut_off

    def __deepcopy__(self, memo: dict[int, Any]) -> "Run":
        return self
