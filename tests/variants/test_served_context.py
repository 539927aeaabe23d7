"""Examples fit the context that a server reports."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest

from aps_dspy import Variant
from aps_dspy.variants import context_window
from aps_dspy.variants.variant import Demos
from tests.fakes import student
from tests.fixed_selector import selector_of
from tests.server import KEY, Handler, text_of

QUESTION = "What is the sum of 20 and 22?"
SMALL = 900  # Tokens, with room for the student's own demo and some of the six examples.


@pytest.fixture
def pages(server, monkeypatch):
    """What the server says at each path beside its chat. `server.asked` has the requests for them."""
    pages, server.asked, post = {}, [], Handler.do_POST

    def answer(handler):
        server.asked.append((handler.path, handler.headers["Authorization"]))
        handler.rfile.read(int(handler.headers["Content-Length"] or 0))
        page = pages.get(handler.path)
        handler.send(page() if callable(page) else page or {}, 200 if page else 404)

    monkeypatch.setattr(Handler, "do_GET", answer)
    monkeypatch.setattr(Handler, "do_POST", lambda h: answer(h) if h.path == "/api/show" else post(h))
    return pages


def program_on(lm):
    own = student()
    own.demos = [dspy.Example(question="The student's own demo", answer="1")]
    own.set_lm(lm)
    return selector_of(own, [Variant(demos=Demos(count=6))])


def shown(server, program, question=QUESTION):
    """How many of the selector's examples the request held."""
    program(question=question)
    text = text_of(server.bodies[-1])
    assert "The student's own demo" in text
    return text.count("What is the") - 1


@pytest.mark.parametrize(
    "said",
    [
        {
            "/v1/models": {
                "data": [{"id": "other", "max_model_len": 9999}, {"id": "mine", "max_model_len": SMALL}]
            }
        },
        {"/v1/models": {"data": [{"id": "model.gguf", "meta": {"n_ctx": SMALL, "n_ctx_train": 40960}}]}},
        {"/api/ps": {"models": [{"name": "mine:latest", "context_length": SMALL}]}},
        {"/api/ps": {"models": []}, "/api/show": {"parameters": f"top_k 20\nnum_ctx      {SMALL}"}},
    ],
)
def test_a_small_context_gets_fewer_examples_and_is_asked_for_once(server, pages, said):
    pages |= said
    program = program_on(server.lm("hosted_vllm/mine", max_tokens=600))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: program(question=QUESTION), range(4)))
    asyncio.run(program.acall(question=QUESTION))
    assert 0 < shown(server, program) < 6
    assert len(server.asked) == len(set(server.asked)) and {key for _, key in server.asked} == {
        f"Bearer {KEY}"
    }


def test_ollamas_default_is_assumed_until_it_has_loaded_the_model(server, pages):
    pages["/api/ps"] = {"models": []}
    program = program_on(server.lm("ollama_chat/mine"))
    assert shown(server, program, QUESTION + "長" * 3600) == 0
    pages["/api/ps"] = {"models": [{"name": "mine", "context_length": 32768}]}
    context_window._for_now.expire(time.monotonic() + context_window.ASK_AGAIN_SECONDS)
    assert shown(server, program, QUESTION + "長" * 3600) == 6


@pytest.mark.parametrize("page", [None, b"<html>", [1], {"data": [{"id": "mine", "max_model_len": "many"}]}])
def test_a_server_that_says_nothing_of_use_gets_all_examples(server, pages, page):
    pages |= {"/v1/models": page, "/api/ps": page}
    assert shown(server, program_on(server.lm("hosted_vllm/mine"))) == 6


def test_a_list_that_hangs_delays_one_call_briefly(server, pages):
    over = threading.Event()
    pages["/v1/models"] = lambda: over.wait(30)
    program, started = program_on(server.lm("hosted_vllm/mine")), time.monotonic()
    assert [shown(server, program) for _ in range(3)] == [6] * 3
    over.set()
    assert time.monotonic() - started < 10 and len(server.asked) == 1


def test_no_key_of_the_environment_goes_with_the_question(server, pages, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    shown(server, program_on(dspy.LM("hosted_vllm/mine", api_base=server.url, cache=False)))
    assert {key for _, key in server.asked} == {None}
