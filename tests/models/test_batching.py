"""Batching never changes a reply. The models are tiny and random, so any leak between rows shows."""

import asyncio
import gc
import random
import subprocess
import sys
import threading
from pathlib import Path

import dspy
import pytest
import torch
from dspy.lm15 import Config, ContextLengthError, InvalidRequestError, Message, Request
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from aps_dspy import APSError, PlainAdapter, local_lm
from aps_dspy.models.local import LocalEngine
from tests.fakes import aps, examples, student
from tests.models.tiny import ARCHITECTURES, TEMPLATE, tiny_model

SYSTEM = "answer each question with care."
REFUSES_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
    + TEMPLATE
)
DROPS_SYSTEM = TEMPLATE.replace("in messages", "in messages if m.role != 'system'")


def words(rng, length):
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz ", k=length))


def request(*turns, system=SYSTEM, **settings):
    messages = tuple((Message.user, Message.assistant)[i % 2](text) for i, text in enumerate(turns))
    return Request("local/tiny", messages, system=system, config=Config(**{"max_tokens": 12} | settings))


def varied(**settings):
    """Requests of many lengths: bare, after the same example, and after one of their own. One is repeated."""
    rng = random.Random(0)
    fixed = [words(rng, 40), words(rng, 5)]
    starts = [[], [], [], fixed, fixed, fixed, [words(rng, 70), "a"], [words(rng, 25), "b"]]
    requests = [request(*start, words(rng, rng.randint(1, 30)), **settings) for start in starts]
    return [*requests, requests[0]]


def summary(response):
    return response.message.parts[0].text, response.finish_reason, response.usage.output_tokens


def alone(engine, requests):
    return [summary(engine.complete(one)) for one in requests]


def together(engine, requests):
    return [summary(result.result()) for result in [engine.submit(one) for one in requests]]


@pytest.fixture
def passes():
    """The thread, rows and tokens of every pass through any model."""
    seen = []

    def note(module, arguments):
        if isinstance(module, torch.nn.Embedding):
            seen.append((threading.current_thread(), *arguments[0].shape))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        yield seen


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batch_gives_the_replies_that_transformers_gives_one_by_one(architecture, passes):
    name = tiny_model("model", architecture)
    requests = varied()
    replies = together(local_lm(name).engine, requests)
    assert max(rows for _, rows, _ in passes) == (1 if architecture == "rwkv" else len(requests))

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    for one, (text, _, count) in zip(requests, replies, strict=True):
        chat = [{"role": "system", "content": SYSTEM}]
        chat += [{"role": message.role, "content": message.text} for message in one.messages]
        inputs = tokenizer.apply_chat_template(chat, return_tensors="pt")
        written = model.generate(**inputs, max_new_tokens=12)[0, inputs["input_ids"].shape[1] :]
        assert (text, count) == (tokenizer.decode(written, skip_special_tokens=True), len(written))
    assert len(set(replies)) > len(requests) / 2


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text", "mamba"])
def test_rows_keep_their_own_seeds_limits_and_stops(architecture):
    engine = local_lm(tiny_model("model", architecture)).engine
    requests = [
        *varied(temperature=1.5, seed=1)[:3],
        *varied(temperature=1.5, seed=2, top_p=0.9, max_tokens=60)[:3],
        *varied(stop=("e", "k"), max_tokens=2)[:3],
        *varied(temperature=0.7, seed=3, top_k=5, stop=("q",))[3:6],
    ]
    replies = alone(engine, requests)
    assert together(engine, requests) == replies == together(engine, requests[::-1])[::-1]
    assert replies[0][0][:6] != replies[3][0][:6]


def test_samples_without_a_seed_differ():
    engine = local_lm(tiny_model("model")).engine
    assert len(set(together(engine, [request("go", temperature=2.0)] * 6))) > 3


def test_a_stop_string_ends_only_the_reply_that_holds_it():
    engine = local_lm(tiny_model("model")).engine
    whole = alone(engine, varied())
    longest = max((text for text, *_ in whole), key=len)
    stop = longest[3:6]
    replies = together(engine, varied(stop=(stop, "[user]")))
    assert [text for text, *_ in replies] == [text.partition(stop)[0] for text, *_ in whole]
    for before, after in zip(whole, replies, strict=True):
        assert (after[1] == "stop" and after[2] < before[2]) if stop in before[0] else after == before


