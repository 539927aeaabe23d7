"""Kept replies are never paid for twice, and never stand in for another model."""

import json
import random
import re
import shutil
import time
from itertools import count
from pathlib import Path
from typing import Literal

import dspy
import pytest
from dspy.lm15 import Message, Response, Usage

from aps_dspy import PlainAdapter
from aps_dspy.program.answering import evaluate
from tests.fakes import aps, exact, examples, formatted, student
from tests.provider_errors import chat
from tests.server import Server, compile_on

FIXTURES = Path(__file__).parents[1] / "fixtures"
MINE = "hosted_vllm/mine"


def ask(server, lm=None, rows=20, **settings):
    """The distinct answers, the requests that it took, and the spend."""
    before = len(server.bodies)
    with dspy.context(lm=server.lm(**{"name": MINE} | (lm or {}))):
        cells, spend = evaluate(student(), examples(rows), exact, **{"run_dir": "run"} | settings)
    return {cell.outcome.answer for cell in cells}, len(server.bodies) - before, spend


def serve(server, answer, sign):
    """Serve the model that always gives this answer, and show it only by one sign."""
    server.reply = lambda text: formatted(text, str(answer))
    if sign == "vllm":
        server.listing = [{"id": "mine", "root": f"/models/{answer}", "created": random.randrange(10**9)}]
    elif sign == "llama.cpp":
        server.listing = [{"id": f"{answer}.gguf", "object": "model", "created": int(time.time())}]
    elif sign == "ollama":
        server.listing = [{"id": "mine:latest", "owned_by": "library", "created": 10**9 + answer}]
    elif sign == "name":
        server.served = f"checkpoint-{answer}"
    elif sign == "fingerprint":
        server.fingerprint = lambda: f"fp_{answer}"


@pytest.fixture
def dspy_cache():
    before = dspy.cache
    dspy.configure_cache(enable_disk_cache=False)
    yield
    dspy.cache = before


@pytest.mark.parametrize("store", [{}, {"run_dir": None, "lm": {"cache": True}}])
@pytest.mark.parametrize("sign", ["vllm", "llama.cpp", "ollama", "name", "fingerprint"])
def test_another_model_under_the_same_name_is_asked(server, dspy_cache, sign, store):
    for answer, requests in [(1, 20), (1, 1), (2, 20), (2, 1), (1, 20)]:
        serve(server, answer, sign)
        assert ask(server, **store)[:2] == ({str(answer)}, requests)


def test_a_swap_in_the_middle_of_a_run_keeps_only_the_new_models_replies(server):
    serve(server, 1, "name")
    server.fault = lambda text: serve(server, 2, "name") if len(server.bodies) == 11 else None
    assert ask(server, num_threads=1)[0] == {"1", "2"}
    assert ask(server, num_threads=1)[:2] == ({"2"}, 10)


@pytest.mark.parametrize(("before", "after"), [([], ["vllm", "fingerprint"]), (["fingerprint"], [])])
def test_a_sign_that_comes_or_goes_shows_a_swap(server, before, after):
    for answer, signs in [(1, before), (2, after)]:
        server.fingerprint = lambda: None
        for sign in [None, *signs]:
            serve(server, answer, sign)
        assert ask(server)[:2] == ({str(answer)}, 20)


@pytest.mark.parametrize("sign", ["name", "fingerprint"])
def test_a_server_that_only_now_names_its_model_stops_a_resumed_run(server, sign):
    serve(server, 1, None)
    ask(server, rows=10)
    serve(server, 2, sign)
    with pytest.raises(ValueError, match="another model"):
        ask(server, num_threads=1)
    assert ask(server)[0] == {"2"}


def test_a_fingerprint_that_varies_by_itself_costs_nothing(server):
    numbers = count()
    server.fingerprint = lambda: f"fp_{next(numbers)}"
    assert [ask(server)[1] for _ in range(3)] == [20, 1, 1]


def test_a_dated_snapshot_on_new_machines_costs_nothing(server):
    server.served = "gpt-4o-mini-2024-07-18"
    for answer, requests in [(1, 20), (2, 1)]:
        serve(server, answer, "fingerprint")
        assert ask(server)[:2] == ({"1"}, requests)


def test_the_check_stays_within_the_cap_and_loses_no_later_reply(server):
    server.served = "checkpoint"
    with dspy.context(lm=server.lm()):
        first, again = (
            aps(prompts=None, demos=False, max_calls=100, run_dir="run").compile(
                student(), trainset=examples()
            )
            for _ in range(2)
        )
    assert again.variants == first.variants and len(server.bodies) == first.report.calls + 1
    assert again.report.calls == first.report.calls == again.report.spend.reused_calls + 1


def test_a_server_that_is_down_leaves_kept_replies_usable(server):
    serve(server, 1, "name")
    ask(server)
    server.fault = lambda text: "drop"
    answers, _, spend = ask(server)
    assert answers == {"1"} and spend.reused_calls == 20
    assert re.search(r"20 of the calls were reused.* from 20\d\d-\d\d-\d\d [\d:]{8} UTC", str(spend))


@pytest.mark.parametrize("run_dirs", [("a", "b"), (None, None)])
def test_dspys_cache_never_answers_for_a_second_server(server, dspy_cache, run_dirs):
    with Server() as other:
        for answer, (host, run_dir) in enumerate(zip([server, other], run_dirs, strict=True)):
            serve(host, answer, None)
            assert ask(host, {"cache": True}, run_dir=run_dir)[0] == {str(answer)}


