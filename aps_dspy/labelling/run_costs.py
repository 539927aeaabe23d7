"""What runs will cost, before any is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import dspy
from dspy.lm15 import Request

from aps_dspy.inputs.view import as_text, input_text, inputs_of
from aps_dspy.labelling.cell import Metric
from aps_dspy.labelling.probe import PlannedCall, metric_calls
from aps_dspy.spending.billing import price_of
from aps_dspy.spending.prices import Price, Prices, request_text, rough_tokens
from aps_dspy.spending.spend import ASSUMED_REPLY_TOKENS, Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL, Variant

PROMPT_TOKENS = 50
SAMPLE = 200  # The examples whose length is measured.


@dataclass(frozen=True)
class RunCosts:
    """Rough costs for one program and its examples. Each predictor is taken to make one call.

    With a `metric`, each run includes the LM calls that it makes to score the prediction.
    """

    bindings: Bindings
    examples: Sequence[dspy.Example]
    prices: Prices | None = None
    discount: float = 1
    metric: Metric | None = None
    reply_tokens: int = ASSUMED_REPLY_TOKENS  # Of the program's replies.

    @cached_property
    def metric_calls(self) -> list[PlannedCall]:
        return metric_calls(self.metric, self.examples[0]) if self.metric and self.examples else []

    @cached_property
    def calls_per_run(self) -> int:
        """Of the student. At least 1, so that a cap can be divided by it."""
        return max(self.runs("", 1).calls, 1)

    def runs(
        self, name: str, count: int, variants: Sequence[Variant] = (ORIGINAL,), replies: bool = True
    ) -> Stage:
        """The cost of running each of `variants` on `count` inputs, or without `replies` of its requests."""
        program = [call for variant in variants for call in self.calls(count, variant, replies)]
        return Stage.total(name, [*program, *self.scoring(count * len(variants), replies)])

    def calls(self, count: int, variant: Variant = ORIGINAL, replies: bool = True) -> list[Stage]:
        """One stage for each predictor that runs."""
        demos = variant.demos
        predictors, lms = self.bindings.predictors_of(variant).values(), self.bindings.lms_of(variant)
        stages = []
        for predictor, lm in zip(predictors, lms, strict=True):
            limit = reply_limit(lm, predictor.config) or self.reply_tokens
            written = min(limit, self.reply_tokens) if replies else 0
            answer = max(self._label_tokens, written if demos and demos.source == "runs" else 0)
            shown = demos.count * (self._input_tokens + answer) if demos else 0
            tokens = self._input_tokens + shown + PROMPT_TOKENS + self._fixed_tokens(predictor)
            stages.append(Stage.of("", count, tokens, written, self._price(lm)))
        if variant.prompt_request:
            stages.append(self.requests("", count, variant.prompt_request, lms[-1]))
        return stages

    def requests(self, name: str, count: int, sample: str, lm: dspy.BaseLM | None) -> Stage:
        """The cost of asking `lm` for `count` prompts, with requests about as long as `sample`."""
        return Stage.of(name, count, rough_tokens(sample), PROMPT_TOKENS, lm and price_of(lm, self.prices))

    def scoring(self, runs: int, replies: bool = True) -> list[Stage]:
        """One stage for each LM call that the metric makes."""
        stages = []
        for lm, request in self.metric_calls:
            written = min(request.config.max_tokens or ASSUMED_REPLY_TOKENS, ASSUMED_REPLY_TOKENS)
            read = rough_tokens(request_text(request))
            stages.append(Stage.of("", runs, read, written if replies else 0, price_of(lm, self.prices)))
        return stages

    def _fixed_tokens(self, predictor: dspy.Predict) -> int:
        if id(predictor) not in self._measured:
            self._measured[id(predictor)] = _fixed_tokens(predictor)
        return self._measured[id(predictor)]

    @cached_property
    def _measured(self) -> dict[int, int]:
        """A plan asks about each predictor many times."""
        return {}

    def _price(self, lm: dspy.BaseLM | None) -> Price | None:
        price = lm and price_of(lm, self.prices)
        return price and Price(price.input * self.discount, price.output * self.discount)

    @cached_property
    def _input_tokens(self) -> float:
        return fmean(rough_tokens(input_text(inputs_of(example))) for example in self.examples[:SAMPLE])

    @cached_property
    def _label_tokens(self) -> float:
        return fmean(rough_tokens(as_text(example.labels())) for example in self.examples[:SAMPLE])


def reply_limit(lm: dspy.BaseLM | None, config: dict[str, int]) -> int | None:
    """A predictor's own `config` comes before its LM's."""
    return config.get("max_tokens") or (lm.kwargs.get("max_tokens") if lm else None)


def _fixed_tokens(predictor: dspy.Predict) -> int:
    """The instructions, format and demos that go with every input."""
    adapter = dspy.settings.adapter or dspy.XMLAdapter()
    signature = predictor.signature
    inputs = {name: "x" for name, field in signature.input_fields.items() if field.annotation is str}
    if len(inputs) < len(signature.input_fields):  # There is no neutral value to format.
        return rough_tokens(f"{signature}{predictor.demos}")
    prompt = adapter.format(signature, predictor.demos, inputs)
    return rough_tokens(request_text(Request(model="any", messages=prompt.messages, system=prompt.system)))
