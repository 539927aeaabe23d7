"""One input's vote while a selector runs: the student's attempts, and the prediction that wins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback

from aps_dspy.answers.reader import AnswerReader
from aps_dspy.dspy_internals import build_request, response_text
from aps_dspy.inputs.text import input_text
from aps_dspy.proposers.cleaning import instruction_in
from aps_dspy.proposers.generate import room
from aps_dspy.selection import Policy
from aps_dspy.student.listening import Listening
from aps_dspy.variants.applying import with_prompt


@dataclass(frozen=True)
class Details:
    """A prediction's `.aps`. `votes[i]` is the answer under `prompts[i]`; None abstained."""

    prompt: str  # The one whose prediction was returned.
    prompts: list[str]
    votes: list[str | None]
    calls: int


@dataclass
class Attempt(BaseCallback):
    prediction: Any = None
    error: Exception | None = None
    trace: list[Any] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self.calls.append(call_id)


class Vote:
    def __init__(
        self, program: dspy.Module, policy: Policy, reader: AnswerReader, inputs: dict[str, Any]
    ) -> None:
        self.program, self.policy, self.reader, self.inputs = program, policy, reader, inputs
        self.prompts = (
            [self._written_prompt(policy.prompt_request)] if policy.prompt_request else policy.prompts
        )
        self.cascade = policy.cascade(input_text(inputs))
        self.attempts: dict[int, Attempt] = {}

    def next(self) -> list[int]:
        """Count the attempts so far, and name the prompts to ask now."""
        for index, attempt in self.attempts.items():
            if index not in self.cascade.answers:
                self.cascade.record(
                    index, None if attempt.error else self.reader.read(attempt.prediction, self.inputs)
                )
        batch = self.cascade.next()
        self.attempts.update({index: Attempt() for index in batch})
        return batch

    @contextmanager
    def asking(self, index: int) -> Iterator[Attempt]:
        attempt, temperature = self.attempts[index], self.policy.temperature
        sample = self.policy.seed * len(self.prompts) + index
        sampling = temperature and {"temperature": temperature, "rollout_id": sample}
        callbacks = Listening(attempt)
        with with_prompt(
            self.program, self.prompts[index], callbacks=callbacks, trace=attempt.trace, aps_sampling=sampling
        ):
            try:
                yield attempt
            except Exception as error:
                attempt.error = error

    def result(self) -> Any:
        # If every vote abstained, the best-ranked attempt that has a prediction stands.
        ranked = [self.cascade.winner, *(index for index in self.cascade.order if index in self.attempts)]
        index = next((index for index in ranked if not self.attempts[index].error), ranked[0])
        winner = self.attempts[index]
        # Only the winner's steps led to the answer, so only they may become demos or feedback.
        if (trace := dspy.settings.trace) is not None and dspy.settings.max_trace_size > 0:
            trace.extend(winner.trace)
            del trace[: -dspy.settings.max_trace_size]
        if winner.error:
            raise winner.error
        if isinstance(winner.prediction, dspy.Example):
            details = Details(
                prompt=self.prompts[index],
                prompts=[self.prompts[asked] for asked in self.attempts],
                votes=[self.cascade.answers[asked] for asked in self.attempts],
                calls=sum(len(a.calls) for a in self.attempts.values()) + bool(self.policy.prompt_request),
            )
            object.__setattr__(
                winner.prediction, "aps", details
            )  # Plain assignment would add an output field.
        return winner.prediction

    def _written_prompt(self, request: str) -> str:
        lm = self.program.predictors()[-1].lm or dspy.settings.lm
        response = lm(build_request(lm, f"{request}\n\nInput: {input_text(self.inputs)}", room(lm)))
        return instruction_in(response_text(response) or "")
