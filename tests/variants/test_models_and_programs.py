import asyncio
import json
from pathlib import Path

import dspy
import numpy as np
import pytest

from aps_dspy import APSError, Outcome, OutcomeTable, PromptSelector, Variant
from tests.fakes import ADD, QUESTION, Engine, accuracy, aps, examples, lm_of, rankings, student
from tests.other_models import PRICES, Rule, candidates, multiply, specialist

UNSEEN = examples(8, start=200)


@pytest.fixture
def program(engine):
    return aps(prompts=[], prices=PRICES, run_dir="run", **candidates()).compile(
        student(), trainset=examples()
    )


def test_each_input_goes_to_the_model_or_program_that_suits_it(program):
    assert [variant.name for variant in program.variants] == ["original", "adder", "rule"]
    assert accuracy(program, UNSEEN) == 1
    added, multiplied = (
        program(question=f"What is the {kind} of 3 and 4?").aps for kind in ("sum", "product")
    )
    assert (added.variant.name, added.calls, multiplied.variant.name, multiplied.calls) == (
        "adder",
        1,
        "rule",
        0,
    )
    assert added.dollars > 0 == multiplied.dollars
    assert program.rank(question="What is the sum of 3 and 4?")[0].variant == added.variant


def test_they_run_asynchronously(program):
    async def answers():
        return [p.answer for p in await asyncio.gather(*(program.acall(**row.inputs()) for row in UNSEEN))]

    assert asyncio.run(answers()) == [row.answer for row in UNSEEN]


def test_the_estimate_prices_each_model_and_a_rule_is_free(engine):
    optimizer = aps(prompts=[], prices={"fake/model": (1, 2), "adder": (10, 20)}, **candidates())
    alone = aps(prompts=[], prices=PRICES, programs={"rule": multiply}).estimate(
        student(), trainset=examples()
    )
    both = optimizer.estimate(student(), trainset=examples())
    assert (alone.calls, both.calls) == (40, 80) and both.dollars == pytest.approx(11 * alone.dollars)
    assert optimizer.compile(student(), trainset=examples()).report.calls == 80


def test_a_program_keeps_its_own_structure_instructions_demos_and_lm(engine):
    own = specialist("product")
    other = dspy.ChainOfThought(dspy.Signature("question -> answer", "Think in French."))
    other.predict.demos = [dspy.Example(question="Combien?", answer="trois")]
    other.set_lm(lm_of(own))
    before = type(other.predict), other.predict.signature, list(other.predict.demos)
    program = aps(prompts=[ADD], programs={"french": other}).compile(student(), trainset=examples())
    assert accuracy(program, UNSEEN) == 1
    assert all("French" in text and "trois" in text and ADD not in text for text in own.texts)
    assert (type(other.predict), other.predict.signature, other.predict.demos) == before


def test_a_model_answers_in_place_of_a_predictors_own_lm():
    own = student()
    own.set_lm(lm_of(specialist("product")))
    program = aps(prompts=[], models={"adder": lm_of(specialist("sum"))}).compile(own, trainset=examples())
    assert accuracy(program, UNSEEN) == 1


def test_a_resumed_compile_pays_nothing(program, engine):
    again = aps(prompts=[], prices=PRICES, run_dir="run", **candidates()).compile(
        student(), trainset=examples()
    )
    assert again.report.spend.reused_calls == 80 == 2 * len(engine.requests)
    assert rankings(again) == rankings(program)


def test_a_file_binds_them_by_name_and_says_what_is_missing(program):
    program.save("selector.json")
    again = PromptSelector(student(), **candidates())
    again.load("selector.json")
    assert rankings(again) == rankings(program) and accuracy(again, UNSEEN) == 1
    assert again(question="What is the sum of 3 and 4?").aps.dollars > 0
    with pytest.raises(APSError, match=r"needs models=\{'adder': ...\} and programs=\{'rule': ...\}"):
        PromptSelector(student()).load("selector.json")


def test_a_selector_says_when_it_is_served_by_another_model_or_program(program):
    program.save("selector.json")
    other = candidates() | {"models": {"adder": lm_of(specialist("sum"), "fake/newer")}}
    again = PromptSelector(student(), **other)
    again.load("selector.json")
    with pytest.warns(UserWarning, match="'adder' was compiled on fake/adder, and now has fake/newer"):
        again(question="What is the sum of 3 and 4?")
    with pytest.warns(UserWarning, match="'rule' has other predictors"):
        PromptSelector(student(), **candidates() | {"programs": {"rule": student()}}).load("selector.json")


def test_outcomes_hold_tokens_by_model_and_can_be_priced_again(program):
    cell = json.loads(Path("run/outcomes.json").read_text())["rows"][0][1]
    assert cell["usage"] == [["fake/adder", cell["input_tokens"], cell["output_tokens"]]]
    assert cell["dollars"] == pytest.approx((10 * cell["input_tokens"] + 20 * cell["output_tokens"]) / 1e6)
    dearer = aps(prompts=[], prices={"adder": (100, 200)}, **candidates()).fit(student(), "run")
    scored = [each.report.assessment.selector.dollars for each in (program, dearer)]
    assert scored[1] == pytest.approx(10 * scored[0])


def test_a_cell_that_was_not_run_differs_from_one_that_failed():
    first = OutcomeTable(["a", "b"], ["", "x"], [[Outcome(1), Outcome(None)], [Outcome(0), Outcome(1)]])
    more = OutcomeTable(["b", "c"], rows=[[Outcome(1)], [Outcome(0)]], variants=[Variant(model="big")])
    table = first.extended(more, start=1)
    assert table.was_run.tolist() == [[True, False, False], [True, True, True], [False, False, True]]
    assert np.isnan(table.scores).tolist() == (~table.was_run).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompts": {"a": ["Be brief."]}}, "prompts must be a list of strings"),
        ({"task_model": [lm_of(Engine())]}, "task_model must be one dspy.LM.*models="),
        ({"models": [lm_of(Engine())]}, "models must be a dict"),
        ({"models": {"big": "openai/gpt-4o"}}, r"models\['big'\] must be dspy.LM"),
        ({"programs": {"rule": Rule}}, r"programs\['rule'\] must be a dspy.Module"),
        ({"models": {"x": lm_of(Engine())}, "programs": {"x": Rule()}}, "both models and programs"),
        ({"budget": 0.5, "models": {"big": lm_of(Engine(), "fake/big")}}, "needs a price for fake/model"),
        ({"select_on": ["topic"]}, "Choose from the inputs: question"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(engine, settings, message):
    with pytest.raises(APSError, match=message):
        aps(**settings).compile(student(), trainset=examples())
    assert not engine.requests


def test_it_runs_on_top_of_knn_few_shot_which_never_shows_an_input_itself(engine):
    vectorizer = dspy.Embedder(lambda texts: np.array([[len(t), "sum" in t] for t in texts]), caching=False)
    knn = dspy.KNNFewShot(k=20, trainset=examples(20), vectorizer=vectorizer, max_bootstrapped_demos=0)
    program = aps().compile(knn.compile(student()), trainset=examples(20))
    asked = [QUESTION.findall(text) for text in engine.texts]
    assert len(asked) == program.report.calls == 60
    assert all(len(questions) > 10 and questions[-1] not in questions[:-1] for questions in asked)
    assert accuracy(program, UNSEEN) == 1
    assert asyncio.run(program.acall(**UNSEEN[0].inputs())).answer == UNSEEN[0].answer
    assert len(QUESTION.findall(engine.texts[-1])) > 10
