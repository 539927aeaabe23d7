"""A later compile in the same run folder pays for about what is new."""

import random

import dspy
import pytest

from aps_dspy import APS, LinearEvaluator, text_match
from tests.fakes import (
    ADD,
    MULTIPLY,
    QUESTION,
    Engine,
    aps,
    copier,
    examples,
    lm_of,
    rankings,
    student,
    tickets,
)


def paid(engine, optimizer, rows, program=None):
    before = len(engine.requests)
    selector = optimizer.compile(program or student(), trainset=rows)
    return len(engine.requests) - before, selector


def defaults(**settings):
    evaluator = LinearEvaluator(features="words")
    return APS(metric=text_match, evaluator=evaluator, run_dir="run", **{"max_calls": 400} | settings)


def test_the_order_of_the_examples_changes_nothing(engine):
    rows = examples(100)
    _, first = paid(engine, defaults(), rows)
    calls, again = paid(engine, defaults(), random.Random(0).sample(rows, 100))
    assert calls == 0 and rankings(again) == rankings(first)


@pytest.mark.slow
@pytest.mark.parametrize("max_calls", [400, 3000])
@pytest.mark.parametrize("program", [student(), dspy.ChainOfThought("question -> answer")])
def test_a_tenth_more_examples_cost_about_a_tenth(engine, max_calls, program):
    first, _ = paid(engine, defaults(max_calls=max_calls), examples(100), program)
    later, _ = paid(engine, defaults(max_calls=max_calls), examples(110), program)
    assert 0 < later < 0.2 * first
    assert paid(engine, defaults(max_calls=max_calls), examples(110), program)[0] == 0


@pytest.mark.slow
def test_the_new_examples_can_be_shown(engine):
    engine.reply = copier
    paid(engine, defaults(), tickets(60))
    new = [
        dspy.Example(question=f"Is the shop open on day {n}", answer="hours").with_inputs("question")
        for n in range(6)
    ]
    _, program = paid(engine, defaults(), tickets(60) + new)
    assert "Is the shop open" in str(program.messages_of("4 matched examples", question="Are you open?"))


def test_a_new_prompt_or_model_pays_for_its_own_column(engine):
    paid(engine, aps(run_dir="run"), examples())
    assert paid(engine, aps(run_dir="run", prompts=[ADD, MULTIPLY, f"{ADD} Twice."]), examples())[0] == 40
    assert paid(engine, aps(run_dir="run", models={"big": lm_of(Engine(), "fake/big")}), examples())[0] == 0


@pytest.mark.parametrize("program", [student(), dspy.ChainOfThought("question -> answer")])
def test_a_prompt_added_to_the_written_ones_leaves_their_replies_in_use(engine, program):
    _, first = paid(engine, defaults(), examples(100), program)
    written = first.variants[1].prompt

    def sent():
        return sum(written in text and len(QUESTION.findall(text)) == 1 for text in engine.texts)

    before = sent()
    paid(engine, defaults(prompts=[*first.variants, "Mind the signs."], demos=True), examples(100), program)
    assert sent() < 1.25 * before  # With no prompts to write, the cap pays for a few more inputs.


def test_a_selectors_written_prompts_are_kept_on_new_data(engine):
    first, writer = defaults().compile(student(), trainset=examples(60)), Engine()
    optimizer = aps(prompts=first.variants, prompt_model=lm_of(writer))
    assert optimizer.compile(student(), trainset=examples(start=300)).prompts == first.prompts
    assert not writer.requests
