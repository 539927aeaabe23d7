"""The local variant answers when it is sure, and stands aside where it is no use."""

import asyncio
import enum
import json
import pickle
from pathlib import Path
from typing import Literal

import dspy
import numpy as np
import pytest
from dspy.lm15 import AuthError, ServerError

from aps_dspy import APSError, PromptSelector
from tests.fakes import exact, formatted, student
from tests.support_desk import FOREIGN, THINGS, answers_and_dollars, class_of, desk, inputs, labelled, sorter
from tests.world import cases, chance, model

CLEAR = "I have trouble with my invoice, bought in Lima on Monday"
VAGUE = "Check my order, bought in Oslo on Saturday"


@pytest.fixture
def dear():
    lm = sorter("dear", 1)
    with dspy.context(lm=lm):
        yield lm.engine


def compiled(program=None, rows=None, **settings):
    return desk(**{"metric": exact, "budget": 0.3} | settings).compile(
        program or student(), trainset=rows or labelled(200)
    )


def names(program):
    return [variant.name for variant in program.variants]


def test_it_answers_what_it_is_sure_of_and_leaves_the_rest_to_the_model(dear):
    program = compiled()
    sure, unsure = program(question=CLEAR), program(question=VAGUE)
    assert (sure.answer, sure.aps.variant.name, sure.aps.calls) == ("billing", "local classifier", 0)
    assert (unsure.answer, unsure.aps.calls) == (class_of(VAGUE), 1) and sure.aps.seconds > 0
    assert asyncio.run(program.acall(question=CLEAR)).toDict() == {"answer": "billing"}


def test_with_no_budget_it_is_used_where_it_scores_as_well():
    with dspy.context(lm=sorter("dear", 0.85)):
        program = compiled(budget=None)
        assert not program(question=CLEAR).aps.calls and program.report.assessment.beats_original


def test_where_the_model_agrees_its_prediction_is_the_one_returned(dear):
    program = compiled(dspy.ChainOfThought("question -> answer"), budget=0.9)
    asked = [each for row in inputs(100, start=5000) if (each := program(**row)).aps.calls]
    agreed = [each for each in asked if len(set(each.aps.votes)) == 1]
    assert agreed and all(str(each.reasoning) for each in agreed)


@pytest.mark.slow
def test_the_report_is_true_of_new_inputs(dear):
    rows = labelled(600)
    program, test = compiled(rows=rows[:300], budget=0.1), rows[300:]
    answers, dollars = answers_and_dollars(program, test)
    found = program.report.assessment.selector
    assert found.score.low <= np.mean(answers == [row.answer for row in test]) <= found.score.high
    assert dollars / len(test) == pytest.approx(found.dollars, rel=0.5)


def test_it_learns_from_all_the_examples_and_not_only_those_that_calls_were_bought_for(dear):
    program = compiled(rows=labelled(400), max_calls=60)
    assert len(dear.requests) <= 60 and program.bindings.classifier.known.count == 400


def test_it_is_scored_without_an_input_or_its_twins():
    def gold(name):
        return "yes" if chance("gold", name) < 0.5 else "no"

    rows = cases(80, gold=gold, remark=lambda name: "is the one that we have to settle")
    twins = [
        row.copy(question=f"Please answer: {row.question}. Thanks").with_inputs("question") for row in rows
    ]
    with dspy.context(lm=model("dear", 0.8, gold=gold)), pytest.warns(match="repeat"):
        program = compiled(rows=rows + twins)
    assert names(program) == ["original"] and "no better than" in str(program.report)


def test_by_default_it_needs_examples_closed_answers_and_a_program_without_tools(dear):
    def has_local(program=None, rows=None, **settings):
        found = compiled(program, rows or labelled(60), local=None, max_calls=100, **settings)
        return "local classifier" in names(found)

    class WithTools(dspy.Module):
        def __init__(self):
            self.sort, self.tools = student(), [dspy.Tool(lambda: "sent", name="send")]

        def forward(self, question):
            return self.sort(question=question)

    open_ended = [row.copy(answer=row.question).with_inputs("question") for row in labelled(60)]
    assert has_local(demos=True) and not has_local()
    assert not has_local(WithTools(), demos=True) and not has_local(rows=open_ended, demos=True)


Team = enum.Enum("Team", {name: name for name in THINGS})


@pytest.mark.parametrize(("kind", "value"), [(Team, Team.billing), (Literal[*THINGS], "billing")])
def test_its_prediction_has_the_students_fields_and_types(dear, kind, value):
    signature = dspy.Signature({"question": dspy.InputField(), "team": (kind, dspy.OutputField())})
    rows = [
        dspy.Example(question=row.question, team=row.answer).with_inputs("question") for row in labelled(100)
    ]

    def metric(example, prediction):
        return getattr(prediction.team, "value", prediction.team) == example.team

    reasoner = dspy.ChainOfThought(signature)
    compiled(reasoner, rows, metric=metric).save("selector.json")
    again = PromptSelector(reasoner)
    again.load("selector.json")
    ours, theirs = again(question=CLEAR), reasoner(question=CLEAR)
    assert ours.team == value and not ours.aps.calls
    assert [(name, type(v)) for name, v in ours.items()] == [(name, type(v)) for name, v in theirs.items()]


