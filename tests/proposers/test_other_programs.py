"""What is proposed for programs that reason, use tools, have steps or give structured outputs."""

import json
from typing import Literal

import dspy
import pytest

from aps_dspy import APS, APSError, LinearEvaluator, PlainAdapter, PromptSelector
from aps_dspy.baselines import NearestExamples
from tests.fakes import (
    ADD,
    MULTIPLY,
    QUESTION,
    Engine,
    Model,
    TwoSteps,
    accuracy,
    aps,
    exact,
    examples,
    formatted,
    lm_of,
    solve,
    student,
)

WRITERS_CUE = '"Your task is to"'


def defaults(**settings):
    return APS(metric=exact, evaluator=LinearEvaluator(features="words"), **{"max_calls": 200} | settings)


def reasoner():
    return dspy.ChainOfThought("question -> answer")


def needs_examples(text):
    """A model that keeps to the format only once it has seen it."""
    if len(QUESTION.findall(text)) == 1:
        return "No idea."
    return formatted(text, solve(f"{ADD} {MULTIPLY} {text}"))


def test_gold_answers_are_tried_before_giving_up_on_unreadable_replies(engine):
    engine.reply = needs_examples
    program = aps(demos=True, max_calls=800).compile(reasoner(), trainset=examples(64))
    assert accuracy(program, examples(4, start=200)) == 1 and "Nothing scored" not in str(program.report)


def test_compile_still_gives_up_if_the_gold_answers_do_not_help(engine):
    engine.reply = lambda text: "No idea."
    program = aps(demos=True, max_calls=800).compile(reasoner(), trainset=examples(64))
    assert "Nothing scored" in str(program.report)
    assert len({QUESTION.findall(text)[-1] for text in engine.texts}) <= 16


@pytest.mark.parametrize(("rows", "racing"), [(20, False), (10, True)])
def test_a_program_that_reasons_gets_examples_without_a_second_round(engine, rows, racing):
    engine.reply = needs_examples
    program = aps(prompts=[], demos=True, racing=racing).compile(reasoner(), trainset=examples(rows))
    assert accuracy(program, examples(4, start=200)) == 1


def test_the_report_says_when_one_round_leaves_no_examples_to_show(engine):
    program = aps(demos=True, racing=False).compile(TwoSteps(), trainset=examples(10))
    assert "No examples were shown" in str(program.report)


def test_only_a_prompt_that_reaches_a_predictor_is_written(engine):
    optimizer = defaults(predictors=["draft"], demos=False, max_calls=440)
    planned = optimizer.estimate(TwoSteps(), trainset=examples(14)).calls
    program = optimizer.compile(TwoSteps(), trainset=examples(14))
    requests = [text for text in engine.texts if WRITERS_CUE in text]
    assert all("writes notes" in text for text in requests) and program.report.calls <= planned
    for variant in program.variants[1:]:
        assert any(variant.prompt in text and "`answer`" not in text for text in engine.texts)


class Arithmetic(dspy.Signature):
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="Digits only")


@pytest.fixture
def agent(engine):
    def look_up(word: str):
        return word

    writer = Model()

    def reply(text):
        if WRITERS_CUE in text:
            return writer(text)
        calls = {"tool_calls": [{"name": "submit", "args": {"answer": solve(f"{ADD} {text}")}}]}
        return f"<next_thought>I add.</next_thought><tool_calls>{json.dumps(calls)}</tool_calls>"

    engine.reply = reply
    return dspy.ReAct(Arithmetic, tools=[look_up], max_iters=2)


def test_an_agent_is_shown_its_first_steps_and_its_writer_the_users_fields(engine, agent):
    program = defaults().compile(agent, trainset=examples(16))
    assert "- answer: Digits only" in engine.texts[0] and "turn_budget" not in engine.texts[0]
    assert "3 nearest worked examples" in [variant.name for variant in program.variants]
    shown = next(text for text in engine.texts if text.count("I add.") == 3 and WRITERS_CUE not in text)
    assert shown.count('{"tool_calls": [{"name": "submit"') == 3 and shown.count("<tools>") == 1
    program.save("agent.json")
    PromptSelector(agent).load("agent.json")


class Extract(dspy.Signature):
    text: str = dspy.InputField()
    name: str = dspy.OutputField()
    title: str = dspy.OutputField()
    age: int | None = dspy.OutputField()


def test_an_example_with_an_empty_field_is_shown(engine):
    rows = [dspy.Example(text=f"I am {n}", name=n, title="", age=None).with_inputs("text") for n in "ABC"]
    program = aps(prompts=[], demos=True, metric=lambda gold, pred: 1)
    engine.reply = lambda text: formatted(text, "1")
    program.compile(dspy.Predict(Extract), trainset=rows)
    assert any(text.count("I am") == 3 for text in engine.texts)


def test_the_plain_adapter_shows_no_answer_in_a_form_that_it_reads(engine):
    tagger = dspy.Predict(dspy.Signature({"text": dspy.InputField(), "kind": dspy.OutputField()}))
    tagger.signature = tagger.signature.with_updated_fields("kind", type_=Literal["a"] | None)
    rows = [dspy.Example(text=text, kind=None).with_inputs("text") for text in "xyz"]
    engine.reply = lambda text: text.splitlines()[-2]
    with dspy.context(adapter=PlainAdapter()):
        assert NearestExamples(metric=exact).compile(tagger, trainset=rows)(text="w").kind is None


def test_other_wordings_leave_inputs_for_the_report_to_score(engine):
    wordings = ("{}", "Please answer: {}", "{} Thanks")
    rows = [
        row.copy(question=wording.format(row.question)).with_inputs("question")
        for row in examples(35)
        for wording in wordings
    ]
    with pytest.warns(UserWarning, match="repeat an earlier input"):
        program = defaults(max_calls=800, demos=False).compile(student(), trainset=rows)
    assert program.report.assessment.inputs >= 12


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"max_dollars": 1}, "price for fake/teacher"), ({"batch_api": True}, "teacher would run in a batch")],
)
def test_a_teacher_that_cannot_be_run_is_refused_before_any_call(server, settings, cause):
    teacher = reasoner()
    teacher.set_lm(lm_of(Engine(), "fake/teacher"))
    with dspy.context(lm=server.lm()), pytest.raises(APSError, match=cause):
        defaults(run_dir="run", **settings).compile(reasoner(), trainset=examples(), teacher=teacher)
    assert not server.bodies
