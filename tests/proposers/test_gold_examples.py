"""Gold examples where the predictor's fields are not just the examples': renamed, native or added."""

import json
import re
from dataclasses import replace
from pathlib import Path

import dspy
import pytest
from dspy._vendor.lm15.types import TokenLogprob

from aps_dspy import APS, LinearEvaluator, PromptSelector, number_match
from aps_dspy.baselines import NearestAnswer, NearestExamples
from tests.fakes import (
    ADD,
    MULTIPLY,
    QUESTION,
    Engine,
    Model,
    TwoSteps,
    copier,
    exact,
    examples,
    formatted,
    lm_of,
    solve,
    student,
    tickets,
)


def optimizer(metric=exact, **settings):
    settings = {"prompts": [], "demos": True, "max_calls": 300} | settings
    return APS(metric=metric, evaluator=LinearEvaluator(features="words"), **settings)


def names(program):
    return [variant.name for variant in program.variants]


class Triage(dspy.Module):
    def __init__(self, kind=dspy.Predict):
        super().__init__()
        self.predict = kind("text -> category")

    def forward(self, ticket):
        return dspy.Prediction(label=self.predict(text=ticket).category)


class Mail(dspy.Module):
    def __init__(self):
        super().__init__()
        self.predict = dspy.Predict("title, text -> category")

    def forward(self, ticket, subject):
        return dspy.Prediction(label=self.predict(title=subject, text=ticket).category)


def labelled(count, start=0, **more):
    rows = [dspy.Example(ticket=row.question, label=row.answer, **more) for row in tickets(count, start)]
    return [row.with_inputs("ticket", *more) for row in rows]


def same_label(example, prediction):
    return example.label == prediction.label


@pytest.fixture
def copying(engine):
    def reply(text):
        shown = re.findall(r"<category>\s*(\w+)\s*</category>", text)
        return formatted(text, shown[-1] if shown else "unsure")

    engine.reply = reply


@pytest.mark.usefixtures("copying")
@pytest.mark.parametrize("kind", [dspy.Predict, dspy.ChainOfThought])
@pytest.mark.parametrize("racing", [True, False])
def test_a_module_that_renames_its_predictors_fields_is_shown_gold_examples(kind, racing):
    program = optimizer(same_label, racing=racing).compile(Triage(kind), trainset=labelled(45))
    program.save("selector.json")
    again = PromptSelector(Triage(kind))
    again.load("selector.json")
    assert all(again(ticket=row.ticket).label == row.label for row in labelled(6, start=100))
    assert program.report.gain_claimed and "No examples" not in str(program.report)


@pytest.mark.usefixtures("copying")
@pytest.mark.parametrize("method", [NearestExamples, NearestAnswer])
def test_the_baselines_follow_renamed_fields_too(method):
    prediction = method(metric=same_label).compile(Triage(), trainset=labelled(30))(
        ticket="My parcel is late"
    )
    assert prediction.label == "delivery" and "text" not in prediction


@pytest.mark.usefixtures("copying")
@pytest.mark.parametrize("racing", [True, False])
def test_where_the_names_cannot_be_paired_the_report_says_so(racing):
    report = str(
        optimizer(same_label, racing=racing).compile(Mail(), trainset=labelled(45, subject="Help")).report
    )
    assert "the predictor's inputs are named title, text, and the examples' ticket, subject" in report
    assert "metric" not in report


class Thinker(Engine):
    supports_reasoning = True


def reasoner():
    return dspy.ChainOfThought("question -> answer")


def knows(text):
    return formatted(text, solve(f"{ADD} {MULTIPLY} {text}"))


def test_a_model_that_reasons_natively_gets_gold_examples_in_the_first_round():
    thinker = Thinker(copier)
    with dspy.context(lm=lm_of(thinker)):
        program = optimizer(num_threads=1).compile(reasoner(), trainset=tickets(45))
    assert "4 matched examples" in names(program) and program.report.gain_claimed
    assert any(re.search("<answer>\\s*(billing|login|delivery)", text) for text in thinker.texts[:3])
    assert not any("not supplied" in text for text in thinker.texts)


