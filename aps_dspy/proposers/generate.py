"""Ask the generator for one prompt a request, and ask again for those that were unusable or repeats."""

from collections.abc import Sequence
from typing import NamedTuple

from aps_dspy.proposers.cleaning import instruction_in, repeats
from aps_dspy.proposers.meta_prompts import STYLES
from aps_dspy.proposers.writer import Ask

ROUNDS = 3


class PromptRequest(NamedTuple):
    """A request for one prompt, and the text to put after the instruction that comes back."""

    request: str
    ending: str = ""


def generate(ask: Ask, orders: Sequence[PromptRequest], encoder: str, spare_calls: int) -> list[str]:
    """Distinct prompts, in the order of their requests. Retries take at most `spare_calls`."""
    written: dict[int, str] = {}
    open_orders = list(range(len(orders)))
    for draw in range(ROUNDS):
        for index, reply in zip(
            open_orders, ask([orders[i].request for i in open_orders], draw), strict=False
        ):
            if (text := instruction_in(reply)) and not repeats(text, list(written.values()), encoder):
                written[index] = text
        open_orders = [index for index in open_orders if index not in written][: max(spare_calls, 0)]
        spare_calls -= len(open_orders)
    prompts = [f"{written[index]} {orders[index].ending}".strip() for index in sorted(written)]
    # Inputs of one kind get much the same description from every cluster. An ending alone still differs.
    used = {orders[index].ending for index in written}
    unused = [style.ending for style in STYLES if style.ending not in used and any(o.ending for o in orders)]
    return (prompts + unused)[: len(orders)]
