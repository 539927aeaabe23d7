"""Each provider's own failures, over real HTTP."""

import random

import dspy
import pytest

from aps_dspy.spending.faults import is_fatal
from tests import provider_errors as errors
from tests.fakes import aps, examples, rankings, student
from tests.server import compile_on

CLAUDE = {"name": "anthropic/claude-sonnet-4-5", "max_tokens": 100}
GEMINI = {"name": "gemini/gemini-2.5-flash"}
ROUTER = {"name": "openrouter/some/model"}


class Clock:
    """Waiting moves it on at once."""

    now = 0.0

    def monotonic(self):
        self.now += 1e-6
        return self.now

    def wait(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    """The real waits, in no real time."""
    clock = Clock()
    monkeypatch.setattr("aps_dspy.spending.sender.FIRST_WAIT", 0.1)
    monkeypatch.setattr("aps_dspy.spending.pace.time", clock)
    monkeypatch.setattr("aps_dspy.spending.faults.Halt.wait", clock.wait)
    return clock


@pytest.mark.parametrize(
    ("lm", "fault"),
    [
        (CLAUDE, errors.ANTHROPIC_RATE),
        (CLAUDE, errors.ANTHROPIC_OVERLOADED),
        (GEMINI, errors.GEMINI_QUOTA),
        ({}, "error"),
        ({}, "abort"),
        ({}, errors.chat("<a", "model_error")),
        (ROUTER, errors.chat("<a", None, error={"code": 502, "message": "Upstream failed."})),
        (GEMINI, errors.GEMINI_BROKEN),
        ({}, errors.PROXY_PAGE),
        ({}, errors.Sent(200, b"")),
        ({}, errors.Sent(200, {})),
        ({}, errors.Sent(200, [])),
    ],
)
def test_a_passing_failure_is_retried_and_never_a_label(server, lm, fault):
    rng = random.Random(0)
    server.fault = lambda text: fault if rng.random() < 0.2 else None
    report = compile_on(server, rows=12, lm=lm).report
    assert (report.spend.failed, report.spend.bad_format, len(server.answered)) == (0, 0, 36)
    assert report.calls == len(server.bodies) > 36


@pytest.mark.parametrize(
    ("lm", "fault", "seconds", "most_refused"),
    [
        ({}, errors.UNAVAILABLE, 30, 1),
        (GEMINI, errors.GEMINI_QUOTA_WITH_WAIT, 47, 1),
        (GEMINI, errors.GEMINI_QUOTA, 47, 10),
        ({}, 429, 60, 10),
    ],
)
def test_a_quota_is_waited_out(server, clock, lm, fault, seconds, most_refused):
    server.fault = lambda text: fault if len(server.answered) == 10 and clock.now < seconds else None
    assert compile_on(server, rows=12, lm=lm, num_threads=1).report.spend.failed == 0
    assert 36 < len(server.bodies) <= 36 + most_refused


@pytest.mark.parametrize(
    ("lm", "fault", "cause"),
    [
        (CLAUDE, errors.ANTHROPIC_NO_CREDIT, "credit balance"),
        (ROUTER, errors.OPENROUTER_NO_CREDIT, "Insufficient credits"),
        ({}, errors.OPENAI_NO_CREDIT, "current quota"),
        ({}, errors.OPENAI_NO_MODEL, "does not exist"),
        ({}, errors.OPENAI_DAILY_LIMIT, "per day"),
        ({}, errors.openai(400, "odd", "Worded in a new way."), "new way"),
        ({}, 403, "Refused"),
        ({}, 404, "Refused"),
        ({}, "abort", "abort"),
        ({}, "content_filter", "content filter"),
        ({}, errors.openai(403, "denied", "Your account was flagged."), "account"),
        (CLAUDE, errors.anthropic(400, "invalid_request_error", "Monthly token limit reached."), "Monthly"),
        (ROUTER, errors.chat("", None), "no reply"),
        ({}, errors.chat(None, "stop"), "no reply"),
    ],
)
def test_a_lasting_failure_stops_the_run_with_its_cause(server, lm, fault, cause):
    server.fault = lambda text: fault if len(server.bodies) > 24 else None
    with pytest.raises(dspy.LMError, match=cause):
        compile_on(server, rows=100, lm=lm)
    assert len(server.bodies) < 200


@pytest.mark.parametrize(
    ("lm", "fault"),
    [
        (ROUTER, errors.OPENROUTER_FLAGGED),
        (CLAUDE, errors.ANTHROPIC_TOO_LONG),
        ({}, "content_filter"),
        ({}, 403),
    ],
)
def test_one_refused_input_is_missing_on_every_resume(server, lm, fault):
    server.fault = lambda text: fault if "sum of 4 and" in text else None
    first, again = (compile_on(server, rows=12, lm=lm, run_dir="run") for _ in range(2))
    assert first.report.spend.failed == again.report.spend.failed == 3 and rankings(first) == rankings(again)
    assert len(server.answered) == 33


@pytest.mark.parametrize("fault", [400, "content_filter", errors.OPENROUTER_FLAGGED])
def test_many_refused_inputs_in_a_row_are_not_an_outage(server, fault):
    server.fault = lambda text: (
        fault if 30 < len(server.bodies) <= 51 and text not in server.answered else None
    )
    assert compile_on(server, num_threads=1).report.spend.failed == 20


def test_a_flagged_validation_input_does_not_undo_the_compile(server):
    valset = examples(1, start=100)
    server.fault = lambda text: errors.OPENROUTER_FLAGGED if valset[0].question in text else None
    with dspy.context(lm=server.lm()):
        report = aps().compile(student(), trainset=examples(12), valset=valset).report
    assert report.spend.failed > 0 and report.assessment.scored_inputs == 12


def test_a_model_that_chooses_to_say_nothing_is_wrong(server):
    server.fault = lambda text: errors.chat("", "stop") if "sum" in text else None
    spend = compile_on(server, rows=12).report.spend
    assert (spend.bad_format, spend.failed) == (18, 0)


def test_a_filter_that_stops_every_reply_stops_the_run(server):
    server.fault = lambda text: "content_filter"
    with pytest.raises(dspy.LMError, match="content filter"):
        compile_on(server, rows=200)
    assert len(server.bodies) < 100


def test_thinking_that_uses_up_the_limit_is_counted_as_cut_off(server):
    server.thinking = lambda text: 500 if "sum" in text else 0
    spend = compile_on(server, rows=12, lm={"max_tokens": 300}).report.spend
    assert (spend.cut_off, spend.bad_format) == (18, 0) and "token limit of 300" in str(spend)


@pytest.mark.parametrize(
    ("lm", "fault", "fatal"),
    [
        ({}, 401, True),
        ({}, errors.OPENAI_NO_CREDIT, True),
        ({}, errors.OPENAI_NO_MODEL, True),
        (CLAUDE, errors.ANTHROPIC_NO_CREDIT, True),
        (CLAUDE, errors.ANTHROPIC_RATE, False),
        (CLAUDE, errors.ANTHROPIC_TOO_LONG, False),
        (ROUTER, errors.OPENROUTER_FLAGGED, False),
        ({}, 500, False),
    ],
)
def test_which_errors_no_other_prompt_can_escape(server, lm, fault, fatal):
    server.fault = lambda text: fault
    with pytest.raises(dspy.LMError) as caught:
        student()(**examples(1)[0].inputs(), lm=server.lm(**lm, num_retries=0))
    assert is_fatal(caught.value) is fatal
