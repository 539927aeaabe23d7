"""A key goes only to the address that it was given for, also after a pickle has left it out."""

import asyncio
import copy
import pickle

import dspy
import pytest

from aps_dspy import APSError, Variant
from tests.fakes import ADD, aps, examples, student
from tests.fixed_selector import selector_of
from tests.pickles import NEW_KEY, QUESTION, in_new_process, keyless, reloaded, stored
from tests.server import KEY


@pytest.fixture(autouse=True)
def providers_keys(isolated, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GROQ_API_KEY"):
        monkeypatch.setenv(name, NEW_KEY)


def on(lm, **config):
    own = dspy.Predict("question -> answer", **config)
    own.set_lm(lm)
    return selector_of(own, [ADD])


def refusal():
    return pytest.raises(APSError, match="saved without its key.*Give it again")


def refuses(program):
    with refusal():
        program(question=QUESTION)
    with refusal():
        asyncio.run(program.acall(question=QUESTION))


@pytest.mark.parametrize("name", ["openai/x", "anthropic/x", "gemini/x", "groq/x", "hosted_vllm/x"])
def test_an_lm_that_lost_its_key_makes_no_call(server, name):
    refuses(reloaded(on(server.lm(name))))
    assert not server.keys


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": "hunter2"},
        {"api_key": NEW_KEY},  # The variable may hold another key where the program is loaded.
        {"api_key": lambda: "from-a-vault"},
        {"api_key": "none", "extra_headers": {"X-Gateway": KEY}},
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"extra_query": {"api-key": KEY}},
        {"api_base": "{url}?code=hunter2"},
    ],
)
def test_wherever_the_key_was(server, settings):
    settings = settings | {"api_base": settings.get("api_base", "{url}").format(url=server.url)}
    with refusal():
        reloaded(on(keyless(server, **settings)))(question=QUESTION)
    assert not server.keys and b"hunter2" not in stored("program")


def test_another_account_at_the_provider_does_not_stand_in(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    refuses(reloaded(on(server.lm(api_base=None))))
    assert not server.keys


def test_copies_and_further_pickles_stay_without_a_key_until_they_get_one(server):
    again = pickle.loads(pickle.dumps(on(server.lm())))
    lm = again.student.lm
    for twin in (again.deepcopy(), reloaded(again), again.export(), on(lm.copy(temperature=1))):
        refuses(twin)
    with refusal():
        copy.deepcopy(lm)("Hello")
    with refusal():
        aps().compile(again.export(), trainset=examples())
    assert not server.keys and ADD in str(again.messages(question=QUESTION))
    again.set_lm(lm.copy(api_key=KEY))
    assert again(question=QUESTION).answer == "42" and server.keys == {f"Bearer {KEY}"}


def test_a_new_process_refuses_too(server):
    on(server.lm()).save("program", save_program=True)
    code = """
import dspy, json
try:
    dspy.load("program", allow_pickle=True).student.lm("Hello")
except Exception as error:
    print(json.dumps(type(error).__name__))
"""
    assert in_new_process(code) == "APSError" and not server.keys


@pytest.mark.parametrize("variant", [Variant(model="big"), Variant(program="other"), Variant(program="rule")])
def test_models_and_programs_answer_once_they_are_bound_again(server, variant):
    other, hidden = student(), server.lm()
    other.set_lm(server.lm())
    programs = {"other": other, "rule": lambda question: hidden(question)[0]}
    bound = {"models": {"big": server.lm()}, "programs": programs}
    again = reloaded(selector_of(student(), [variant], **bound))
    refuses(again)
    again.bind(**bound)
    assert again(question=QUESTION).answer == "0" and server.keys == {f"Bearer {KEY}"}


def test_a_key_in_a_predictors_config(server):
    again = reloaded(on(keyless(server), api_key=KEY))
    refuses(again)
    again.student.update_config(api_key=KEY)
    assert again(question=QUESTION).answer == "42" and server.keys == {f"Bearer {KEY}"}


@pytest.mark.parametrize("model", ["openai/embed", lambda texts, **options: [[1.0] for _ in texts]])
def test_an_embedder_that_lost_its_key_makes_no_call(server, model):
    own = student()
    own.embedder = dspy.Embedder(model, api_base=server.url, api_key=KEY, caching=False)
    embedder = reloaded(selector_of(own, [ADD])).student.embedder
    with refusal():
        embedder("text")
    with refusal():
        asyncio.run(embedder.acall("text"))
    assert not server.keys


@pytest.mark.parametrize("settings", [{}, {"api_key": NEW_KEY}, {"prompt_cache_key": "tickets-of-this-week"}])
def test_a_providers_key_is_read_from_the_environment_again(server, monkeypatch, settings):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    on(keyless(server, api_base=None, **settings)).save("program", save_program=True)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert dspy.load("program", allow_pickle=True)(question=QUESTION).answer == "42"
    assert server.keys == {f"Bearer {KEY}"}


@pytest.mark.parametrize(
    ("name", "settings", "sent"),
    [
        ("hosted_vllm/mine", {}, "EMPTY"),
        ("ollama_chat/mine", {}, "ollama"),
        ("openai/mine", {"api_key": "none"}, "none"),
        ("openai/mine", {"api_key": "sk-no-key-required"}, "sk-no-key-required"),
    ],
)
def test_a_local_server_without_a_key_keeps_working(server, name, settings, sent):
    assert reloaded(on(keyless(server, name, **settings)))(question=QUESTION).answer == "42"
    assert server.keys == {f"Bearer {sent}"}
