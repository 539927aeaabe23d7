"""The option that a reply gives as its final answer."""

import re
from collections.abc import Sequence


def extract_choice(reply: str | None, options: Sequence[str] | None = None) -> str | None:
    found = re.findall(r"\b[A-E]\b|(?<=\()[a-e](?=\))", reply or "")
    return found[-1].upper() if found else None