def test_the_models_repetition_penalty_ignores_padding():
    name = tiny_model("model")
    plain = alone(local_lm(name).engine, varied())
    GenerationConfig(repetition_penalty=5.0, eos_token_id=1).save_pretrained(name)
    engine = local_lm(name).engine
    assert together(engine, varied()) == alone(engine, varied()) != plain


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral"])
def test_a_long_input_cuts_short_only_its_own_reply(architecture):
    engine = local_lm(tiny_model("model", architecture, max_position_embeddings=200)).engine
    assert engine.context == 200
    short, long = varied()[:3], request("z" * 152)
    results = [engine.submit(one) for one in [long, request("z" * 200), request("a"), *short]]
    assert summary(results[0].result())[1:] == ("length", 200 - results[0].result().usage.input_tokens)
    assert isinstance(results[1].exception(), ContextLengthError)
    assert [summary(result.result()) for result in results[3:]] == alone(engine, short)
    assert max(result.result().usage.output_tokens for result in results[3:]) == 12


@pytest.mark.parametrize("template", [REFUSES_SYSTEM, DROPS_SYSTEM, None], ids=["refuses", "drops", "none"])
def test_without_a_system_role_the_user_says_that_text(template):
    engine = local_lm(tiny_model("model", template=template)).engine
    given = engine.complete(request("one?", "two", "three?"))
    folded = engine.complete(request(f"{SYSTEM}\n\none?", "two", "three?", system=None))
    assert (summary(given), given.usage) == (summary(folded), folded.usage)


def test_a_request_that_the_template_refuses_fails_alone():
    template = "{% if messages | length > 2 %}{{ raise_exception('One turn only') }}{% endif %}" + TEMPLATE
    engine = local_lm(tiny_model("model", template=template)).engine
    bad, good = engine.submit(request("a", "b", "c")), engine.submit(request("a"))
    assert good.result().usage.output_tokens
    with pytest.raises(InvalidRequestError, match="One turn only"):
        bad.result()


def test_one_thread_generates_and_a_batch_holds_a_bounded_number_of_tokens(passes):
    lm = local_lm(tiny_model("model", "mistral"), device="cpu", batch_size=64, max_tokens=2)
    rng = random.Random(0)
    with dspy.context(lm=lm):
        calls = [(lambda text: lm(text), (words(rng, rng.randint(200, 400)),)) for _ in range(64)]
        assert len(dspy.Parallel(num_threads=64, disable_progress_bar=True)(calls)) == 64
    assert len({thread for thread, *_ in passes}) == 1
    assert 2000 < max(rows * tokens for _, rows, tokens in passes) <= 8192


def test_a_reply_that_outgrows_its_batch_goes_on_unchanged(monkeypatch):
    engine = local_lm(tiny_model("model")).engine
    requests = varied(max_tokens=40, temperature=0.5, seed=4)[:3]
    expected = alone(engine, requests)
    monkeypatch.setattr("aps_dspy.models.generation.BATCH_TOKENS", 280)
    monkeypatch.setattr("aps_dspy.models.batching.FIRST_RESERVE", 2)
    assert together(engine, requests) == expected
    assert max(count for *_, count in expected) > 20


def test_shared_starts_are_read_once_and_little_is_padded(passes):
    engine = local_lm(tiny_model("model"), device="cpu").engine  # A GPU pads more, to make fewer passes.
    engine.complete(request("load"))
    rng = random.Random(0)
    fixed = [words(rng, 200), words(rng, 200)]
    own = [words(rng, rng.randint(50, 350)) for _ in range(8)]
    requests = [request(example, "a", words(rng, 10), max_tokens=1) for example in [*fixed * 4, *own]]
    passes.clear()
    together(engine, requests)
    distinct = len(SYSTEM) + sum(map(len, [*fixed, *own])) + len(requests) * 32  # With the turns' markers.
    assert sum(rows * tokens for _, rows, tokens in passes) < 1.1 * distinct


def test_async_calls_share_a_batch_and_a_cancelled_one_harms_nobody(passes):
    lm = local_lm(tiny_model("model"), max_tokens=4)

    async def ask():
        tasks = [asyncio.create_task(lm.acall(f"question {letter}")) for letter in "abcdefghijklmnopqrst"]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return await asyncio.gather(*tasks[1:])

    assert asyncio.run(ask())[-1] == lm("question t")
    assert max(rows for _, rows, _ in passes) > 10


def test_a_batch_that_runs_out_of_memory_is_halved_and_only_what_cannot_fit_alone_fails(passes):
    def scarce(module, arguments):
        if isinstance(module, torch.nn.Embedding) and arguments[0].numel() > 300:
            raise torch.OutOfMemoryError

    name = tiny_model("model", "mistral")
    expected, engine = alone(local_lm(name).engine, varied()), local_lm(name).engine
    with torch.nn.modules.module.register_module_forward_pre_hook(scarce):
        too_long, *others = [engine.submit(one) for one in [request("z" * 400), *varied()]]
        assert [summary(result.result()) for result in others] == expected
        assert isinstance(too_long.exception(), torch.OutOfMemoryError)
        passes.clear()
        together(engine, [request(letter, system=None, max_tokens=1) for letter in "abcd"])
    assert max(rows for _, rows, _ in passes) == 4


