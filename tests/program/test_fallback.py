"""A model that is down is passed over."""

import asyncio

import dspy
import pytest
from dspy.lm15 import AuthError, RateLimitError
from dspy.utils.exceptions import LMAuthError

from aps_dspy import Outcome, OutcomeTable, Variant
from aps_dspy.evaluators import FixedEvaluator
from tests.fakes import Engine, aps, formatted, lm_of, student

VARIANTS = [Variant(), Variant(prompt="Take care."), Variant(model="spare"), Variant(program="rules")]


def fails(error):
    def reply(text):
        raise error

    return reply


def says(answer):
    return lambda text: formatted(text, answer)


def selector(own, spare, variants=VARIANTS, rules=lambda question: "rule", **settings):
    """It ranks the variants in order. The engines are returned with it."""
    rows = [[Outcome(float(j <= i % 4), "7") for j in range(len(variants))] for i in range(40)]
    table = OutcomeTable([f"{i * 7919 % 101}" for i in range(40)], rows=rows, variants=variants)
    engines, program = (Engine(own), Engine(spare)), student()
    program.set_lm(lm_of(engines[0], "fake/own", num_retries=0))
    bound = {
        "models": {"spare": lm_of(engines[1], "fake/spare", num_retries=0)},
        "programs": {v.program: rules for v in variants if v.program},
    }
    return aps(prompts=None, evaluator=FixedEvaluator(), **bound, **settings).fit(program, table), engines


@pytest.mark.parametrize("error", [RateLimitError("busy"), AuthError("wrong key")])
def test_one_call_goes_to_the_next_best_on_another_model(error):
    program, (own, _) = selector(fails(error), says("8"))
    for prediction in (program(question="41"), asyncio.run(program.acall(question="41"))):
        details = prediction.aps
        assert (prediction.answer, details.variant.name) == ("8", "spare") and 0 < details.confidence < 1
        assert [failure.variant for failure in details.failures] == [Variant()]
    assert len(own.requests) == 2  # The other prompt on the same model was not tried.


def test_a_failure_uses_up_no_vote():
    program, _ = selector(fails(RateLimitError("busy")), says(""), k=2, voting="majority")
    prediction = program(question="?")
    assert prediction.answer == "rule" and prediction.aps.votes == [None, None, "rule"]


def test_a_program_that_raises_is_passed_over():
    def broken(question):
        raise KeyError(question)

    program, _ = selector(says("7"), says("8"), VARIANTS[:1:-1], rules=broken)
    prediction = program(question="?")
    assert prediction.answer == "8" and "KeyError" in prediction.aps.failures[0].error


@pytest.mark.parametrize("sets_lm", [False, True])
def test_only_the_model_that_failed_is_down_where_a_program_calls_two(sets_lm):
    own, checker = lm_of(Engine(says("7")), "fake/own"), lm_of(Engine(fails(AuthError("no"))), "fake/checker")

    class Checked(dspy.Module):
        def __init__(self):
            self.draft, self.check = student(), student()
            self.check.lm = checker if sets_lm else None

        def forward(self, question):
            self.draft(question=question)
            with dspy.context(lm=checker):
                return self.check(question=question)

    rows = [[Outcome(0.0, "7"), Outcome(1.0, "8")]] * 20
    table = OutcomeTable(
        list("abcdefghijklmnopqrst"), rows=rows, variants=[Variant(), Variant(program="two")]
    )
    with dspy.context(lm=own):
        program = aps(prompts=None, programs={"two": Checked()}).fit(student(), table)
        for prediction in (program(question="?"), asyncio.run(program.acall(question="?"))):
            assert (prediction.answer, prediction.aps.failures[0].variant.name) == ("7", "two")


def test_with_every_model_down_the_error_is_raised():
    program, _ = selector(fails(AuthError("first")), fails(AuthError("second")), VARIANTS[:3])
    with pytest.raises(LMAuthError):
        program(question="?")


def test_an_unreadable_reply_is_not_taken_for_a_model_that_is_down():
    program, (_, spare) = selector(lambda text: "No fields here.", says("8"))
    with pytest.raises(dspy.utils.exceptions.AdapterParseError):
        program(question="?")
    assert not spare.requests