@pytest.mark.parametrize(("options", "has_working"), [({}, False), ({"reasoning_effort": "none"}, True)])
def test_worked_examples_are_tried_only_where_their_working_is_shown(options, has_working):
    with dspy.context(lm=lm_of(Thinker(knows), **options)):
        program = optimizer().compile(reasoner(), trainset=examples())
    assert any("worked" in name for name in names(program)) == has_working


@pytest.mark.parametrize("working", ["I work it out, and the answer is ", "计算之后，答案是"])
def test_a_program_that_works_in_its_answer_is_also_shown_its_own_working(engine, working):
    def imitates(text):
        """It works unless it is shown bare answers, and multiplies only after seeing working."""
        answer, is_shown_working = solve(f"{ADD} {MULTIPLY} {text}"), working in text
        if re.search(r"<answer>\s*\d", text):
            return formatted(text, "0")
        is_right = is_shown_working or QUESTION.findall(text)[-1][0] == "sum"
        return formatted(text, f"{working}{answer if is_right else 0}.")

    engine.reply = imitates
    program = optimizer(number_match).compile(student(), trainset=examples())
    assert {"4 matched examples", "3 nearest worked examples"} <= set(names(program))
    assert all(number_match(row, program(**row.inputs())) for row in examples(6, start=100))
    assert "8 matched examples" not in names(program)
    assert len(set(engine.texts)) == len(engine.texts)  # No two sets are the whole of a small pool.


def test_more_gold_examples_are_still_tried_where_a_few_did_no_harm(engine):
    def needs_many(text):
        *shown, (kind, _, _) = QUESTION.findall(text)
        has_learned = len(shown) > 4 and any(example[0] == kind for example in shown)
        answer = solve(f"{ADD} {MULTIPLY} {text}") if kind == "sum" or has_learned else 0
        return formatted(text, f"The answer is {answer}.")

    engine.reply = needs_many
    program = optimizer(number_match).compile(student(), trainset=examples())
    assert {"8 matched examples", "3 nearest worked examples"} <= set(names(program))
    assert all(number_match(row, program(**row.inputs())) for row in examples(6, start=100))


def test_a_prompt_that_leads_the_gold_examples_is_given_worked_ones(engine):
    def needs_a_prompt(text):
        if re.search(r"<answer>\s*\d", text) or "Work it out." not in text:
            return formatted(text, "0")
        is_able = QUESTION.findall(text)[-1][0] == "sum" or text.count("I work") > 3
        return formatted(text, f"I work. The answer is {solve(f'{ADD} {MULTIPLY} {text}') * is_able}.")

    engine.reply = needs_a_prompt
    aps = optimizer(number_match, prompts=["Work it out."], max_calls=600)
    program = aps.compile(student(), trainset=examples())
    assert all(number_match(row, program(**row.inputs())) for row in examples(6, start=100))


def test_two_successful_runs_make_one_set_of_worked_examples(engine):
    trainset = examples()
    first_seen = []

    def solves_two(text):
        question = QUESTION.findall(text)[-1]
        first_seen.append(question)
        is_able = question in list(dict.fromkeys(first_seen))[:2] and not re.search(r"<answer>\s*\d", text)
        return formatted(
            text, f"I work. The answer is {solve(f'{ADD} {MULTIPLY} {text}') if is_able else 0}."
        )

    engine.reply = solves_two
    program = optimizer(number_match, num_threads=1).compile(student(), trainset=trainset)
    assert [name for name in names(program) if "worked" in name] == ["2 nearest worked examples"]


def test_the_estimate_counts_gold_answers_that_are_longer_than_a_reply(engine):
    working = "We look at the two numbers and think about them with care. " * 10
    trainset = [row.copy(answer=f"{working} The answer is {row.answer}") for row in examples()]
    trainset = [row.with_inputs("question") for row in trainset]
    engine.reply = knows
    with dspy.context(lm=lm_of(engine, max_tokens=30)):
        estimate = optimizer(number_match, max_calls=600).estimate(student(), trainset=trainset)
        program = optimizer(number_match, max_calls=600).compile(student(), trainset=trainset)
    assert 2 / 3 < program.report.spend.input_tokens / estimate.input_tokens < 4 / 3


