"""A variant's own certainty decides when to go on, and token probabilities are asked for unnoticed."""

import asyncio
import json
from pathlib import Path

import dspy
import numpy as np
import pytest

from tests.fakes import exact, formatted, student
from tests.provider_errors import openai
from tests.support_desk import Sorter, answers_and_dollars, class_of, desk, labelled, sorter
from tests.world import PRICES

TEST = labelled(100, start=5000)


def cascade(**settings):
    optimizer = desk(metric=exact, local=False, k=2, budget=0.45, **settings)
    return optimizer.compile(student(), trainset=labelled(150))


def score(program):
    return np.mean(answers_and_dollars(program, TEST)[0] == [row.answer for row in TEST])


@pytest.fixture
def dear():
    lm = sorter("dear", 1)
    with dspy.context(lm=lm):
        yield lm


@pytest.mark.slow
def test_token_probabilities_send_just_the_doubtful_inputs_on(dear):
    knowing, blind = (cascade(models={"cheap": sorter("cheap", 0.7, knows=knows)}) for knows in (True, False))
    assert score(knowing) > 0.97 and score(blind) < 0.9
    for row in TEST[:10]:
        prediction = asyncio.run(knowing.acall(**row.inputs()))
        assert json.dumps(prediction.toDict()) == json.dumps({"answer": row.answer})


def test_they_are_asked_for_only_where_they_can_pay(dear):
    cheap = sorter("cheap", 0.7, knows=True)
    desk(metric=exact, local=False, models={"cheap": cheap}).compile(student(), trainset=labelled(30))
    assert all(request.config.logprobs is None for request in cheap.engine.requests)
    program = cascade(models={"cheap": cheap})
    dear.engine.requests.clear()
    score(program)
    assert dear.engine.requests and all(request.config.logprobs is None for request in dear.engine.requests)


def test_asking_for_them_buys_no_kept_reply_again(dear):
    models = {"cheap": sorter("cheap", 0.7, knows=True)}
    desk(metric=exact, local=False, models=models, run_dir="run").compile(student(), trainset=labelled(150))
    spend = cascade(models=models, run_dir="run").report.spend
    assert spend.reused_calls == spend.calls


@pytest.mark.parametrize(("full", "text"), [(1, "{:.2f}"), (100, "{:.0f}%")])
def test_a_programs_own_confidence_counts_on_any_scale(dear, full, text):
    guesser = Sorter("rule", 0.7)

    def rule(question):
        answer, is_right = guesser.answer(question)
        return dspy.Prediction(answer=answer, confidence=text.format(full * (0.9 if is_right else 0.6)))

    assert score(cascade(programs={"rule": rule})) > 0.97


def with_null_probabilities(completion, request):
    if request.get("logprobs"):
        completion["choices"][0]["logprobs"] = {"content": [{"token": "a", "logprob": None}]}
    return completion


@pytest.mark.parametrize(
    "trouble",
    [
        openai(400, "invalid_request_error", "`logprobs` is not supported with this model"),
        openai(400, "invalid_request_error", "Unknown field in the request"),
        openai(403, "invalid_request_error", "You are not allowed to request logprobs from this model"),
        "null",
    ],
)
def test_a_compile_carries_on_where_a_provider_refuses_or_garbles_them(dear, server, trouble):
    guesser = Sorter("cheap", 0.7)
    server.reply = lambda text: formatted(text, guesser.answer(text)[0])
    if trouble == "null":
        server.amend = with_null_probabilities
    else:
        server.fault = lambda text: server.bodies[-1].get("logprobs") and trouble
    program = cascade(models={"cheap": server.lm()}, prices=PRICES)
    asked = sum(bool(body.get("logprobs")) for body in server.bodies)
    assert 0 < asked <= 16 and not program.report.spend.failed
    assert score(program) > 0.7 and sum(bool(body.get("logprobs")) for body in server.bodies) == asked


@pytest.mark.slow
def test_they_arrive_from_a_server_and_from_dspys_cache(dear, server):
    guesser = Sorter("cheap", 0.7)
    server.reply = lambda text: formatted(text, guesser.answer(text)[0])

    def amend(completion, request):
        if request.get("logprobs"):
            answer, is_right = guesser.answer(request["messages"][-1]["content"])
            parts = [("Thinking of login first", -3), ("<answer>", 0), (answer, -0.01 if is_right else -1)]
            tokens = [{"token": token, "logprob": logprob} for token, logprob in [*parts, ("</answer>", 0)]]
            completion["choices"][0]["logprobs"] = {"content": tokens}
        return completion

    server.amend, cheap = amend, server.lm(cache=True)
    program = cascade(models={"cheap": cheap})
    assert score(program) > 0.97 and score(program) > 0.97
    question = TEST[0].question
    assert student()(question=question, lm=cheap).toDict() == {"answer": guesser.answer(question)[0]}
    assert program(question=question).answer == class_of(question)


def test_a_run_folder_keeps_no_alternative_tokens_that_nobody_asked_for(dear, server):
    guesser = Sorter("cheap", 0.7)
    server.reply = lambda text: formatted(text, guesser.answer(text)[0])

    def amend(completion, request):
        if request.get("logprobs"):
            token = {"token": "CHOSEN", "logprob": -1, "top_logprobs": [{"token": "OTHER", "logprob": -2}]}
            completion["choices"][0]["logprobs"] = {"content": [token]}
        return completion

    server.amend = amend
    cascade(models={"cheap": server.lm()}, prices=PRICES, run_dir="run")
    kept = Path("run/journal.jsonl").read_text()
    assert "CHOSEN" in kept and "OTHER" not in kept
