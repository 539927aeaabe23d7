import json
import random
import re
from pathlib import Path

import dspy
import pytest
from dspy.lm15 import ContextLengthError

from aps_dspy import APS, APSError, LinearEvaluator, PlainAdapter, PromptSelector, text_match
from aps_dspy.baselines import NearestAnswer, NearestExamples
from tests.fakes import (
    ADD,
    MULTIPLY,
    QUESTION,
    Engine,
    TwoSteps,
    accuracy,
    aps,
    copier,
    examples,
    formatted,
    lm_of,
    solve,
    student,
    tickets,
)

WORDS = LinearEvaluator(features="words")


@pytest.fixture
def copying(engine):
    engine.reply = copier
    return engine


def compiled(rows, **settings):
    return APS(metric=text_match, max_calls=300, evaluator=WORDS, local=False, **settings).compile(
        student(), trainset=rows
    )


def test_the_defaults_find_that_the_nearest_examples_help(copying):
    program = compiled(tickets(60))
    assert accuracy(program, tickets(9, start=100)) == 1 and program.report.gain_claimed
    assert "example" in program(question="The parcel is late").aps.variant.name
    assert program.variants[0].name == "original"
    assert "training examples" in str(program.report) and "Dropped as hopeless" in str(program.report)


def test_examples_are_saved_and_shown_again_after_loading(copying):
    program = compiled(tickets(60))
    program.save("selector.json")
    again = PromptSelector(student())
    again.load("selector.json")
    for each in (program, again):
        each(question="The parcel is late")
    assert copying.texts[-1] == copying.texts[-2] and "delivery" in copying.texts[-1]


@pytest.mark.parametrize("settings", [{"demos": False}, {"prompts": [ADD]}])
def test_examples_can_be_kept_out(copying, settings):
    compiled(tickets(60), run_dir="run", **settings).save("selector.json")
    assert not json.loads(Path("selector.json").read_text())["selection"]["demos"]
    assert not any(re.search(r"<answer>\s*(billing|login|delivery)", text) for text in copying.texts)


def test_answers_that_can_only_be_copied_give_no_gain(copying):
    rng = random.Random(0)
    codes = [
        (f"What is the code of locker {i} in hall {rng.randrange(99)}", f"k{rng.randrange(10**6)}")
        for i in range(30)
    ]
    wordings = ("{}?", "{}", "Please answer: {}? Thanks")
    rows = [
        dspy.Example(question=w.format(q), answer=a).with_inputs("question")
        for q, a in codes
        for w in wordings
    ]
    with pytest.warns(UserWarning, match="repeat an earlier input"):
        program = compiled(rows)
    assert not program.report.gain_claimed and program.report.assessment.informative_inputs == 0


def test_the_users_own_demos_stay_beside_ours(copying):
    own = student()
    own.demos = [dspy.Example(question="Combien?", answer="trois")]
    program = aps(prompts=[], demos=True, metric=text_match).compile(own, trainset=tickets(30))
    assert accuracy(program, tickets(3, start=100)) == 1 and all("trois" in text for text in copying.texts)


def test_each_predictor_is_shown_its_own_step_of_a_successful_run(engine):
    program = aps(demos=True, max_calls=600).compile(TwoSteps(), trainset=examples())
    assert any(variant.demos and variant.demos.source == "runs" for variant in program.variants)
    with_demos = [text for text in engine.texts if len(QUESTION.findall(text)) > 1]
    drafts = [text for text in with_demos if "<answer>" not in text]
    assert drafts and len(drafts) < len(with_demos)
    for kind, a, b, notes in re.findall(QUESTION.pattern + r"\?\s*</question>\s*<notes>\s*(\d+)", drafts[0]):
        assert int(notes) == (int(a) + int(b) if kind == "sum" else int(a) * int(b))
    assert "<notes>" in drafts[0].rpartition("<question>")[0].partition("</question>")[2]


def test_a_teacher_supplies_the_examples(engine):
    teacher = dspy.ChainOfThought("question -> answer")
    teacher.set_lm(lm_of(Engine(lambda text: formatted(text, solve(f"{ADD} {MULTIPLY} {text}")))))
    pupil, optimizer = dspy.ChainOfThought("question -> answer"), aps(prompts=[], demos=True, max_calls=100)
    assert "run the teacher on 10 inputs" in str(
        optimizer.estimate(pupil, trainset=examples(), teacher=teacher)
    )
    program = optimizer.compile(pupil, trainset=examples(), teacher=teacher)
    assert program.variants[1].name == "3 nearest worked examples"
    assert len(QUESTION.findall(engine.texts[-1]) + QUESTION.findall(engine.texts[-2])) > 2
    with pytest.raises(APSError, match="teacher must have the student's predictors"):
        optimizer.compile(pupil, trainset=examples(), teacher=TwoSteps())
    with pytest.raises(APSError, match="demos=True"):
        aps().compile(pupil, trainset=examples(), teacher=teacher)


def test_examples_are_cut_to_the_models_context(engine):
    def reply(text):
        if text.count("number") > 3:
            raise ContextLengthError("Too long.")
        return copier(text)

    engine.reply = reply
    program = NearestExamples(metric=text_match).compile(student(), trainset=tickets(30))
    assert accuracy(program, tickets(1, start=100)) == 1
    assert [text.count("number") - 1 for text in engine.texts] == [8, 4, 2]
    engine.context, engine.reply = 700, copier  # A window that is known wastes no call.
    program(question="The parcel is late")
    assert 0 < engine.texts[-1].count("number") < 8


def test_the_plain_adapter_states_the_instructions_once_and_puts_the_nearest_last(engine):
    told = dspy.Predict(dspy.Signature("question -> answer", "Name the team."))
    with dspy.context(adapter=PlainAdapter()):
        NearestExamples(metric=text_match).compile(told, trainset=tickets(30))(
            question="The parcel is late, number 5"
        )
    assert engine.texts[0].count("Name the team.") == 1
    assert engine.texts[0].splitlines()[-3:-1] == ["The parcel is late, number 5", "delivery"]


def test_the_nearest_answer_needs_no_model(engine):
    program = NearestAnswer(metric=text_match).compile(student(), trainset=tickets(30))
    assert accuracy(program, tickets(6, start=100)) == 1 and not engine.requests


@pytest.mark.slow
def test_a_program_that_reasons_gets_examples_even_with_no_other_candidate(copying):
    optimizer = APS(metric=text_match, prompts=[], demos=True, max_calls=300, evaluator=WORDS)
    program = optimizer.compile(dspy.ChainOfThought("question -> answer"), trainset=tickets(60))
    assert accuracy(program, tickets(6, start=100)) == 1