def test_a_run_that_quotes_its_gold_examples_is_not_shown(engine):
    def quotes(text):
        answer = solve(f"{ADD} {MULTIPLY} {text}")
        if shown := re.findall(r"<answer>\s*(\d+)", text):
            return formatted(text, f"One gave {shown[-1]}, so the answer is {answer}.")
        return formatted(text, "0")

    engine.reply = quotes
    program = optimizer(number_match).compile(student(), trainset=examples())
    assert all(number_match(row, program(**row.inputs())) for row in examples(2, start=100))
    assert not any("One gave" in text for text in engine.texts)


def test_the_estimate_counts_the_working_that_examples_hold(engine):
    working = "We look at the two numbers and think about them with care. " * 16
    estimate = optimizer(number_match).estimate(reasoner(), trainset=examples())
    engine.reply = lambda text: knows(text).replace("<plan>", f"<plan>{working}")
    program = optimizer(number_match).compile(reasoner(), trainset=examples())
    assert any("worked" in name for name in names(program))
    assert 1 / 2 < sum(len(text) / 4 for text in engine.texts) / estimate.input_tokens < 2


def test_the_estimate_counts_the_working_that_a_dear_model_will_be_shown(engine):
    working = "We look at the two numbers and think about them with care. " * 16
    dear = Engine(lambda text: knows(text).replace("<plan>", f"<plan>{working}"))
    prices = {"fake/model": (0, 0), "fake/dear": (10, 0)}
    aps = optimizer(number_match, models={"dear": lm_of(dear, "fake/dear")}, prices=prices, max_calls=600)
    estimate = aps.estimate(reasoner(), trainset=examples())
    engine.reply = dear.reply
    program = aps.compile(reasoner(), trainset=examples())
    assert any(variant.model and variant.demos for variant in program.variants)
    assert 2 / 3 < program.report.spend.dollars / estimate.dollars < 3 / 2


def test_runs_that_give_only_the_answer_are_not_shown_beside_the_gold_ones(engine):
    engine.reply = knows
    program = optimizer(number_match).compile(student(), trainset=examples())
    assert "8 matched examples" in names(program) and not any("worked" in name for name in names(program))


def test_another_model_that_reasons_natively_gets_gold_examples_in_place_of_worked_ones(engine):
    engine.reply = knows
    program = optimizer(models={"big": lm_of(Thinker(knows), "fake/big")}).compile(
        reasoner(), trainset=examples()
    )
    assert [name for name in names(program) if name.startswith("big +")] == ["big + 4 matched examples"]


@pytest.mark.parametrize(("pupils", "teachers"), [(Thinker, Engine), (Engine, Thinker)])
def test_a_teacher_gives_no_worked_examples_without_working(pupils, teachers):
    teacher = reasoner()
    teacher.set_lm(lm_of(teachers(knows), "fake/teacher"))
    with dspy.context(lm=lm_of(pupils(lambda text: formatted(text, "0")))):
        program = optimizer().compile(reasoner(), trainset=examples(), teacher=teacher)
    assert "4 matched examples" in names(program) and not any("worked" in name for name in names(program))
    assert "The teacher" in str(program.report)


class WithLogprobs(Engine):
    def complete(self, request):
        return replace(super().complete(request), logprobs=(TokenLogprob("DUMPED", -0.25),))


@pytest.mark.parametrize("make", [student, reasoner, TwoSteps])
def test_token_probabilities_reach_neither_the_writer_nor_the_examples(make):
    engine = WithLogprobs(Model())
    with dspy.context(lm=lm_of(engine, logprobs=True)):
        assert "DUMPED" in str(make()(question="What is the sum of 1 and 2?"))
        optimizer(prompts=None, max_calls=600, run_dir="run").compile(make(), trainset=examples())
    assert any("Wrong reply: " in text for text in engine.texts)
    assert not any("DUMPED" in text for text in engine.texts)
    pools = json.loads(Path("run/outcomes.json").read_text())["demos"]
    assert pools and "DUMPED" not in str(pools)
