"""What `fit` accepts, and what a compile says when its plan does not hold."""

import dspy
import pytest

from aps_dspy import APSError, number_match
from tests.fakes import (
    ADD,
    MULTIPLY,
    QUESTION,
    Engine,
    TwoSteps,
    accuracy,
    agent,
    aps,
    exact,
    examples,
    formatted,
    lm_of,
    student,
)


@pytest.fixture
def run(engine):
    aps(run_dir="run").compile(student(), trainset=examples())
    return "run"


@pytest.mark.parametrize(
    "other", [TwoSteps(), dspy.Predict(dspy.Signature("question -> answer", "Answer in French."))]
)
def test_another_programs_run_folder_is_refused(run, other):
    with pytest.raises(APSError, match="of another program"):
        aps().fit(other, run)


@pytest.mark.parametrize("metric", [number_match, lambda gold, pred: not exact(gold, pred)])
def test_another_metric_is_refused(run, metric):
    with pytest.raises(APSError, match="another metric"):
        aps(metric=metric).fit(student(), run)


def test_fewer_prompts_are_honoured_and_others_refused(run):
    assert aps(prompts=[ADD]).fit(student(), run).prompts == ("", ADD)
    with pytest.raises(APSError, match="no outcomes for 'Be brief.'"):
        aps(prompts=[ADD, "Be brief."]).fit(student(), run)


def test_a_compile_on_other_data_keeps_the_earlier_outcomes(run):
    for _ in range(2):
        aps(run_dir=run).compile(student(), trainset=examples(20, start=100))
    assert [aps().fit(student(), path).report.assessment.inputs for path in (run, "run/outcomes.1.json")] == [
        20,
        40,
    ]


def test_inputs_that_are_plain_objects_count_apart(engine):
    class Sum:
        def __init__(self, text):
            self.text = text

    class Unwrapping(dspy.Module):
        def __init__(self):
            self.solve = student()

        def forward(self, task):
            return self.solve(question=task.text)

    rows = [dspy.Example(task=Sum(row.question), answer=row.answer).with_inputs("task") for row in examples()]
    assert aps().compile(Unwrapping(), trainset=rows).report.assessment.scored_inputs == 40


def test_the_cap_goes_to_distinct_inputs_first(engine):
    rows = examples(1) * 3000 + examples(100, start=1)
    with pytest.warns(UserWarning, match="2999 of 3100"):
        program = aps(max_calls=300).compile(student(), trainset=rows)
    assert program.report.assessment.scored_inputs == 100 == len(set(engine.texts)) / 3


def test_a_twin_of_a_training_input_is_not_used_for_validation(engine):
    twins = [
        row.copy(question=row.question.upper().rstrip("?")).with_inputs("question") for row in examples(20)
    ]
    program = aps().compile(student(), trainset=examples(), valset=twins + examples(10, start=100))
    assert "10 of the 30 validation inputs were run" in str(program.report)


def test_a_judge_is_in_the_plan(engine):
    judge = lm_of(Engine(lambda text: "fine"))
    optimizer = aps(
        metric=lambda gold, pred: bool(judge("Is it right?")) and exact(gold, pred), max_calls=240
    )
    assert "on 40 inputs" in str(optimizer.estimate(student(), trainset=examples(100)))
    assert optimizer.compile(student(), trainset=examples(100)).report.assessment.inputs == 40


def test_the_report_says_when_a_loop_made_the_plan_wrong(engine):
    with dspy.context(adapter=dspy.JSONAdapter()):
        program = aps(max_calls=120).compile(agent(engine, []), trainset=examples(100))
    assert "took 2.0 calls where 1.0 were planned, so the cap paid for 20 of the 40" in str(program.report)


@pytest.mark.parametrize("max_calls", [300, 3000])
def test_when_nothing_scores_it_stops_early_and_shows_why(engine, max_calls):
    engine.reply = lambda text: formatted(text, "no idea" if QUESTION.search(text) else MULTIPLY)
    program = aps(prompts=None, max_calls=max_calls).compile(student(), trainset=examples(400))
    assert program.report.calls < 2 / 3 * max_calls
    assert (
        "no idea" in str(program.report) and program(question="sum of 1 and 2").aps.variant.name == "original"
    )


def test_a_question_between_long_fields_is_still_read(engine):
    def surrounded(row, number):
        filler = {
            "history": f"We talked {number} times. " * 300,
            "profile": f"Pupil {number % 5} likes tea. " * 300,
        }
        return dspy.Example(**filler, problem=row.question, answer=row.answer).with_inputs(*filler, "problem")

    rows = [surrounded(row, i // 2) for i, row in enumerate(examples(70))]
    for settings in ({}, {"select_on": ["problem"]}):
        program = aps(**settings).compile(
            dspy.Predict("history, problem, profile -> answer"), trainset=rows[:60]
        )
        assert accuracy(program, rows[60:]) == 1


def test_dicts_are_a_training_set(engine):
    program = aps().compile(student(), trainset=[row.toDict() for row in examples()])
    assert accuracy(program, examples(6, start=100)) == 1
