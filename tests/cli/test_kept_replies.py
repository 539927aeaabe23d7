"""A command's default run folder resumes a run, and never stands in for a model that has been swapped."""

import dspy
import pytest

from aps_dspy.comparison import Results
from tests.fakes import formatted

COMPILE = "compile train.csv --prompts prompts.txt --price 1 1 @"
COMPARE = "compare train.csv --prompts prompts.txt --methods fixed,aps --seeds 2 @"
CALLS = 3 * 40  # Of that compile.


def always_wrong(text):
    return formatted(text, "0")


def sent(run, server, line, status=0):
    """How many requests of that command were answered."""
    server.answered.clear()
    assert run(line)[0] == status
    return len(server.answered)


def test_a_finished_compile_asks_the_model_that_is_served_now(run, server):
    assert "100.0" in run(COMPILE)[1]
    server.reply = always_wrong
    assert sent(run, server, COMPILE) > 0
    assert "100.0" not in run("show selector.json")[1]


def test_what_a_named_folder_gained_does_not_stand_in_either(run, server):
    assert sent(run, server, f"{COMPILE} --run-dir aps-runs/selector") == CALLS
    assert sent(run, server, COMPILE) == CALLS
    assert sent(run, server, f"{COMPILE} --run-dir aps-runs/selector") == 0


def test_nor_does_dspys_cache(run, server):
    with dspy.context(lm=server.lm(cache=True)):
        line = "compile train.csv --prompts prompts.txt --program tests.fakes:student"
        assert [sent(run, server, line) for _ in range(2)] == [CALLS, CALLS]


@pytest.mark.slow
def test_a_compile_that_was_stopped_resumes_its_own_replies(run, server):
    assert sent(run, server, COMPILE) == CALLS
    server.fault = lambda text: 401 if len(server.answered) >= 50 else None
    assert sent(run, server, COMPILE, status=1) == 50
    server.fault = lambda text: None
    assert [sent(run, server, COMPILE) for _ in range(2)] == [CALLS - 50, CALLS]


@pytest.mark.parametrize(("status", "again"), [(503, 3), (413, CALLS)])
def test_a_compile_with_gaps_resumes_only_if_their_cause_may_pass(run, server, status, again):
    server.fault = lambda text: status if "of 30 and" in text else None
    assert sent(run, server, COMPILE) == CALLS - 3
    server.fault = lambda text: None
    assert sent(run, server, COMPILE) == again


@pytest.mark.slow
def test_a_finished_batch_is_sent_again(run, server):
    model = f"--model openai/gpt-4o-mini --api-base {server.url}"
    line = f"compile train.csv --prompts prompts.txt --batch-api {model}"
    assert [sent(run, server, line) for _ in range(2)] == [CALLS, CALLS] and len(server.batches) >= 2


@pytest.mark.slow
def test_a_comparison_shares_replies_within_a_run_and_not_with_the_next(run, server):
    shared = sent(run, server, f"{COMPARE} --run-dir mine")
    assert [sent(run, server, COMPARE) for _ in range(2)] == [shared, shared]
    server.reply = always_wrong
    assert sent(run, server, COMPARE) > 0
    results = Results.load("comparison/results.json")
    assert [summary.score.mean for summary in results.summaries] == [0, 0] and not results.notes


def test_a_grid_finishes_as_a_whole(run, server):
    line = "compare train.csv --methods original --grid-model large --threads 1 @"
    server.fault = lambda text: 401 if server.bodies[-1]["model"] == "large" else None
    first = sent(run, server, line, status=1)
    server.fault = lambda text: None
    assert [sent(run, server, line) for _ in range(2)] == [first, 2 * first]