def test_by_default_it_never_stands_in_for_an_output_that_it_cannot_write(dear):
    writer = dspy.Predict("question -> answer, reply")
    program = compiled(writer, local=None, demos=True, max_calls=150)
    assert "local classifier" not in names(program) and "'reply'" in str(program.report)
    assert compiled(writer)(question=CLEAR).toDict() == {"answer": "billing", "reply": ""}


@pytest.mark.slow
def test_it_is_stored_as_numbers_and_comes_back_from_a_file_a_pickle_and_a_run_folder(dear):
    program, test = compiled(run_dir="run"), inputs(40, start=5000)
    program.save("selector.json")
    text = Path("selector.json").read_text()
    assert "bought in" not in text and json.loads(text)["selection"]["classifier"]["classes"]
    loaded = PromptSelector(student())
    loaded.load("selector.json")
    expected = answers_and_dollars(program, test)
    for again in (
        loaded,
        pickle.loads(pickle.dumps(program)),
        desk(metric=exact, budget=0.3).fit(student(), "run"),
    ):
        answers, dollars = answers_and_dollars(again, test)
        assert list(answers) == list(expected[0]) and dollars == pytest.approx(expected[1])
    assert names(desk(metric=exact, local=False).fit(student(), "run")) == ["original"]


@pytest.mark.parametrize("local", [True, False])
def test_a_strange_input_is_flagged_goes_to_the_model_and_has_no_confidence(dear, local):
    program = compiled(local=local, models={"cheap": sorter("cheap", 0.5)}, budget=0.01)
    strange, usual = program(question=FOREIGN).aps, [program(**row).aps for row in inputs(50, start=5000)]
    assert strange.strange and strange.confidence is None and strange.calls >= 1
    assert sum(details.strange for details in usual) <= 3 and usual[0].confidence


def failing(engine, error):
    def reply(text):
        raise error

    engine.reply = reply


def test_in_an_outage_its_guess_stands_except_for_a_strange_input(dear):
    program = compiled()
    failing(dear, ServerError("down"))
    details = program(question=VAGUE).aps
    assert details.variant.local and details.failures and details.confidence < 0.8
    with pytest.raises(dspy.LMError):
        program(question=FOREIGN)


def test_a_wrong_key_is_not_hidden_behind_its_guesses(dear):
    program = compiled()
    failing(dear, AuthError("wrong key"))
    with pytest.raises(dspy.LMError):
        program(question=VAGUE)


def test_messages_show_the_first_request_and_export_says_why_it_cannot(dear):
    program = compiled()
    assert VAGUE in str(program.messages(question=VAGUE)) and "not sure" in str(
        program.messages(question="?")
    )
    with pytest.raises(APSError, match="local classifier"):
        program.export()


def test_a_free_rule_does_not_count_toward_k(dear):
    def rule(question):
        return "" if " order," in question else class_of(question)

    dear.reply = lambda text: formatted(text, dear.answer(text)[0])
    program = compiled(local=False, programs={"rule": rule})
    assert [program(question=text).aps.calls for text in (CLEAR, VAGUE)] == [0, 1]


@pytest.mark.parametrize(("kind", "said", "least"), [("float", "0.9", 0.8), ("int", "90", 80)])
def test_its_confidence_is_on_the_programs_own_scale(dear, kind, said, least):
    dear.reply = lambda text: f"<answer>{dear.answer(text)[0]}</answer><confidence>{said}</confidence>"
    prediction = compiled(dspy.Predict(f"question -> answer, confidence: {kind}"))(question=CLEAR)
    assert not prediction.aps.calls and least < prediction.confidence <= 1.25 * least


def test_a_footer_that_every_input_has_does_not_hide_a_strange_one(dear):
    footer = "\nSent from the help form of our shop. Please do not reply to this message with personal data."
    rows = [row.copy(question=row.question + footer).with_inputs("question") for row in labelled(200)]
    program = compiled(rows=rows)
    assert all(
        program(question=text + footer).aps.strange for text in ("asdf qwer", "Wie spät ist es?", FOREIGN)
    )
    assert not program(question=CLEAR + footer).aps.strange


def test_it_replaces_a_model_that_is_never_right(dear):
    dear.reply = lambda text: formatted(text, "unsure")
    assert compiled(budget=None)(question=CLEAR).answer == "billing"
