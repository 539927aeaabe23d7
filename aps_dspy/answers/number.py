"""The number that a reply gives as its final answer."""

import re
from decimal import Decimal


def extract_number(reply: str | None, question: str | None = None) -> str | None:
    found = re.findall(r"(?<![\w)])-?[0-9]{1,20}(?:\.[0-9]{1,6})?", (reply or "").replace(",", ""))
    return f"{Decimal(found[-1]).normalize():f}" if found else None
