"""Retries, pace and halting, over real HTTP."""

import random
import traceback

import dspy
import pytest

from tests.fakes import aps, examples, rankings, student
from tests.server import KEY, Server, compile_on


def test_passing_faults_give_the_selector_of_a_clean_run(server):
    clean = compile_on(server)
    rng, faults = random.Random(0), [429, 500, 503, "hang", "drop", "half", "null", "short"]
    server.fault = lambda text: rng.choice(faults) if rng.random() < 0.2 else None
    server.bodies.clear()
    faulty = compile_on(server, lm={"timeout": 0.5})
    assert rankings(faulty) == rankings(clean) and faulty.report.assessment == clean.report.assessment
    assert 130 < len(server.bodies) <= faulty.report.calls


def test_throttling_lowers_the_pace(server):
    server.latency, server.fault = 0.02, lambda text: 429 if server.in_flight > 3 else None
    report = compile_on(server, num_threads=32).report
    assert report.spend.failed == 0 and max(server.peaks[-60:]) < 8


@pytest.mark.parametrize("fault", [500, 429, "drop"])
def test_a_lasting_fault_stops_the_run_with_how_to_resume(server, fault):
    server.fault = lambda text: fault if len(server.bodies) > 50 else None
    with pytest.raises(dspy.LMError, match="run again to resume from run"):
        compile_on(server, run_dir="run")
    server.fault = lambda text: None
    assert compile_on(server, run_dir="run").report.spend.failed == 0
    assert len(server.answered) == 120


def test_an_outage_that_uses_up_the_cap_is_not_taken_for_a_finished_run(server):
    server.fault = lambda text: 500 if len(server.bodies) > 60 else None
    with pytest.raises(dspy.LMServerError):
        compile_on(server, max_calls=90)


def test_a_wrong_key_stops_at_once_and_is_not_shown(server, caplog):
    server.fault = lambda text: 401
    with pytest.raises(dspy.LMAuthError) as caught:
        compile_on(server)
    assert len(server.bodies) <= 8
    assert (
        KEY not in "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value)) + caplog.text
    )


def test_a_dead_server_is_named():
    with Server() as server:
        pass
    with pytest.raises(dspy.LMTransportError):
        compile_on(server)


def test_a_reasoning_model_is_sent_no_temperature(server):
    lm = server.lm("openai/gpt-5")
    before = dict(lm.kwargs), lm.num_retries, list(lm.callbacks)
    with dspy.context(lm=lm):
        aps(prompts=None, demos=False, max_calls=100).compile(student(), trainset=examples())
    assert not any("temperature" in body for body in server.bodies)
    assert (lm.kwargs, lm.num_retries, lm.callbacks) == before
