"""An outcome records how long its own requests took."""

import time

import dspy
import numpy as np

from aps_dspy.optimizer.run_folder import StoredOutcomes
from tests.fakes import aps, exact, examples, student

SLOW = 0.5


def seconds(server, **settings):
    with dspy.context(lm=server.lm()):
        aps(run_dir="run", **settings).compile(student(), trainset=examples(4))
    return StoredOutcomes.from_run("run").table.seconds


def test_a_resumed_compile_has_the_same_times(server):
    server.latency = 0.03
    first = seconds(server)
    assert (first >= 0.03).all()
    server.latency = 0
    np.testing.assert_array_equal(seconds(server), first)


def test_failed_tries_and_the_metrics_calls_are_left_out(server):
    slow = {"sum of 4 and 4": 503, "Judge this.": None}

    def slow_once(text):
        for words in list(slow):
            if words in text:
                time.sleep(SLOW)
                return slow.pop(words)
        return None

    def judged(example, prediction, trace=None):
        dspy.settings.lm("Judge this.")
        return exact(example, prediction)

    server.fault = slow_once
    assert (seconds(server, metric=judged, num_threads=1) < SLOW).all()
    assert not slow
