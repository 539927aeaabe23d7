"""Several models and programs on the command line, and what each server is sent."""

import json
import sys
from pathlib import Path

import dspy
import pytest

from tests.fakes import ADD, MULTIPLY, QUESTION, Engine, aps, examples, formatted, lm_of, solve, student
from tests.server import KEY, Handler, Server

OTHER_KEY = "sk-other-0123456789"


def always_right(text):
    return formatted(text, solve(f"{ADD} {MULTIPLY} {text}"))


def sums(question):
    """A rule, which makes no LM call."""
    _, a, b = QUESTION.findall(question)[-1]
    return str(int(a) + int(b))


def thinker():
    return dspy.ChainOfThought(dspy.Signature("question -> answer", MULTIPLY))


@pytest.fixture
def other():
    with Server() as running:
        running.reply = always_right
        yield running


def ask(run, flags):
    assert run(f"compile train.csv --method original {flags}")[0] == 0
    return run(f"run selector.json 'sum of 1 and 2' {flags}")


def test_each_model_has_its_own_address_price_and_key(run, server, other, monkeypatch):
    monkeypatch.setenv("APS_API_KEY_BIG", OTHER_KEY)
    big = f"--add-model big=large,api-base={other.url},price=100/200"
    assert run(f"compile train.csv --no-prompts --price 1 2 {big} @")[0] == 0
    assert (server.keys, other.keys) == ({f"Bearer {KEY}"}, {f"Bearer {OTHER_KEY}"})
    assert {body["model"] for body in other.bodies} == {"large"}
    stored = "".join(path.read_text() for path in Path().rglob("*.json*"))
    assert not any(secret in stored for secret in (KEY, OTHER_KEY, server.url, other.url))

    assert "big is the model hosted_vllm/large" in run("show selector.json")[1]
    assert "big" in run("show selector.json 'What is the sum of 1 and 2?'")[1].splitlines()[0]
    assert "Give --api-base URL --add-model big,api-base=URL" in run("run selector.json hello")[2]
    assert "named bog. It has: big" in run("run selector.json hello --add-model bog @")[2]
    row = json.loads(run(f"run selector.json 'sum of 1 and 2' --add-model big,api-base={other.url} @")[1])
    assert (row["answer"], row["variant"]) == ("3", "big")
    assert row["dollars"] == pytest.approx((3 * 100 + 1 * 200) / 1e6)


def test_a_second_model_on_the_same_server_needs_no_flag_to_load(run, server, monkeypatch):
    monkeypatch.setenv("APS_API_KEY_LARGE", OTHER_KEY)
    assert run("compile train.csv --prompts prompts.txt --add-model large @")[0] == 0
    assert {body["model"] for body in server.bodies} == {"mine", "large"} and len(server.keys) == 1
    assert "Score: 1.000" in run(f"run selector.json --data test.csv --api-base {server.url}")[2]
    assert server.keys == {f"Bearer {KEY}"}


def test_a_model_that_moves_to_another_server_leaves_the_key_behind(run, server, other):
    answer = server.reply
    server.reply = lambda text: (
        answer(f"{ADD} {MULTIPLY} {text}") if server.bodies[-1]["model"] == "large" else "0"
    )
    assert run("compile train.csv --no-prompts --add-model large --threads 1 @")[0] == 0
    assert run(f"run selector.json 'sum of 1 and 2' --add-model large,api-base={other.url} @")[0] == 0
    assert other.keys == {"Bearer none"}


@pytest.mark.parametrize(
    "flags",
    [
        "--model openai/gpt-4o-mini --method original",
        "--no-prompts --add-model openai/gpt-4o @",
        "--prompt-model openai/gpt-4o --max-calls 60 @",
        "--prompt-model writer,api-base={url} --max-calls 60 @",
        "--no-prompts --add-model big=large,api-base={url} @",
    ],
)
def test_the_servers_key_goes_nowhere_else(run, other, monkeypatch, flags):
    monkeypatch.setenv("OPENAI_API_BASE", other.url)
    monkeypatch.setenv("OPENAI_API_KEY", OTHER_KEY)
    monkeypatch.setattr(Handler, "do_POST", refusing_at(other))
    run(f"compile train.csv {flags.format(url=other.url)}")
    run("run selector.json hello")
    assert other.keys and f"Bearer {KEY}" not in other.keys
    assert (f"Bearer {OTHER_KEY}" in other.keys) == ("openai/" in flags)


def refusing_at(server, post=Handler.do_POST):
    """That server notes the key and refuses it, whichever API is called."""

    def refuse(handler):
        if handler.server is not server:
            return post(handler)
        handler.rfile.read(int(handler.headers["Content-Length"]))
        server.keys.add(handler.headers["Authorization"])
        return handler.send({"error": {"message": "Incorrect API key."}}, 401)

    return refuse


