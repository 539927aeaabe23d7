"""Faults over real HTTP."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import dspy
import pytest

from aps_dspy import APSError, PromptSelector
from tests.fakes import aps, examples, rankings, student
from tests.server import KEY, Server


def compile_on(server, rows=40, lm=None, **settings):
    with dspy.context(lm=server.lm(**lm or {})):
        return aps(**settings).compile(student(), trainset=examples(rows))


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


def test_two_servers_with_one_model_name_share_nothing(server):
    compile_on(server, run_dir="run")
    with Server() as other:
        compile_on(other, run_dir="run")
        assert len(other.bodies) == 120


def test_the_dollar_cap_holds_and_the_estimate_has_a_price(server):
    with dspy.context(lm=server.lm(max_tokens=20)):
        estimate = aps().estimate(student(), trainset=examples())
    whole = compile_on(server, lm={"max_tokens": 20}).report.spend
    assert estimate.dollars == pytest.approx(whole.dollars, rel=0.9) and "$" in str(estimate)
    capped = compile_on(server, lm={"max_tokens": 20}, max_dollars=whole.dollars * 0.7).report.spend
    assert 0.6 < capped.dollars / whole.dollars <= 0.7


def test_an_unknown_price_is_unknown_and_cannot_be_capped(server):
    with dspy.context(lm=server.lm("hosted_vllm/mine")):
        estimate = aps().estimate(student(), trainset=examples())
        assert estimate.dollars is None and "unknown" in str(estimate) and "$" not in str(estimate)
        with pytest.raises(APSError, match="needs a price"):
            aps(max_dollars=1).compile(student(), trainset=examples())
    assert not server.bodies


def test_a_reasoning_model_is_sent_no_temperature(server):
    lm = server.lm("openai/gpt-5")
    before = dict(lm.kwargs), lm.num_retries, list(lm.callbacks)
    with dspy.context(lm=lm):
        aps(prompts=None, demos=False, max_calls=100).compile(student(), trainset=examples())
    assert not any("temperature" in body for body in server.bodies)
    assert (lm.kwargs, lm.num_retries, lm.callbacks) == before


# Forking a process that has imported everything makes twenty restarts quick.
WORKER = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
sys.path.append({root!r})
import dspy, scipy.linalg, scipy.optimize
from tests.fakes import aps, examples, student
dspy.configure(lm=dspy.LM("hosted_vllm/model", api_base={url!r}, cache=False))
for line in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        aps(run_dir="run", num_threads=4).compile(student(), trainset=examples(100)).save("selector.json")
        sys.exit()
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.fixture
def start(server):
    """Starts a compile in another process. Returns its id, and a function that waits for its status."""
    code = WORKER.format(root=str(Path(__file__).parents[2]), url=server.url)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as worker:

        def start(calls=0):
            target = len(server.bodies) + calls
            print(file=worker.stdin, flush=True)
            child, deadline = int(worker.stdout.readline()), time.monotonic() + 60
            while len(server.bodies) < target and time.monotonic() < deadline:
                time.sleep(0.001)
            return child, lambda: int(worker.stdout.readline())

        yield start


def finish_like_a_clean_run(server, start):
    assert start()[1]() == 0
    paid = len(server.bodies)
    resumed = PromptSelector(student())
    resumed.load("selector.json")
    assert rankings(resumed) == rankings(compile_on(server, rows=100, lm={"name": "hosted_vllm/model"}))
    return paid


def test_twenty_kills_lose_only_the_calls_in_flight(server, start):
    rng, server.latency = random.Random(0), 0.005
    for _ in range(20):
        child, wait = start(calls=rng.randint(1, 12))
        os.kill(child, signal.SIGKILL)
        wait()
    assert finish_like_a_clean_run(server, start) <= 300 + 20 * 4


def test_ctrl_c_keeps_the_calls_in_flight(server, start):
    server.latency = 0.02
    child, wait = start(calls=30)
    os.kill(child, signal.SIGINT)
    assert wait() != 0 and len(server.bodies) < 300
    server.latency = 0
    assert finish_like_a_clean_run(server, start) == 300


@pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="limits another process's file size, as Linux can"
)
def test_a_full_disk_corrupts_nothing(server, start):
    child, wait = start(calls=1)
    resource.prlimit(child, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert wait() != 0 and not Path("selector.json").exists()
    assert finish_like_a_clean_run(server, start) <= 300 + 4


def test_a_price_given_on_resuming_counts_the_earlier_replies(server):
    lm = {"name": "hosted_vllm/mine", "max_tokens": 20}
    compile_on(server, lm=lm, run_dir="run", max_calls=30)
    report = compile_on(server, lm=lm, run_dir="run", prices={lm["name"]: (10, 10)}, max_dollars=0.08).report
    assert 0.05 < report.spend.dollars <= 0.08 and report.calls < 120
