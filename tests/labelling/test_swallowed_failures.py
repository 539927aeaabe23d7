"""A failure stays a missing outcome, whatever the user's program or metric does with it."""

import dspy
import pytest
from dspy.utils.exceptions import AdapterParseError

from tests.fakes import Engine, aps, exact, examples, formatted, lm_of, student
from tests.provider_errors import openai

TOO_LONG = openai(400, "context_length_exceeded", "The input is too long.")
ONE_INPUT = examples()[1].question


class Apologising(dspy.Module):
    def __init__(self):
        self.solve = student()

    def forward(self, question):
        try:
            return self.solve(question=question)
        except Exception:
            return dspy.Prediction(answer="Sorry.")


def judged_by(lm):
    judge = dspy.Predict("question -> verdict")
    return lambda example, prediction: judge(question=example.question, lm=lm) and exact(example, prediction)


@pytest.mark.parametrize("fault", [500, TOO_LONG])
def test_a_programs_apology_is_no_label(server, fault):
    server.fault = lambda text: fault if ONE_INPUT in text else None
    with dspy.context(lm=server.lm()):
        assert aps().compile(Apologising(), trainset=examples(12)).report.spend.failed == 3


@pytest.mark.parametrize("fault", [500, TOO_LONG])
def test_a_metrics_zero_for_a_failed_judge_is_no_label(engine, server, fault):
    server.fault = lambda text: fault if ONE_INPUT in text else None
    judge = judged_by(server.lm())

    def metric(example, prediction):
        try:
            return judge(example, prediction)
        except Exception:
            return 0

    assert aps(metric=metric).compile(student(), trainset=examples(12)).report.spend.failed == 3


def test_one_verdict_that_cannot_be_read_is_missing(engine):
    judge = Engine(lambda text: "Hmm." if ONE_INPUT in text else formatted(text, "yes"))
    spend = aps(metric=judged_by(lm_of(judge))).compile(student(), trainset=examples(12)).report.spend
    assert (spend.failed, spend.bad_format) == (3, 0)


@pytest.mark.parametrize("threads", [1, 8, 32])
def test_a_judge_that_can_never_be_read_stops_the_run(engine, threads):
    metric = judged_by(lm_of(Engine(lambda text: "Hmm.")))
    with pytest.raises(AdapterParseError):
        aps(metric=metric, num_threads=threads).compile(student(), trainset=examples(400))
    assert len(engine.requests) < 32 + 2 * threads