def test_a_providers_key_does_not_go_to_a_server(run, server, monkeypatch):
    monkeypatch.delenv("APS_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", OTHER_KEY)
    assert ask(run, f"--model openai/gpt-4o-mini --api-base {server.url}")[0] == 0
    assert server.keys == {"Bearer none"}


@pytest.mark.parametrize(
    ("typed", "listed", "sent", "limit"),
    [
        ("openai/gpt-oss-20b", ["openai/gpt-oss-20b"], "openai/gpt-oss-20b", "max_tokens"),
        ("openai/gpt-oss-20b", [], "openai/gpt-oss-20b", "max_tokens"),
        ("openai/gpt-4o", ["openai/gpt-4o"], "openai/gpt-4o", "max_tokens"),
        ("deepseek/my-finetune", [], "deepseek/my-finetune", "max_tokens"),
        ("Qwen/Qwen3-8B", [], "Qwen/Qwen3-8B", "max_tokens"),
        ("hosted_vllm/Qwen/Qwen3-8B", [], "Qwen/Qwen3-8B", "max_tokens"),
        ("llama3.2:1b", [], "llama3.2:1b", "max_tokens"),
        ("openai/llama3.2", ["llama3.2:latest"], "llama3.2", "max_tokens"),
        ("openai/gpt-4o-mini", [], "gpt-4o-mini", "max_completion_tokens"),
    ],
)
def test_a_server_is_sent_its_own_name_for_the_model(run, server, typed, listed, sent, limit):
    server.listing = [{"id": name} for name in listed] or None
    assert ask(run, f"--model {typed} --api-base {server.url}")[0] == 0
    assert (server.bodies[-1]["model"], server.bodies[-1][limit]) == (sent, 1000)


@pytest.mark.parametrize("flags", ["--model claude-opus-4-7", "--model mine --temperature default"])
def test_no_temperature_goes_to_a_model_that_is_known_to_refuse_it(run, server, flags):
    assert ask(run, f"{flags} --api-base {server.url}")[0] == 0
    assert not any("temperature" in body for body in server.bodies)


@pytest.fixture
def reasoning(monkeypatch):
    """Every server refuses what OpenAI's reasoning models refuse, in their words."""
    chat = Handler.chat
    refusals = {
        "max_tokens": "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported parameter: 'temperature' is not supported with this model.",
    }

    def refuse(handler, request):
        for name in refusals.keys() & request.keys():
            return handler.send({"error": {"message": refusals[name], "type": "invalid_request_error"}}, 400)
        return chat(handler, request)

    monkeypatch.setattr(Handler, "chat", refuse)


def test_a_deployment_that_refuses_the_defaults_works(run, server, reasoning):
    status, out, error = run("compile train.csv --prompts prompts.txt @")
    assert status == 0 and "refuses a temperature" in error and "failed" not in out
    assert "Score: 1.000 on 6" in run("run selector.json --data test.csv @")[2]
    assert {body["max_completion_tokens"] for body in server.bodies} == {1000}


def test_a_temperature_that_the_user_chose_is_not_dropped(run, reasoning):
    status, _, error = run("compile train.csv --prompts prompts.txt --temperature 0.7 @")
    assert status == 1 and "'temperature' is not supported" in error


@pytest.mark.parametrize(
    ("name", "takes_temperature"),
    [
        ("openai/gpt-6-sol", False),
        ("gpt-6-sol", False),
        ("deepseek-reasoner", True),
        ("google/gemini-2.5-pro", True),
    ],
)
def test_a_reasoning_model_has_room_to_think(run, server, name, takes_temperature):
    server.thinking = lambda text: 3000
    status, out, _ = ask(run, f"--model {name} --api-base {server.url}")
    assert status == 0 and json.loads(out)["status"] == "ok"
    assert ("temperature" in server.bodies[-1]) == takes_temperature


@pytest.mark.parametrize("name", ["mine", "openai/gpt-6-sol"])
def test_a_selector_remembers_each_models_effort(run, server, name):
    flags = f"--model {name} --reasoning-effort low --add-model large,reasoning-effort=high"
    assert run(f"compile train.csv --no-prompts {flags} --api-base {server.url}")[0] == 0
    compiled = {(body["model"], body["reasoning_effort"]) for body in server.bodies}
    assert compiled == {(name.removeprefix("openai/"), "low"), ("large", "high")}
    assert not {"max_tokens", "max_completion_tokens", "temperature"} & set().union(*server.bodies)
    for flag, sent in {"": "low", "--reasoning-effort medium": "medium"}.items():
        assert run(f"run selector.json 'sum of 1 and 2' --api-base {server.url} {flag}")[0] == 0
        assert server.bodies[-1]["reasoning_effort"] == sent


