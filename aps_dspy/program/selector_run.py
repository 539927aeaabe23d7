"""One input's way through a selector: the attempts that the policy asks for, and the prediction that wins."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import dspy
import numpy as np

from aps_dspy.answers.certainty import certainty_of
from aps_dspy.answers.field_vote import FieldVote
from aps_dspy.base.values import Mask
from aps_dspy.labelling.cell import passed_over
from aps_dspy.program.attempt import Attempt, Details, Failure, HeldStream
from aps_dspy.program.fallback import sharing_a_server
from aps_dspy.program.state import SelectorState
from aps_dspy.proposers.writer import with_written_prompt
from aps_dspy.selection.cascade import failing_with, passing_over
from aps_dspy.spending.faults import EmptyReplyError, is_fatal, is_outage, without_secrets
from aps_dspy.spending.interception import watching
from aps_dspy.spending.logprobs import WANTS_LOGPROBS
from aps_dspy.spending.serving import ServedCalls
from aps_dspy.spending.spend import total_dollars
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.student import holds_tools

logger = logging.getLogger(__name__)


class SelectorRun:
    """Drive it with `while attempts := run.next()`, running each inside `listening`. Then take `result`."""

    def __init__(self, selection: SelectorState, bindings: Bindings, inputs: dict[str, Any]) -> None:
        self.selection, self.bindings, self.inputs = selection, bindings, inputs
        self.policy = selection.require_policy()
        self._started, text = time.perf_counter(), bindings.view.text(inputs)
        self.cascade, self.is_strange = self.policy.cascade(text), selection.is_strange(text)
        self._local = self.policy.is_local
        if self.is_strange and self.policy.asks_classifier:
            self.cascade.record(int(self._local.argmax()), None)
        self.field_vote = FieldVote.of(selection.reader, bindings.student) if self.policy.by_field else None
        self.attempts: list[Attempt] = []
        self.failures: list[Failure] = []
        self._counted = 0
        self._metered = dspy.settings.get("aps_run")
        # While a selector is being measured, a passing fault is waited out, since it says nothing of it.
        self._may_hurry = self._metered is None or self._metered.serving
        self._put_off = np.zeros(len(self.policy.variants), dtype=bool)  # Passed over without a full try.
        self._down = self._put_off.copy()  # Passed over for having failed.

    def next(self) -> list[Attempt]:
        """Count the attempts so far, and give those to make now. They may run at the same time."""
        # Answers come first, since a variant that has answered keeps its place whatever else fails.
        for attempt in sorted(self.attempts[self._counted :], key=lambda attempt: bool(attempt.error)):
            self._count(attempt)
        self._counted = len(self.attempts)
        batch = self._next_awake()
        if not batch and not self._has_prediction and self._put_off.any() and self._may_hurry:
            self._may_hurry = False  # The stand-ins have failed too, so the others get a full try after all.
            self.cascade.answers.clear()
            self.cascade.passed = ~self._put_off
            batch = self.cascade.next()
        self.attempts += map(self._attempt, batch)
        return self.attempts[self._counted :]

    @contextmanager
    def listening(self, attempt: Attempt) -> Iterator[None]:
        """Inside the block, calls, traces, streamed text and an error all go to `attempt`."""
        odds = self.policy.voting.certainty.get(attempt.index)
        settings: dict[str, Any] = {"trace": attempt.trace, WANTS_LOGPROBS: bool(odds and odds.from_tokens)}
        if stream := dspy.settings.send_stream:
            attempt.stream = attempt.stream or HeldStream(stream, live=self.policy.k == 1)
            settings["send_stream"] = attempt.stream
        try:
            with watching(attempt.calls), dspy.context(**settings):
                yield
        except Exception as error:
            attempt.error = error
        else:
            if not attempt.calls.last_reply:  # An answer that rests on no reply is the program's apology.
                attempt.error = attempt.calls.failure

    def write_prompt(self, attempt: Attempt) -> None:
        """For a variant whose prompt is written for each input."""
        with self.listening(attempt), dspy.context(send_stream=None):
            attempt.variant = with_written_prompt(attempt.variant, self.bindings, self.inputs)

    @cached_property
    def winner(self) -> Attempt:
        """If every vote abstained, the best-ranked prediction stands, or else an apology."""
        if self.field_vote and self._has_prediction:
            return self._merged(self.field_vote)
        leader = self.cascade.winner
        ranked = sorted(self.attempts, key=lambda one: one.index != leader or bool(one.error))
        return min(ranked, key=lambda one: 0 if not one.error else 1 if one.prediction is not None else 2)

    def result(self) -> Any:
        winner = self.winner
        # Only the winner's steps led to the answer, so only they may become demos or feedback.
        if (trace := dspy.settings.trace) is not None and dspy.settings.max_trace_size > 0:
            trace.extend(winner.trace)
            del trace[: -dspy.settings.max_trace_size]
        if winner.error and winner.prediction is None:
            raise winner.error
        if self._metered and self._metered.serving and not winner.error:
            self._metered.recover()
        if isinstance(winner.prediction, dspy.Example):
            # Plain assignment would add an output field.
            object.__setattr__(winner.prediction, "aps", self._details(winner))
        return winner.prediction

    def _next_awake(self) -> list[int]:
        """The variants to ask now, once those that are resting have been passed over."""
        awake = set()
        while batch := self.cascade.next():
            for index in batch:
                variant = self.policy.variants[index]
                if variant.source in awake or not self._has_stand_in(index):
                    continue
                if excuse := self.selection.rests.excuse(variant.source):
                    self.failures.append(Failure(variant, f"Not asked, since it has been failing: {excuse}"))
                    self._pass_over(index, failing_with(index, "model", self.policy.variants), put_off=True)
                    break
                awake.add(variant.source)
            else:
                break
        return batch

    def _attempt(self, index: int) -> Attempt:
        variant, calls = self.policy.variants[index], ServedCalls(self.selection.prices)
        if self._has_stand_in(index):
            calls.has_stand_in, calls.deadline = True, self.selection.deadlines.get(variant.source)
            calls.holds_tools = holds_tools(self.bindings.program_of(variant))
        return Attempt(index, variant, calls)

    def _has_stand_in(self, index: int) -> bool:
        """Whether a variant on another model could take this one's place at once."""
        variants = self.policy.variants
        others = ~self.cascade.passed & ~failing_with(index, "model", variants)
        others[list(self.policy.openers)] = False  # They have been asked already, and were not sure.
        if not (self._may_hurry and others.any()):
            return False
        lms = self.bindings.lms_of(variants[index])
        return bool((others & ~sharing_a_server(lms, variants, self.bindings)).any())

    def _merged(self, vote: FieldVote) -> Attempt:
        voters = [attempt for attempt in self.attempts if not attempt.error]
        merge = vote.merge([voter.prediction for voter in voters])
        nearest = voters[merge.place]
        if not merge.is_new:
            return nearest
        return Attempt(nearest.index, nearest.variant, nearest.calls, merge.prediction, merged=True)

    def _count(self, attempt: Attempt) -> None:
        if not (error := attempt.error):
            attempt.vote = (self.field_vote or self.selection.reader).read(attempt.prediction, self.inputs)
            self.selection.rests.answered(attempt.variant.source)
            reader, reply = self.selection.reader, attempt.calls.last_reply
            certainty = certainty_of(attempt.prediction, attempt.vote, reader, reply)
            self.cascade.record(attempt.index, attempt.vote, certainty)
            return
        lms = filter(None, self.bindings.lms_of(attempt.variant))
        failure = Failure(attempt.variant, without_secrets(f"{type(error).__name__}: {error}", lms))
        self.failures.append(failure)
        if is_outage(error):
            was_empty = isinstance(error, EmptyReplyError)
            self.selection.rests.failed(attempt.variant.source, failure.error, was_empty)
        if self._finds_stand_in(attempt, error):
            logger.warning("The variant %s failed, and is passed over: %s", *failure)
            return
        has_answer = attempt.prediction is not None or (self._down.any() and self._has_prediction)
        if is_fatal(error) and not (has_answer or self._put_off.any() and self._may_hurry):
            raise error
        if len(self.policy.variants) > 1:
            logger.warning("The variant %s failed: %s", *failure)
        self.cascade.record(attempt.index, None)

    def _finds_stand_in(self, attempt: Attempt, error: Exception) -> bool:
        """Give a failed variant's place to the next best that would not fail with it, if there is one."""
        variants, calls = self.policy.variants, attempt.calls
        scope = passed_over(error, self.bindings.program_of(attempt.variant), calls.last_reply)
        if scope is None or (attempt.stream and attempt.stream.has_sent_text):  # Text can't be taken back.
            return False
        down = failing_with(attempt.index, scope, variants)
        if is_outage(error):
            # A program may call several models, and the others are still up.
            lms = [calls.failed_lm] if calls.failed_lm else self.bindings.lms_of(attempt.variant)
            down |= sharing_a_server(lms, variants, self.bindings)
            if (self.cascade.passed | down | self._local).all():
                # A variant that was left out is better than no answer, unless it needs training data.
                self.cascade.passed &= self._down | self._local | [bool(v.demos) for v in variants]
        if is_fatal(error) and self._local.any() and (self.cascade.passed | down | self._local).all():
            return False  # A wrong key must not go unnoticed behind the classifier's guesses.
        put_off = is_outage(error) and calls.has_stand_in and not is_fatal(error)
        return self._pass_over(attempt.index, down, put_off)

    def _pass_over(self, index: int, variants: Mask, put_off: bool) -> bool:
        """False if that would leave nobody in the place of the variant `index`."""
        before, passed = self.cascade.passed, passing_over(self.cascade.passed, variants).copy()
        passed[list(self.cascade.answers)] = False
        self.cascade.passed = passed
        self._down |= passed & variants
        self._put_off |= passed & ~before & put_off
        return bool(passed[index])

    @property
    def _has_prediction(self) -> bool:
        return any(not attempt.error for attempt in self.attempts)

    def _details(self, winner: Attempt) -> Details:
        costs = [cost for attempt in self.attempts for cost in attempt.calls.costs]
        return Details(
            variant=winner.variant,
            variants=[attempt.variant for attempt in self.attempts],
            votes=[attempt.vote for attempt in self.attempts],
            calls=len(costs),
            dollars=total_dollars(costs),
            confidence=None if self.is_strange else self.cascade.confidence,
            failures=self.failures,
            merged=winner.merged,
            seconds=time.perf_counter() - self._started,
            strange=self.is_strange,
        )
