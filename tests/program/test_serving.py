"""A served program knows the faults that a compile knows, and gets by without a model that is down."""

import asyncio
import json
import threading
import time
from pathlib import Path

import dspy
import numpy as np
import pytest
from dspy.lm15 import AuthError, ServerError
from dspy.utils.exceptions import LMServerError

from aps_dspy import APS, Outcome, OutcomeTable, PromptSelector, Variant
from aps_dspy.baselines import NearestExamples
from aps_dspy.cli import main
from aps_dspy.evaluators import FixedEvaluator
from aps_dspy.inputs import encoder
from aps_dspy.optimizer.run_folder import StoredOutcomes
from aps_dspy.selection import replay
from tests.fakes import Engine, exact, formatted, lm_of, student
from tests.provider_errors import Sent, chat
from tests.server import KEY
from tests.world import CODE, FLAGGED, TOO_LONG, cases, chance, model, optimizer, served

EMPTY = Sent(200, chat("", "stop").body | {"usage": {"prompt_tokens": 20, "completion_tokens": 5}})


def says(answer):
    return lambda text: formatted(text, answer)


def with_spare(first, spare=None, program=None):
    """A selector that asks `first`, and then the spare. The compile's runs took 10 ms."""
    rows = [[Outcome(1, "7", seconds=0.01), Outcome(float(i % 2), "8", seconds=0.01)] for i in range(30)]
    table = OutcomeTable(
        [row.question for row in cases(30)], rows=rows, variants=[Variant(), Variant(model="spare")]
    )
    (program := program or student()).set_lm(first)
    models = {"spare": spare or lm_of(Engine(says("8")), "fake/spare")}
    return APS(metric=exact, models=models, evaluator=FixedEvaluator()).fit(program, table)


def both_ways(program):
    return program(question="?"), asyncio.run(program.acall(question="?"))


@pytest.mark.parametrize(
    "fault",
    [503, EMPTY, chat("<answer>7</answer>", "abort"), chat("<answer>7</answer>", "error"), "content_filter"],
)
def test_a_failure_is_passed_over_with_no_retry_and_is_not_cached(server, fault):
    server.reply, server.fault = says("7"), lambda text: fault
    program = with_spare(server.lm(cache=True, rollout_id=time.time_ns(), temperature=1))
    assert [prediction.answer for prediction in both_ways(program)] == ["8", "8"]
    assert len(server.bodies) == 2
    server.fault = lambda text: None
    assert "7" in [program(question="?").answer for _ in range(12)]


def test_with_no_stand_in_a_broken_reply_is_tried_again_and_never_returned(server):
    faults = iter([chat("<answer>1</answer>", "abort"), None])
    server.reply, server.fault = says("7"), lambda text: next(faults, "abort")
    with dspy.context(lm=server.lm()):
        program = optimizer().compile(student(), trainset=cases(2))
        assert program(question="?").answer == "7"
        with pytest.raises(LMServerError):
            program(question="?")


def test_a_failed_model_is_rested_and_tried_again_now_and_then(server):
    server.reply, server.fault = says("7"), lambda text: 503
    program = with_spare(server.lm())
    predictions = [program(question="?") for _ in range(40)]
    assert {one.answer for one in predictions} == {"8"} and 3 <= len(server.bodies) <= 8
    assert all(one.aps.failures[0].variant == Variant() for one in predictions)
    server.fault = lambda text: None
    assert [program(question="?").answer for _ in range(140)][-1] == "7"


def test_a_model_gets_its_retries_after_all_if_the_stand_in_fails_too():
    errors = iter([ServerError("down")])

    def fails_once(text):
        if error := next(errors, None):
            raise error
        return formatted(text, "7")

    def no_key(text):
        raise AuthError("wrong key")

    assert (
        with_spare(lm_of(Engine(fails_once)), lm_of(Engine(no_key), "fake/spare"))(question="?").answer == "7"
    )


def test_a_model_that_hangs_is_given_up_at_a_deadline_that_is_saved(server, monkeypatch):
    monkeypatch.setattr("aps_dspy.program.fallback.SHORTEST_DEADLINE", 1)
    released = threading.Event()
    server.reply = lambda text: released.wait(60) and formatted(text, "7")
    with_spare(server.lm()).save("selector.json")
    (own := student()).set_lm(server.lm())
    program = PromptSelector(own, models={"spare": lm_of(Engine(says("8")), "fake/spare")})
    program.load("selector.json")
    predictions = both_ways(program)
    released.set()
    assert all(one.answer == "8" and "No reply came" in one.aps.failures[0].error for one in predictions)


def test_an_apology_for_a_model_that_is_down_is_passed_over(server):
    class Apologising(dspy.Module):
        def __init__(self):
            self.solve = student()

        def forward(self, question):
            try:
                return self.solve(question=question)
            except Exception:
                return dspy.Prediction(answer="Sorry.")

    server.fault = lambda text: 503
    assert with_spare(server.lm(), program=Apologising())(question="?").answer == "8"


def test_a_refusal_after_a_tool_has_run_does_not_run_it_again():
    done = []

    class Acting(dspy.Module):
        def __init__(self):
            self.plan, self.solve, self.tool = student(), student(), dspy.Tool(lambda: done.append(1), "act")

        def forward(self, question):
            self.plan(question=question)
            self.tool()
            return self.solve(question=f"{question} is risky")

    table = OutcomeTable(["a"], ["", "Other."], [[Outcome(1), Outcome(1)]])
    with dspy.context(lm=model("cheap", 1, refusal=lambda text: "risky" in text and FLAGGED)):
        program = optimizer(prompts=None).fit(Acting(), table)
        with pytest.raises(dspy.LMError):
            program(question="Case abc")
    assert done == [1]


