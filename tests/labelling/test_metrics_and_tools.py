"""Judges, tools, and runs in which nothing scores."""

import asyncio
import functools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest
from dspy.lm15 import RateLimitError

from aps_dspy import number_match
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.labelling.probe import metric_calls
from aps_dspy.labelling.runner import Runner
from aps_dspy.spending.ledger import Ledger
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import prepare
from aps_dspy.variants.variant import ORIGINAL, Variant
from tests.fakes import ADD, Engine, aps, exact, examples, formatted, lm_of, student

JUDGE_ENGINE = Engine()
JUDGE = lm_of(JUDGE_ENGINE, "fake/judge")
VERDICT = dspy.Predict("answer -> verdict")


@pytest.fixture
def judge():
    JUDGE_ENGINE.reply = lambda text: formatted(text, "yes")
    JUDGE_ENGINE.requests.clear()
    return JUDGE_ENGINE


def by_call(example, prediction):
    return JUDGE(f"Is {prediction.answer} right?") and exact(example, prediction)


def by_context(example, prediction):
    with dspy.context(lm=JUDGE):
        return VERDICT(answer=prediction.answer).verdict == "yes" and exact(example, prediction)


def by_new_lm(example, prediction):
    lm = dspy.LM("fake/judge", engine=JUDGE_ENGINE, cache=False)
    return lm("Right?") and exact(example, prediction)


def by_acall(example, prediction):
    return asyncio.run(JUDGE.acall("Right?")) and exact(example, prediction)


def by_own_thread(example, prediction):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(by_call, example, prediction).result()


class Grader:
    def __call__(self, example, prediction):
        return self.grade(example, prediction)

    def grade(self, example, prediction):
        return by_call(example, prediction)


JUDGES = [by_call, by_context, by_new_lm, by_acall, by_own_thread, Grader(), functools.partial(by_call)]


@pytest.mark.parametrize("metric", JUDGES)
def test_a_judge_is_counted_capped_retried_and_kept(engine, judge, metric):
    rng = random.Random(0)

    def reply(text):
        if rng.random() < 0.2:
            raise RateLimitError("slow down")
        return formatted(text, "yes")

    judge.reply = reply
    report = aps(metric=metric, max_calls=80, run_dir="run").compile(student(), trainset=examples()).report
    assert 60 < report.calls == len(engine.requests) + len(judge.requests) <= 80 and not report.spend.failed
    again = aps(metric=metric, max_calls=60, run_dir="run").compile(student(), trainset=examples()).report
    assert again.spend.reused_calls == again.calls == 60


@pytest.mark.parametrize("metric", JUDGES)
def test_a_judges_calls_are_known_without_making_them(judge, metric):
    history = len(JUDGE.history)
    assert [call.lm.model for call in metric_calls(metric, examples(1)[0])] == ["fake/judge"]
    assert not judge.requests and len(JUDGE.history) == history


def test_a_metric_with_no_lm_is_not_run_to_find_that_out():
    ran = []
    assert metric_calls(lambda example, prediction: ran.append(1), examples(1)[0]) == [] and not ran
    assert metric_calls(number_match, examples(1)[0]) == []


def test_calls_outside_the_compile_are_left_alone(engine, judge):
    def reply(text):
        pool.submit(JUDGE, "Someone else's request").result()
        return formatted(text, "1")

    engine.reply = reply
    with ThreadPoolExecutor(1) as pool, Runner.open(by_call, AnswerReader(), Ledger(None)) as runner:
        runner.label(Bindings(prepare(student())), examples(4), [ORIGINAL])
    assert (runner.spend.calls, len(judge.requests)) == (8, 8)


def react_reply(text):
    """Looks the answer up, and submits what it found."""
    found = text.partition("FOUND ")[2][:3]
    call = {"name": "submit", "args": {"answer": found}} if found else {"name": "look_up", "args": {}}
    fields = {"next_thought": "Next.", "tool_calls": json.dumps({"tool_calls": [call]})}
    return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


@pytest.mark.parametrize("is_async", [False, True])
def test_tool_results_only_finish_an_interrupted_run(engine, is_async):
    data, looked_up, seen = ["old"], [], []

    def look_up():
        looked_up.append(data[0])
        return f"FOUND {data[0]}"

    async def look_up_later():
        return look_up()

    def metric(example, prediction):
        seen.append(prediction.answer)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return 1

    def compile_agent():
        agent = dspy.ReAct(
            "question -> answer", [dspy.Tool(look_up_later if is_async else look_up, "look_up")]
        )
        aps(metric=metric, run_dir="run", num_threads=1).compile(agent, trainset=examples(2))

    engine.reply = react_reply
    with dspy.context(adapter=dspy.XMLAdapter(use_native_function_calling=False)):
        with pytest.raises(KeyboardInterrupt):
            compile_agent()
        compile_agent()
        assert looked_up == ["old"] * 6
        data[0] = "new"
        compile_agent()
    assert seen[-6:] == ["new"] * 6


def label(metric, rows=200):
    with Runner.open(metric, AnswerReader(), Ledger(None)) as runner:
        table = runner.label(Bindings(prepare(student())), examples(rows), [ORIGINAL, Variant(prompt=ADD)])
    return len(table.inputs), runner.score_check.note


def test_labelling_stops_when_nothing_scores_and_shows_a_run(engine):
    engine.reply = lambda text: formatted(text, "a wrong reply")
    inputs, note = label(exact)
    assert 40 <= inputs < 55 and "Request:" in note and "a wrong reply" in note
    assert any(row.question in note and note.endswith(f" {row.answer}") for row in examples(8))


def test_it_stops_sooner_when_every_reply_is_cut_off(engine):
    engine.reply = lambda text: ("Let me think. " * 20, "length")
    with dspy.context(lm=lm_of(engine, max_tokens=70)):
        inputs, note = label(exact)
    assert inputs < 30 and "token limit of 70" in note and "reasoning_effort" not in note


def test_a_model_that_never_finishes_thinking_is_named_as_the_cause(engine):
    engine.reply = lambda text: ("<think>" + "Let me see. " * 20, "length")
    with dspy.context(lm=lm_of(engine, max_tokens=70)):
        inputs, note = label(exact)
    assert inputs < 30 and "still thinking at the token limit of 70" in note


@pytest.mark.parametrize(
    "metric",
    [lambda example, _: example.question.endswith("30 and 9?"), lambda example, _: -len(example.answer)],
)
def test_a_hard_task_or_a_penalty_goes_on(engine, metric):
    assert label(metric, rows=70) == (70, None)
