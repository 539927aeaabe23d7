import subprocess
import sys

import dspy
import pytest

from aps_dspy import APS, APSError, LinearEvaluator, Outcome, OutcomeTable
from tests.fakes import (
    ADD,
    MULTIPLY,
    PROMPTS,
    Engine,
    accuracy,
    aps,
    exact,
    examples,
    lm_of,
    rankings,
    student,
)

WORDS = LinearEvaluator(features="words")


def test_the_defaults_write_prompts_and_learn_which_suits_each_input(engine):
    optimizer = APS(metric=exact, max_calls=300)
    estimate = optimizer.estimate(student(), trainset=examples(100))
    assert not engine.requests
    program = optimizer.compile(student(), trainset=examples(100))
    assert 285 < program.report.calls == len(engine.requests) <= estimate.calls <= 300
    assert accuracy(program, examples(20, start=200)) == 1
    assert "beats the best single variant" in program.report.verdict


def test_given_prompts_are_kept_beside_the_original(engine):
    given = [ADD, "add with care", MULTIPLY]
    program = aps(prompts=given, racing=False).compile(student(), trainset=examples())
    assert program.prompts == ("", *given)
    assert len(engine.requests) == 4 * 40


def test_the_cap_leaves_whole_rows(engine):
    program = aps(max_calls=100).compile(student(), trainset=examples(60))
    assert (len(engine.requests), program.report.assessment.inputs) == (99, 33)


def test_too_small_a_budget_is_refused_with_the_smallest_that_works(engine):
    with pytest.raises(APSError, match="smallest that works is 30"):
        aps(max_calls=29).compile(student(), trainset=examples())
    assert not engine.requests
    assert aps(max_calls=30).compile(student(), trainset=examples()).report.calls == 30


@pytest.mark.parametrize("constant", [0, 1])
def test_a_constant_metric_keeps_the_original(engine, constant):
    program = aps(metric=lambda *_: constant, k=3).compile(student(), trainset=examples())
    assert program.report.verdict.startswith("No input separates the prompts")
    assert not program.report.gain_claimed and "nan" not in str(program.report)
    assert program(question="sum of 1 and 2").aps.prompts == [""]


def test_a_gepa_metric_works(engine):
    def metric(gold, pred, trace, pred_name, pred_trace):
        return dspy.Prediction(score=float(exact(gold, pred)), feedback="")

    assert accuracy(aps(metric=metric).compile(student(), trainset=examples()), examples(6, 99)) == 1


def test_a_valset_serves_the_report_alone_within_the_cap(engine):
    plain = aps().compile(student(), trainset=examples())
    validated = aps().compile(student(), trainset=examples(), valset=examples(20, start=35))
    assert rankings(validated) == rankings(plain)
    assert validated.report.assessment.scored_inputs == 15
    assert "validation set" in str(validated.report)
    engine.requests.clear()
    capped = aps(max_calls=100).compile(student(), trainset=examples(), valset=examples(50, start=100))
    assert len(engine.requests) <= 100 and capped.report.assessment.scored_inputs == 8


def test_the_generator_and_the_labelling_model_may_differ_from_the_serving_one(engine):
    writer, labeller = Engine(), Engine()
    optimizer = aps(prompts=None, max_calls=200, prompt_model=lm_of(writer), task_model=lm_of(labeller))
    program = optimizer.compile(student(), trainset=examples())
    assert writer.requests and labeller.requests and not engine.requests
    program(question="sum of 1 and 2")
    assert len(engine.requests) == 1


def test_the_papers_settings(engine):
    optimizer = APS.paper(metric=exact)
    assert (optimizer.k, optimizer.max_calls, optimizer.evaluator.model) == (5, 3130, "facebook/opt-125m")
    assert optimizer.estimate(student(), trainset=examples(400)).calls == 3130
    small = APS.paper(metric=exact, clusters=2, prompts_per_cluster=2, inputs_per_cluster=6, evaluator=WORDS)
    program = small.compile(student(), trainset=examples(60))
    assert len(engine.requests) == small.max_calls == 4 + 5 * 12
    assert [text.count("Input:") for text in engine.texts[:4]] == [10] * 4
    assert len(program(question="product of 3 and 4").aps.prompts) >= 3


def test_a_run_folder_is_refitted_without_a_call(engine):
    first = aps(run_dir="run").compile(student(), trainset=examples())
    engine.requests.clear()
    assert rankings(aps().fit(student(), "run")) == rankings(first)
    assert aps(k=3, voting="majority").fit(student(), "run").selection.policy.k == 3
    assert not engine.requests


def test_a_selector_is_fitted_to_the_users_own_outcomes(engine):
    inputs = [example.question for example in examples()]
    rows = [[Outcome(score="sum" in text), Outcome(score="product" in text)] for text in inputs]
    assert accuracy(aps().fit(student(), OutcomeTable(inputs, PROMPTS, rows)), examples(6, 99)) == 1


@pytest.mark.parametrize(
    "settings",
    [{"k": 0}, {"k": 1.5}, {"prompts": "one"}, {"output_budget": 0}, {"metric": "exact"}, {"max_dollars": 0}],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(APSError, match=next(iter(settings))):
        aps(**settings)


def test_flawed_examples_are_named_before_any_call(engine):
    with pytest.raises(APSError, match=r"trainset\[40\] has no input keys"):
        aps().compile(student(), trainset=[*examples(), dspy.Example(question="?")])
    with pytest.warns(UserWarning) as caught:
        aps().estimate(
            student(), trainset=[*examples(), examples(1)[0].copy(answer=" ").with_inputs("question")]
        )
    assert [str(warning.message) for warning in caught] == [
        "1 of 41 training examples have an empty answer.",
        "1 of 41 training examples repeat an earlier input.",
    ]
    assert not engine.requests


def test_importing_does_not_load_torch():
    code = "import sys, aps_dspy, aps_dspy.baselines; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