def test_a_compile_fills_the_batch_with_no_setting(passes):
    with dspy.context(lm=local_lm(tiny_model("model"), batch_size=24, max_tokens=2), adapter=PlainAdapter()):
        aps().compile(student(), trainset=examples(16))
    assert dspy.settings.num_threads < max(rows for _, rows, _ in passes) <= 24


def test_thinking_can_be_turned_off():
    template = TEMPLATE + "{% if enable_thinking is false %}no thoughts{% endif %}"
    name = tiny_model("model", template=template)
    usual, direct = local_lm(name, max_tokens=1), local_lm(name, max_tokens=1, reasoning_effort="none")
    usual("go"), direct("go")
    read = [lm.history[-1]["usage"]["prompt_tokens"] for lm in (usual, direct)]
    assert read[1] - read[0] == len("no thoughts")


def test_token_probabilities_are_the_models_own():
    name = tiny_model("model")
    engine = local_lm(name).engine
    results = [engine.submit(one) for one in [request("go", system=None, logprobs=2), *varied()]]
    reply = results[0].result()
    assert results[1].result().logprobs is None
    assert "".join(each.token for each in reply.logprobs) == reply.message.text

    prompt = AutoTokenizer.from_pretrained(name)("[user]go")["input_ids"]
    written = [each.token_id for each in reply.logprobs]
    logits = AutoModelForCausalLM.from_pretrained(name)(torch.tensor([prompt + written])).logits[0]
    expected = logits[len(prompt) - 1 : -1].log_softmax(-1)[range(len(written)), written]
    assert [each.logprob for each in reply.logprobs] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("setting", [{"dtype": "bf16"}, {"device": "gpu"}])
def test_a_wrong_setting_is_named_at_once(setting):
    with pytest.raises(APSError, match=next(iter(setting))):
        local_lm(tiny_model("model"), **setting)


def test_the_identity_has_the_precision_that_is_really_used():
    name = tiny_model("model")
    AutoModelForCausalLM.from_pretrained(name).to(torch.bfloat16).save_pretrained(name)
    on_cpu, own, half = (local_lm(name, device="cpu", dtype=dtype) for dtype in (None, "auto", "bfloat16"))
    assert on_cpu.engine.identity != own.engine.identity == half.engine.identity


def test_the_thread_ends_with_its_engine(passes):
    lm = local_lm(tiny_model("model"), max_tokens=1)
    with dspy.context(disable_history=True):
        lm("go")
    thread = passes[-1][0]
    del lm
    gc.collect()
    thread.join(timeout=30)
    assert not thread.is_alive()


def reused():
    """How many kept replies a compile on the folder "model" finds."""
    with dspy.context(lm=local_lm("model", max_tokens=2), adapter=PlainAdapter()):
        program = aps(run_dir="run").compile(student(), trainset=examples(4))
    return program.report.spend.reused_calls


def test_kept_replies_are_reused_until_the_weights_change():
    tiny_model("model")
    assert reused() == 0
    tiny_model("model")  # The same weights, saved again.
    assert reused() > 0
    tiny_model("model", seed=1)
    assert reused() == 0


def test_replies_under_the_keys_of_format_version_1_are_found(monkeypatch):
    saved_at = Path(tiny_model("model"), "model.safetensors").stat().st_mtime_ns
    with monkeypatch.context() as patch:
        patch.setattr(LocalEngine, "identity", f"[{saved_at}]")
        patch.delattr(LocalEngine, "version_1_identity")
        assert reused() == 0
    assert reused() > 0
    tiny_model("model", seed=1)
    assert reused() == 0


def test_the_identity_is_that_of_the_weights_in_use():
    name = tiny_model("model")
    first, loaded = local_lm(name).engine.identity, local_lm(name)
    loaded("go", max_tokens=1)
    Path(name, "chat_template.jinja").write_text(DROPS_SYSTEM)
    assert loaded.engine.identity == first != local_lm(name).engine.identity


def test_a_model_that_cannot_be_loaded_says_why():
    Path("empty").mkdir()
    with pytest.raises(dspy.LMError, match="'empty' can't be loaded"):
        local_lm("empty")("go")
    with pytest.raises(APSError, match="batch_size"):
        local_lm("empty", batch_size=0)


@pytest.mark.slow
def test_ctrl_c_stops_the_reply_and_the_process_ends_cleanly():
    """A thread that is still inside torch when Python exits would abort the process."""
    name = tiny_model("model", "mamba")
    GenerationConfig(suppress_tokens=[1]).save_pretrained(name)
    script = """
import signal, threading, aps_dspy
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
lm = aps_dspy.local_lm("model")
lm("go", max_tokens=1)
threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
try:
    lm("go", max_tokens=10**6)
except KeyboardInterrupt:
    print("stopped")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "stopped\n"), done.stderr
