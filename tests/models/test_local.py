"""The embedded engine, on a real small model."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
import pytest
from huggingface_hub import try_to_load_from_cache

from aps_dspy import APS, PlainAdapter, local_lm
from aps_dspy.data.synthetic import synthetic_examples, synthetic_match
from tests.fakes import student

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lm():
    return local_lm("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=6)


def test_a_batch_gives_each_caller_its_own_reply(lm):
    questions = [
        "What is the capital of France?",
        "In one word, and without any explanation, what colour is grass?",
    ]
    alone = [lm(question)[0] for question in questions]
    with ThreadPoolExecutor(2) as pool:
        assert [replies[0] for replies in pool.map(lm, questions)] == alone
    assert "France" in alone[0] and asyncio.run(lm.acall(questions[0])) == alone[:1]
    assert (
        lm.history[0]["response"].finish_reason == "length"
        and lm.history[0]["usage"]["completion_tokens"] == 6
    )


def test_too_long_an_input_is_refused(lm):
    with pytest.raises(dspy.ContextWindowExceededError):
        lm("word " * 9000)


def test_a_compile_on_a_real_model(lm):
    with dspy.context(lm=lm, adapter=PlainAdapter(), num_threads=32):
        optimizer = APS(metric=synthetic_match, max_calls=40, prompt_model=lm.copy(max_tokens=20))
        program = optimizer.compile(student(), trainset=synthetic_examples())
        prediction = program(question="Lyon")
    assert len(program.prompts) > 1 and 20 < program.report.calls <= 40
    assert prediction.answer and prediction.aps.prompt in program.prompts


def test_the_plain_adapter_sends_the_prompt_and_the_question_alone(engine):
    engine.reply = lambda text: " 4 \n"
    with dspy.context(adapter=PlainAdapter()):
        prompted = dspy.Predict(dspy.Signature("question -> answer: int").append_instructions("Be brief."))
        assert prompted(question="2 + 2?").answer == 4
    assert engine.texts == ["Be brief.\n\n2 + 2?"] and engine.requests[0].system is None


def test_a_hub_model_is_known_by_its_commit_and_states_its_context(lm):
    assert Path(try_to_load_from_cache(lm.engine.name, "config.json", revision=lm.engine.identity)).is_file()
    assert lm.engine.context == 8192