def test_an_added_model_keeps_its_effort(run, server):
    server.reply = lambda text: always_right(text) if server.bodies[-1]["model"] == "large" else "0"
    assert run("compile train.csv --no-prompts --add-model large,reasoning-effort=high --threads 1 @")[0] == 0
    assert json.loads(run("run selector.json 'sum of 1 and 2' @")[1])["variant"] == "large"
    assert server.bodies[-1]["reasoning_effort"] == "high"


THROUGH_LITELLM = ["bedrock/amazon.nova-lite-v1:0", "vertex_ai/gemini-2.5-flash", "mistral/my-finetune"]


@pytest.mark.parametrize("name", THROUGH_LITELLM)
@pytest.mark.parametrize("flags", ["--model {}", "--add-model big={} @", "--prompt-model {} @"])
def test_a_provider_that_needs_litellm_says_so(run, server, monkeypatch, name, flags):
    monkeypatch.setitem(sys.modules, "litellm", None)
    status, _, error = run(f"compile train.csv --dry-run {flags.format(name)}")
    assert status == 1 and "Install dspy[litellm]" in error


@pytest.mark.parametrize("name", THROUGH_LITELLM)
def test_a_gateway_is_sent_such_a_name_as_it_is(run, server, name):
    assert ask(run, f"--model {name} --api-base {server.url}")[0] == 0
    assert server.bodies[-1]["model"] == name


def test_other_programs_are_variants(run, server):
    programs = f"--add-program rule={__name__}:sums --add-program {__name__}:thinker"
    assert run(f"compile train.csv --no-prompts {programs} @")[0] == 0
    missing = run("run selector.json hello @")[2]
    assert "Give --add-program rule=module:name --add-program thinker=module:name" in missing
    rows = list(map(json.loads, run(f"run selector.json --data test.csv {programs} @")[1].splitlines()))
    assert {(row["variant"], row["calls"], row["score"]) for row in rows} == {
        ("rule", 0, 1),
        ("thinker", 1, 1),
    }


def test_compare_takes_models_and_gives_the_budget_to_aps_alone(run, other):
    big = f"--add-model big=large,api-base={other.url},price=100/200"
    flags = f"--prompts prompts.txt --no-demos --select-on question --budget 0.5 --price 1 2 {big}"
    assert run(f"compare train.csv {flags} @")[0] == 0
    methods = json.loads(Path("comparison/results.json").read_text())["settings"]["methods"]
    assert [methods[name].get("budget") for name in ("original", "fixed", "aps")] == [None, None, 0.5]
    assert (methods["aps"]["demos"], methods["aps"]["select_on"]) == (False, ["question"]) and other.bodies


def test_a_selector_from_python_names_all_that_it_needs(run):
    with dspy.context(lm=lm_of(Engine(), "fake/small")):
        optimizer = aps(models={"big": lm_of(Engine(), "fake/large")}, programs={"rule": sums})
        optimizer.compile(student(), trainset=examples()).save("mine.json")
    others = "--add-model big=fake/large --add-program rule=module:name"
    assert f"Give --program module:name {others}" in run("run mine.json hello")[2]
    assert f"Give --model fake/small {others}" in run("run mine.json hello --program tests.fakes:student")[2]
    assert "rule is a program" in run("show mine.json --program tests.fakes:student")[1]


def test_flags_change_the_lm_of_a_users_program(run, engine):
    flags = "--program tests.fakes:student --temperature 0.5 --max-tokens 77 --reasoning-effort low"
    assert ask(run, flags)[0] == 0
    assert (engine.requests[-1].config.temperature, engine.requests[-1].config.max_tokens) == (0.5, 77)
    assert engine.requests[-1].config.reasoning.effort == "low"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"--add-model big=large,key={OTHER_KEY}", "APS_API_KEY_NAME"),
        (f"--add-model big=large,api-base=http://me:{OTHER_KEY}@127.0.0.1/v1", "no password"),
        ("--add-model big=large,price=1", "can't read its price"),
        ("--add-model big=large,price=-1/2", "below zero"),
        ("--add-model big=a --add-model BIG=b", "Two models are named"),
        ("--add-model big=mine,price=3/4 --price 1 2", "two prices"),
        ("--add-model big=large --method opro", "has no --add-model"),
        ("--add-program tests.fakes:PROMPTS", "is a list"),
        ("--reasoning-effort lots", "one of: none, minimal, low"),
        ("--prompts prompts.txt --no-prompts", "either"),
    ],
)
def test_a_mistake_is_named_and_repeats_no_key(run, server, flags, cause):
    status, _, error = run(f"compile train.csv {flags} @")
    assert status == 1 and cause in error and OTHER_KEY not in error and not server.bodies
