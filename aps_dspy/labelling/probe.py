"""Count the LM calls that a program and its metric would make, without making any."""

from contextlib import suppress
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback

from aps_dspy.inputs.text import inputs_of
from aps_dspy.labelling.cell import Metric
from aps_dspy.spending.ledger import Stop
from aps_dspy.student.function import call


def calls_made(program: dspy.Module, example: dspy.Example, metric: Metric) -> int:
    """Every predictor is answered with the example's labels. Counting ends at two."""
    calls = 0

    def adapter(lm: Any, lm_kwargs: dict[str, Any], signature: Any, **request: Any) -> list[dict[str, Any]]:
        nonlocal calls
        calls += lm_kwargs.get("n") or lm.kwargs.get("n") or 1
        if calls > 1:
            raise Stop
        return [{name: example.get(name, "") for name in signature.output_fields}]

    class Direct(BaseCallback):
        def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
            nonlocal calls
            calls += 1
            raise Stop

    # The made-up reply may well break the program. Only the count matters.
    with dspy.context(adapter=adapter, callbacks=[Direct()], trace=[]), suppress(Exception, Stop):
        metric(example, call(program, **inputs_of(example)))
    return calls
