"""The Batch API, with the real SDK against a loopback server."""

import random

import dspy
import pytest

from aps_dspy import APSError
from tests import provider_errors
from tests.fakes import TwoSteps, aps, exact, examples, rankings, student
from tests.server import Server, compile_on


def in_batches(server, **settings):
    return compile_on(server, batch_api=True, run_dir="run", **settings)


def sizes(server):
    return [batch["size"] for batch in server.batches]


def test_it_gives_the_same_selector_at_half_the_price(server):
    batched = in_batches(server)
    assert sizes(server) == [120] and not server.peaks
    live = compile_on(server)
    assert rankings(batched) == rankings(live)
    assert batched.report.spend.paid_dollars == pytest.approx(live.report.spend.dollars / 2)
    assert (batched.report.calls, batched.report.spend.reused_calls) == (120, 0)
    assert in_batches(server).report.spend.reused_calls == 120 and sizes(server) == [120]


def test_a_restart_finds_a_batch_whose_creation_was_never_confirmed(server):
    server.lose_creation = True
    with pytest.raises(APSError, match="Run again to resume"):
        in_batches(server)
    server.lose_creation = False
    assert in_batches(server).report.assessment.inputs == 40
    assert sizes(server) == [120]


def test_expired_and_failed_requests_are_sent_again(server):
    rng = random.Random(1)
    server.batch_status = lambda number: "completed" if number else "expired"
    server.fault = lambda text: (
        rng.choice([500, "null"]) if len(server.batches) < 2 and rng.random() < 0.2 else None
    )
    report = in_batches(server).report
    assert report.calls == sum(sizes(server)) and len(sizes(server)) == 3
    assert (len(server.answered), report.spend.failed, report.spend.bad_format) == (120, 0, 0)


def test_a_request_that_always_fails_is_missing(server):
    server.fault = lambda text: 500 if "sum of 4 and" in text else None
    assert in_batches(server).report.spend.failed == 3
    assert sizes(server) == [120, 3, 3]


def test_a_failed_batch_is_named_and_can_be_sent_again(server):
    server.batch_status = lambda number: "completed" if number else "failed"
    with pytest.raises(APSError, match="Line 1 is wrong"):
        in_batches(server)
    assert in_batches(server).report.calls == 120


def test_the_caps_hold(server):
    server.fault = lambda text: 500 if len(server.bodies) % 10 == 0 else None
    assert in_batches(server, max_calls=100).report.calls == sum(sizes(server)) == 100
    report = compile_on(
        server, batch_api=True, run_dir="other", max_dollars=0.0008, lm={"max_tokens": 20}
    ).report
    assert 0.0005 < report.spend.dollars <= 0.0008


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS", 50), ("MAX_BYTES", 30_000)])
def test_batches_keep_to_the_size_limits(server, monkeypatch, limit, value):
    monkeypatch.setattr(f"aps_dspy.spending.batch_api.{limit}", value)
    in_batches(server)
    largest = max(
        sizes(server) if value == 50 else [len(server.files[b["input_file_id"]]) for b in server.batches]
    )
    assert largest <= value and sum(sizes(server)) == 120


class Twice(dspy.Module):
    def __init__(self):
        self.solve = student()

    def forward(self, question):
        return self.solve(question=question + self.solve(question=question).answer)


def judged(example, prediction):
    return dspy.Predict("answer -> verdict")(answer=prediction.answer).verdict == "yes"


@pytest.mark.parametrize(("build", "metric"), [(TwoSteps, exact), (Twice, exact), (student, judged)])
def test_more_than_one_call_is_refused(server, build, metric):
    with dspy.context(lm=server.lm()), pytest.raises(APSError, match="one LM call"):
        aps(metric=metric, batch_api=True, run_dir="run").compile(build(), trainset=examples())
    assert not server.bodies


def test_a_queue_limit_makes_smaller_batches(server):
    server.queue_limit = 4000
    report = in_batches(server).report
    assert (report.calls, len(server.answered), report.spend.failed) == (120, 120, 0)
    assert [batch["status"] for batch in server.batches].count("failed") == 1


def test_the_address_is_the_one_that_dspy_would_use(server, monkeypatch):
    with Server() as other:
        monkeypatch.setenv("OPENAI_API_BASE", server.url)
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)  # The SDK's own choice.
        in_batches(server, lm={"api_base": None})
    assert sizes(server) == [120] and not other.keys


def test_the_error_file_gives_the_cause(server):
    server.fault = lambda text: provider_errors.openai(400, "unsupported_value", "No such temperature.")
    with pytest.raises(dspy.LMError, match="No such temperature"):
        in_batches(server)
    assert sizes(server) == [120]


def test_an_output_file_that_has_expired_is_asked_for_again(server):
    server.lose_creation = True
    with pytest.raises(APSError):
        in_batches(server)
    server.lose_creation = False
    del server.files["out-0"]
    assert in_batches(server).report.spend.failed == 0 and sizes(server) == [120, 120]


def test_a_new_batch_that_is_not_listed_yet_is_not_submitted_again(server):
    server.lists_batches = False
    assert in_batches(server, max_calls=120).report.calls == 120 and sizes(server) == [120]


def test_replies_with_no_token_limit_keep_to_the_cap_and_are_not_cut(server):
    server.thinking = lambda text: 6000 if "sum of 1" in text else 0
    spend = in_batches(server, lm={"name": "openai/gpt-4o"}, max_dollars=1).report.spend
    assert spend.dollars == pytest.approx(server.billed(1.25, 5)) and spend.dollars <= 1
    assert spend.cut_off == spend.bad_format == 0 and len(set(server.answered)) == 120


def test_a_rerun_checks_the_model_with_one_call(server):
    server.served = "gpt-4o-mini-2024-07-18"
    in_batches(server)
    spend = in_batches(server).report.spend
    assert (spend.calls, spend.reused_calls, len(server.bodies)) == (120, 119, 121)


def test_what_it_cannot_run_is_refused(server):
    with pytest.raises(APSError, match="Responses API"):
        in_batches(server, lm={"name": "openai/gpt-5-pro"})
    for extra in ({"models": {"big": server.lm("openai/gpt-4o")}}, {"programs": {"other": student()}}):
        with pytest.raises(APSError, match="one model and one program"):
            in_batches(server, **extra)
    assert not server.bodies and not server.batches
