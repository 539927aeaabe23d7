"""A temperature that the user didn't choose is optional."""

import warnings

import dspy
import pytest

from aps_dspy.baselines import OPRO, Peer, SelfConsistency
from aps_dspy.program.answering import evaluate
from tests.fakes import PROMPTS, aps, exact, examples, student
from tests.provider_errors import openai

REFUSAL = openai(400, "invalid_request_error", "`temperature` is deprecated for this model.")


@pytest.fixture(autouse=True)
def refusing(server):
    server.fault = lambda text: REFUSAL if "temperature" in server.bodies[-1] else None
    with dspy.context(lm=server.lm()):
        yield


@pytest.mark.parametrize(
    "optimizer",
    [
        aps(prompts=None, demos=False, max_calls=150),
        OPRO(metric=exact, max_calls=150),
        Peer(metric=exact, optimizer=dspy.BootstrapFewShot(metric=exact, max_rounds=2)),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_a_compile_does_without_it(optimizer):
    with pytest.warns(UserWarning, match="refuses a temperature"):
        report = optimizer.compile(student(), trainset=examples(12)).report
    assert not report.spend.failed and not any("requests failed" in note for note in report.notes)


def test_samples_do_without_it():
    program = SelfConsistency(metric=exact, prompts=PROMPTS, k=3).compile(student(), trainset=examples(12))
    with pytest.warns(UserWarning, match="refuses a temperature"):
        cells, _ = evaluate(program, examples(4), exact)
    assert all(cell.outcome.status == "ok" for cell in cells)


def test_the_users_own_is_never_dropped(server):
    optimizer = aps(prompts=None, demos=False, max_calls=150, prompt_model=server.lm(temperature=0.9))
    with pytest.raises(dspy.LMError, match="deprecated"):
        optimizer.compile(student(), trainset=examples(12))


def test_the_students_own_is_not_dropped_with_the_writers(server):
    optimizer = aps(prompts=None, demos=False, max_calls=150)
    with warnings.catch_warnings(action="ignore"), pytest.raises(dspy.LMError, match="deprecated"):
        optimizer.compile(dspy.Predict("question -> answer", temperature=0.3), trainset=examples(12))