def test_an_address_in_the_environment_counts(server, monkeypatch):
    with Server() as other:
        for answer, host in enumerate([server, other]):
            serve(host, answer, None)
            monkeypatch.setenv("OPENAI_API_BASE", host.url)
            assert ask(host, {"name": "openai/gpt-4o-mini", "api_base": None})[0] == {str(answer)}


def test_afresh_resumes_an_interrupted_run_and_repeats_a_finished_one(server):
    settings = {"afresh": True, "prices": {MINE: (10, 10)}}
    capped = ask(server, {"max_tokens": 20}, max_dollars=0.015, **settings)[1]
    assert 0 < capped < 20
    assert [ask(server, {"max_tokens": 20}, **settings)[1] for _ in range(2)] == [20 - capped, 20]


def test_afresh_resumes_once_after_a_failure(server):
    server.fault = lambda text: 500 if "sum of 4 and" in text else None
    assert [ask(server, afresh=True)[2].reused_calls for _ in range(3)] == [0, 19, 0]


@pytest.mark.parametrize(
    "field", ["response", "charge", "message", "parts", "role", "received", "finish_reason"]
)
def test_a_damaged_line_costs_at_most_its_call(server, field):
    ask(server)
    journal = Path("run/journal.jsonl")
    journal.write_text(journal.read_text().replace(f'"{field}"', '"damaged"', 1) + '\n[[],1]\n["finished",3]')
    assert [ask(server)[1] for _ in range(2)] == [1, 0]


def test_the_journal_holds_no_key_or_address(server):
    serve(server, 1, "vllm")
    ask(server)
    assert not re.search("sk-test|127.0.0.1|/models/", Path("run/journal.jsonl").read_text())


@pytest.mark.parametrize("folder", ["v1/run", "v2"])
def test_a_journal_of_each_version_is_found(engine, folder):
    Path("run").mkdir()
    shutil.copy(FIXTURES / folder / "journal.jsonl", "run")
    with dspy.context(adapter=PlainAdapter()):
        for _ in range(2):
            spend = aps(run_dir="run").compile(student(), trainset=examples(12)).report.spend
            assert spend.reused_calls == 36 and spend.reused_since and not engine.requests
    assert json.loads(Path("run/journal.jsonl").read_text().splitlines()[0])["version"] == 2


def test_a_journal_whose_header_names_its_first_version_opens(server):
    ask(server)
    journal = Path("run/journal.jsonl")
    journal.write_text(journal.read_text().replace('"version": 2', '"version": 2, "first_version": 1', 1))
    assert "first_version" in journal.read_text() and ask(server)[1] == 0


def test_a_server_that_restarts_with_another_context_size_has_the_same_model(server):
    for n_params, n_ctx, requests in [(360, 2048, 20), (360, 4096, 1), (1700, 4096, 20)]:
        server.listing = [{"id": "mine", "meta": {"n_params": n_params, "n_ctx": n_ctx}}]
        assert ask(server)[1] == requests


def test_replies_that_were_cut_off_are_asked_for_again_with_another_context_size(server):
    server.listing, server.fault = [{"id": "mine", "meta": {"n_ctx": 512}}], lambda text: "short"
    ask(server)
    assert ask(server)[1] == 1
    server.listing, server.fault = [{"id": "mine", "meta": {"n_ctx": 4096}}], lambda text: None
    assert ask(server)[1] == 20


class Decider:
    """A decision model, whose answers DSPy reads from the provider's body."""

    supports_decision_requests = True

    def __init__(self):
        self.asked = 0

    def complete(self, request):
        self.asked += 1
        answer = {"type": "choice", "choice": "a", "probabilities": {"a": 0.9, "b": 0.1}, "confidence": 0.8}
        body = {"typesafe": {"answers": {"answer": answer}}, "echo": "A secret"}
        usage = Usage(input_tokens=9, output_tokens=1)
        return Response(None, request.model, Message.assistant("a"), "stop", usage, provider_data=body)


def test_a_decision_model_resumes_and_nothing_else_of_its_body_is_kept():
    class Decide(dspy.Signature):
        question: str = dspy.InputField()
        answer: Literal["a", "b"] = dspy.OutputField(desc="Which is it?")

    def decide():
        with dspy.context(lm=dspy.LM("fake/decider", engine=engine, cache=False)):
            cells, _ = evaluate(dspy.Predict(Decide), examples(3), run_dir="run")
        return [cell.prediction.answer for cell in cells], engine.asked

    engine, journal = Decider(), Path("run/journal.jsonl")
    assert decide() == decide() == (["a"] * 3, 3)
    assert "secret" not in journal.read_text()
    journal.write_text(journal.read_text().replace('"provider_data"', '"dropped"'))  # As release 0.2 kept it.
    assert decide() == (["a"] * 3, 6)


def test_a_model_that_said_nothing_is_wrong_on_every_resume(server):
    server.fault = lambda text: chat("", "stop")
    assert [ask(server, rows=1)[2].bad_format for _ in range(2)] == [1, 1]


def test_two_servers_with_one_model_name_share_nothing(server):
    compile_on(server, run_dir="run")
    with Server() as other:
        compile_on(other, run_dir="run")
        assert len(other.bodies) == 120
