"""What one compile works on: a prepared copy of the student, its examples and its models."""

import random
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import dspy
from dspy.lm15 import Request

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError
from aps_dspy.inputs.text import input_id, input_text, inputs_of
from aps_dspy.proposers.meta_prompts import TaskDescription
from aps_dspy.spending.estimate import ASSUMED_REPLY_TOKENS, Stage
from aps_dspy.spending.prices import Price, Prices, price_of, request_text, rough_tokens
from aps_dspy.student.signatures import signatures
from aps_dspy.variants.applying import own_instructions, prompted

PROMPT_TOKENS = 50


@dataclass(frozen=True)
class Task:
    program: dspy.Module
    trainset: list[dspy.Example]  # Shuffled, so that any leading part is a random sample.
    valset: list[dspy.Example]
    reader: AnswerReader
    solvers: list[dspy.BaseLM | None]  # One for each predictor.
    generator: dspy.BaseLM | None
    prices: Prices | None = None
    discount: float = 1

    @property
    def calls_per_run(self) -> int:
        return len(self.solvers)

    @cached_property
    def description(self) -> TaskDescription:
        predictors = dict(self.program.named_predictors())
        texts = (own_instructions(predictors[name].signature) for name in prompted(self.program))
        outputs = {name for signature in signatures(self.program) for name in signature.output_fields}
        return TaskDescription("\n".join(dict.fromkeys(filter(None, texts))), frozenset(outputs))

    def runs(self, name: str, count: int, replies: bool = True, first_only: bool = False) -> Stage:
        """The cost of running the program `count` times, or only its first predictor."""
        read = fmean(rough_tokens(input_text(inputs_of(example))) for example in self.trainset[:200])
        stages = []
        for predictor, lm in zip(self.program.predictors(), self.solvers, strict=True):
            price = lm and price_of(lm, self.prices)
            price = price and Price(price.input * self.discount, price.output * self.discount)
            tokens = read + _fixed_tokens(predictor) + PROMPT_TOKENS
            stages.append(Stage.of(name, count, tokens, replies * _reply_tokens(lm, predictor.config), price))
        return Stage.total(name, stages[:1] if first_only else stages)

    def requests(self, name: str, count: int, sample: str) -> Stage:
        """The cost of `count` requests to the generator, each about as long as `sample`."""
        price = self.generator and price_of(self.generator, self.prices)
        return Stage.of(name, count, rough_tokens(sample), PROMPT_TOKENS, price)


def checked(examples: Iterable[dspy.Example], name: str) -> list[dspy.Example]:
    """Refuse examples that can't be run."""
    rows = list(examples)
    for number, example in enumerate(rows):
        if not isinstance(example, dspy.Example):
            raise APSError(f"{name}[{number}] is a {type(example).__name__}, not a dspy.Example.")
        if not example._input_keys:
            raise APSError(f"{name}[{number}] has no input keys. Call .with_inputs(...) on every example.")
        if absent := sorted(set(example._input_keys) - set(example.keys())):
            raise APSError(f"{name}[{number}] names {absent[0]!r} as an input but has no such field.")
    return rows


def warn_of_flaws(examples: Sequence[dspy.Example], name: str) -> None:
    blank = sum(
        any(v is None or (isinstance(v, str) and not v.strip()) for v in e.labels().values())
        for e in examples
    )
    repeated = len(examples) - len({input_id(example) for example in examples})
    if blank:
        warnings.warn(f"{blank} of {len(examples)} {name} examples have an empty answer.", stacklevel=5)
    if repeated:
        warnings.warn(f"{repeated} of {len(examples)} {name} examples repeat an earlier input.", stacklevel=5)


def shuffled(examples: Sequence[dspy.Example], seed: int) -> list[dspy.Example]:
    return random.Random(seed).sample(list(examples), len(examples))


def hold_out(examples: Sequence[dspy.Example], share: float) -> set[int]:
    """The places of a fixed random share of the examples. Repeats of an input stay together."""
    names = list(map(input_id, examples))
    distinct = list(dict.fromkeys(names))
    chosen = set(random.Random(0).sample(distinct, round(share * len(distinct))))
    return {place for place, name in enumerate(names) if name in chosen}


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


def _reply_tokens(lm: dspy.BaseLM | None, config: dict[str, int]) -> int:
    return min(reply_limit(lm, config) or ASSUMED_REPLY_TOKENS, ASSUMED_REPLY_TOKENS)