@pytest.mark.parametrize(
    "settings", [{"k": 1}, {"k": 3}, {"k": 4, "voting": "majority"}, {"k": 3, "budget": 0.5}]
)
def test_a_replay_asks_and_returns_what_the_served_program_does(settings):
    def refusal(text):
        return chance("refuses", text) < 0.3 and TOO_LONG

    train, models = cases(80), {"cheap": model("cheap", lambda text: chance(text), refusal=refusal)}
    with dspy.context(lm=model("dear", lambda text: chance(text) + 0.2, refusal=refusal)):
        aps = optimizer(prompts=["One.", "Two."], models=models, racing=False, run_dir="run", **settings)
        program = aps.compile(student(), trainset=train)
        table = StoredOutcomes.from_run("run").table
        replayed, golds = replay(program.selection.policy, table), {row.question: row.answer for row in train}
        for text, score, asked in zip(table.inputs, replayed.scores, replayed.asked, strict=True):
            try:
                prediction = program(question=text)
            except dspy.LMError:
                assert score == 0 and asked.all()
                continue
            assert score == (prediction.answer == golds[text])
            assert set(prediction.aps.variants) == {table.variants[j] for j in np.flatnonzero(asked)}


@pytest.mark.parametrize("fault", [503, 401, EMPTY])
def test_the_run_command_passes_over_a_model_that_is_down(server, monkeypatch, fault):
    monkeypatch.setenv("APS_API_KEY", KEY)
    Path("rows.csv").write_text("question,answer\n" + "".join(f"{row.question},7\n" for row in cases(24)))
    server.reply = says("7")
    models = ["--model", "dear", "--api-base", server.url]
    options = ["--price", "10", "10", "--add-model", "cheap=cheap,price=1/1", "--budget", "0.2"]
    assert main(["compile", "rows.csv", *models, *options, "--no-demos", "--max-calls", "90"]) == 0
    server.bodies.clear()
    server.fault = lambda text: fault if server.bodies[-1]["model"] == "cheap" else None
    assert (
        main(["run", "selector.json", "--data", "rows.csv", "--api-base", server.url, "-o", "out.jsonl"]) == 0
    )
    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(row["answer"], row["status"]) for row in rows] == [("7", "ok")] * 24
    assert 0 < sum(body["model"] == "cheap" for body in server.bodies) < 20


@pytest.mark.parametrize("stand_ins_fault", [413, 503])
def test_the_run_command_answers_the_rest_where_a_stand_in_fails_too(server, monkeypatch, stand_ins_fault):
    monkeypatch.setenv("APS_API_KEY", KEY)
    rows = cases(40)
    Path("rows.csv").write_text("question,answer\n" + "".join(f"{row.question},7\n" for row in rows))
    server.reply = says("7")
    models = ["--model", "first", "--api-base", server.url, "--add-model", "spare=spare"]
    assert main(["compile", "rows.csv", *models, "--no-demos", "--no-prompts"]) == 0

    def fault(text):
        if any(row.question in text for row in rows[::4]):
            return 413 if server.bodies[-1]["model"] == "first" else stand_ins_fault
        return None

    server.fault = fault
    line = ["run", "selector.json", "--data", "rows.csv", "--api-base", server.url, "--threads", "1"]
    assert main([*line, "-o", "out.jsonl"]) == 1
    assert Path("out.jsonl").read_text().count('"status": "ok"') == 30


def test_a_model_that_refuses_its_first_inputs_does_not_end_the_compile():
    small = model("cheap", 1, refusal=lambda text: len(small.engine.texts) < 9 and TOO_LONG)
    with dspy.context(lm=model("dear", 0.9)):
        program = optimizer(models={"cheap": small}, num_threads=1).compile(student(), trainset=cases(40))
    assert program.report.spend.refused == 8


@pytest.mark.parametrize("settings", [{"budget": 0.4}, {}])
def test_a_model_that_says_nothing_to_some_inputs_costs_no_more_than_the_report_says(settings):
    answer = model("cheap", 0.9).engine.reply
    quiet = lm_of(
        Engine(lambda text: "" if chance(CODE.findall(text)) < 0.25 else answer(text)), "fake/cheap"
    )
    others = {"models": {"cheap": quiet}} if settings else {"prompts": ["Try."]}
    with dspy.context(lm=model("dear", 0.9) if settings else quiet):
        program = optimizer(**others, **settings).compile(student(), trainset=cases(200))
        with dspy.track_usage() as usage:
            served(program, cases(300, start=1000))
    tokens = sum(used["prompt_tokens"] for used in usage.get_total_tokens().values())
    assert tokens / 300 < 1.2 * program.report.assessment.selector.input_tokens
    assert usage.get_total_tokens().get("fake/dear", {}).get("prompt_tokens", 0) < 0.45 * tokens


def test_the_encoder_never_runs_on_the_event_loop(monkeypatch):
    threads, encode = set(), encoder._encode
    with dspy.context(lm=model("cheap", 1)):
        program = NearestExamples(metric=exact).compile(student(), trainset=cases(10))
        monkeypatch.setattr(
            encoder, "_encode", lambda *args: threads.add(threading.current_thread()) or encode(*args)
        )
        asyncio.run(program.acall(question="Case neverseen"))
    assert threads and threading.current_thread() not in threads
