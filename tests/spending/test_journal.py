"""A compile that is killed, interrupted or out of disk resumes, and pays again only for calls in flight."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from aps_dspy import PromptSelector
from tests.fakes import rankings, student
from tests.server import compile_on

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


@pytest.mark.slow
def test_twenty_kills_lose_only_the_calls_in_flight(server, start):
    rng, server.latency = random.Random(0), 0.005
    for _ in range(20):
        child, wait = start(calls=rng.randint(1, 12))
        os.kill(child, signal.SIGKILL)
        wait()
    assert finish_like_a_clean_run(server, start) <= 300 + 20 * 4


@pytest.mark.slow
def test_ctrl_c_keeps_the_calls_in_flight(server, start):
    server.latency = 0.02
    child, wait = start(calls=30)
    os.kill(child, signal.SIGINT)
    assert wait() != 0 and len(server.bodies) < 300
    server.latency = 0
    assert finish_like_a_clean_run(server, start) == 300


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="limits another process's file size, as Linux can"
)
def test_a_full_disk_corrupts_nothing(server, start):
    child, wait = start(calls=1)
    resource.prlimit(child, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert wait() != 0 and not Path("selector.json").exists()
    assert finish_like_a_clean_run(server, start) <= 300 + 4
