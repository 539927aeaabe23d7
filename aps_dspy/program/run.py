"""One input's way through a selector: the attempts that the policy asks for, and the prediction that wins."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from aps_dspy.answers.records import FieldVote
from aps_dspy.program.attempt import Attempt
from aps_dspy.program.details import Details, Failure
from aps_dspy.program.fallback import down_with
from aps_dspy.program.state import Selection
from aps_dspy.program.streaming import HeldStream
from aps_dspy.proposers.per_input import with_written_prompt
from aps_dspy.spending.faults import is_fatal, without_secrets
from aps_dspy.spending.spend import total_dollars
from aps_dspy.variants.bindings import Bindings

logger = logging.getLogger(__name__)


class SelectorRun:
    """Drive it with `while attempts := run.next()`, running each inside `listening`. Then take `result`."""

    def __init__(self, selection: Selection, bindings: Bindings, inputs: dict[str, Any]) -> None:
        self.selection, self.bindings, self.inputs = selection, bindings, inputs
        self.policy = selection.require_policy()
        self.cascade = self.policy.cascade(bindings.view.text(inputs))
        self.field_vote = FieldVote.of(selection.reader, bindings.student) if self.policy.by_field else None
        self.attempts: dict[int, Attempt] = {}  # By the variant's place in the policy.
        self.votes: dict[int, str | None] = {}
        self.down: set[int] = set()  # The variants that are passed over for this input.

    def next(self) -> list[Attempt]:
        """Count the attempts so far, and give those to make now. They may run at the same time."""
        for index, attempt in self.attempts.items():
            if index not in self.votes:
                self._count(index, attempt)
        batch = {
            index: Attempt(self.policy.variants[index], self.selection.prices)
            for index in self.cascade.next()
        }
        self.attempts |= batch
        return list(batch.values())

    @contextmanager
    def listening(self, attempt: Attempt) -> Iterator[None]:
        """Inside the block, calls, traces, streamed text and an error all go to `attempt`."""
        settings: dict[str, Any] = {"callbacks": [*dspy.settings.callbacks, attempt], "trace": attempt.trace}
        if stream := dspy.settings.send_stream:
            attempt.stream = attempt.stream or HeldStream(stream, live=self.policy.k == 1)
            settings["send_stream"] = attempt.stream
        try:
            with dspy.context(**settings):
                yield
        except Exception as error:
            attempt.error = error

    def write_prompt(self, attempt: Attempt) -> None:
        """For a variant whose prompt is written for each input."""
        with self.listening(attempt), dspy.context(send_stream=None):
            attempt.variant = with_written_prompt(attempt.variant, self.bindings, self.inputs)

    @cached_property
    def winner(self) -> Attempt:
        """If every vote abstained, the best-ranked attempt that has a prediction stands."""
        if self.field_vote and self._has_prediction:
            return self._merged(self.field_vote)
        ranked = [self.attempts[self.cascade.winner], *self.attempts.values()]
        return next((attempt for attempt in ranked if not attempt.error), ranked[0])

    def result(self) -> Any:
        winner = self.winner
        # Only the winner's steps led to the answer, so only they may become demos or feedback.
        if (trace := dspy.settings.trace) is not None and dspy.settings.max_trace_size > 0:
            trace.extend(winner.trace)
            del trace[: -dspy.settings.max_trace_size]
        if winner.error:
            raise winner.error
        if isinstance(winner.prediction, dspy.Example):
            # Plain assignment would add an output field.
            object.__setattr__(winner.prediction, "aps", self._details(winner))
        return winner.prediction

    def _merged(self, vote: FieldVote) -> Attempt:
        voters = [attempt for attempt in self.attempts.values() if not attempt.error]
        merge = vote.merge([voter.prediction for voter in voters])
        nearest = voters[merge.place]
        return Attempt(nearest.variant, {}, merge.prediction, merged=True) if merge.is_new else nearest

    def _count(self, index: int, attempt: Attempt) -> None:
        error, reader = attempt.error, self.field_vote or self.selection.reader
        self.votes[index] = None if error else reader.read(attempt.prediction, self.inputs)
        if error and self._passed_over(index, attempt, error):
            logger.warning("The variant %s failed, and is passed over: %s", *self._failure(attempt))
            return
        if error and is_fatal(error) and not (self.down and self._has_prediction):
            raise error
        if error and len(self.policy.variants) > 1:
            logger.warning("The variant %s failed: %s", *self._failure(attempt))
        self.cascade.record(index, self.votes[index])

    def _passed_over(self, index: int, attempt: Attempt, error: Exception) -> bool:
        """Give a failed variant's place to the next best on another model or program, if there is one."""
        # An unreadable reply is a wrong answer, as in training. And streamed text can't be taken back.
        if isinstance(error, AdapterParseError) or (attempt.stream and attempt.stream.has_sent_text):
            return False
        down = self.down | down_with(attempt, self.policy.variants, self.bindings)
        if len(down) == len(self.policy.variants):
            return False
        self.down = down
        self.cascade.fail(index, down)
        return True

    @property
    def _has_prediction(self) -> bool:
        return any(not attempt.error for attempt in self.attempts.values())

    def _failure(self, attempt: Attempt) -> Failure:
        lms = filter(None, self.bindings.lms_of(attempt.variant))
        return Failure(
            attempt.variant, without_secrets(f"{type(attempt.error).__name__}: {attempt.error}", lms)
        )

    def _details(self, winner: Attempt) -> Details:
        attempts = list(self.attempts.values())
        return Details(
            variant=winner.variant,
            variants=[attempt.variant for attempt in attempts],
            votes=[self.votes[index] for index in self.attempts],
            calls=sum(attempt.calls for attempt in attempts),
            dollars=total_dollars([attempt.dollars for attempt in attempts]),
            confidence=self.cascade.confidence,
            failures=[self._failure(attempt) for attempt in attempts if attempt.error],
            merged=winner.merged,
        )
