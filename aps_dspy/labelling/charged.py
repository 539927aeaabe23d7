"""From the bills for a run's replies to the costs in its outcome."""

from collections.abc import Sequence
from dataclasses import replace

from aps_dspy.outcomes.bill import Bill
from aps_dspy.outcomes.outcome import Outcome, Usage
from aps_dspy.spending.billing import Charge
from aps_dspy.spending.spend import total_dollars


def charged(outcome: Outcome, charges: Sequence[Charge]) -> Outcome:
    """The outcome with the calls, tokens, dollars and seconds of these charges."""
    by_model: dict[str, list[Charge]] = {}
    for charge in charges:
        if charge.model:  # A request that was refused has no bill.
            by_model.setdefault(charge.model, []).append(charge)
    usage, bills = tuple(map(_usage, by_model.values())), tuple(map(_bill, by_model.values()))
    times = [charge.seconds for charge in charges]
    return replace(
        outcome,
        calls=len(charges),
        input_tokens=sum(used.input_tokens for used in usage),
        output_tokens=sum(used.output_tokens for used in usage),
        dollars=total_dollars([bill.dollars for bill in bills]),
        seconds=None if None in times else sum(filter(None, times), 0.0),
        usage=usage,
        bills=bills,
    )


def _usage(charges: Sequence[Charge]) -> Usage:
    return Usage(
        charges[0].model,
        sum(charge.input_tokens for charge in charges),
        sum(charge.output_tokens for charge in charges),
    )


def _bill(charges: Sequence[Charge]) -> Bill:
    price = charges[0].own_price
    return Bill(
        total_dollars([charge.dollars for charge in charges]),
        price and (price.input, price.output),
        sum(charge.cache_reads for charge in charges),
        sum(charge.cache_writes for charge in charges),
        sum(charge.cache_saving for charge in charges),
    )
