from dataclasses import replace

import dspy
import numpy as np
import pytest

from aps_dspy import APSError, Outcome, OutcomeTable, Variant
from aps_dspy.selection import Strategy, replay
from tests.fakes import aps, examples, lm_of, student
from tests.tables import EASY, HARD, WORDS, changed, simulated

BRIEF = OutcomeTable(
    [(HARD if i % 4 == 0 else EASY).format(i) for i in range(80)],
    ["", "Be brief."],
    [[Outcome(1, "x", 200), Outcome(float(i % 4 > 0), "x", 10)] for i in range(80)],
)


def on_new_inputs(settings, **world):
    """The score, and the cost as a share of the first variant's."""
    policy = Strategy(WORDS, **settings).fit(simulated(**world))
    new = simulated(**world | {"inputs": 2000, "seed": 1})
    runs = replay(policy, new)
    return runs.scores.mean(), runs.dollars.mean() / new.dollars[:, 0].mean()


@pytest.mark.parametrize("k", [1, 2])
def test_easy_inputs_go_to_the_short_prompt(k):
    program = aps(prompts=None, output_budget=0.4, k=k).fit(student(), BRIEF)
    assert [program.rank(question=text.format(999))[0].prompt for text in (EASY, HARD)] == ["Be brief.", ""]
    result = program.report.assessment.selector
    assert result.score.mean == 1 and result.output_tokens < 0.35 * 200


def test_one_call_routes_the_hard_inputs_to_the_dear_model():
    score, share = on_new_inputs({"budget": 0.4}, easy=[0.95, 0.9], hard=[0.9, 0.1], dollars=[10, 1])
    assert score > 0.88 and share < 0.44


def test_more_calls_escalate_when_the_cheap_models_disagree():
    world = {"easy": [0.95, 0.8, 0.8], "dollars": [20, 1, 1]}
    routed, _ = on_new_inputs({"budget": 0.5}, **world)
    escalated, share = on_new_inputs({"budget": 0.5, "k": 3}, **world)
    assert escalated > 0.94 > 0.89 > routed and share < 0.55


@pytest.mark.parametrize("budget", [0.3, 0.5, 0.8])
def test_a_budget_between_two_costs_is_met_by_a_mix_where_inputs_look_alike(budget):
    _, share = on_new_inputs({"budget": budget}, easy=[0.9, 0.5], dollars=[10, 1])
    assert 0.8 * budget < share < 1.1 * budget


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_budget_holds_on_new_inputs_after_few_training_rows(k, seed):
    world = {"easy": [0.95, 0.7, 0.7], "hard": [0.9, 0.2, 0.3], "dollars": [20, 1, 2]}
    policy = Strategy(WORDS, k, budget=0.4).fit(simulated(**world, inputs=50, seed=seed + 2))
    assert replay(policy, simulated(**world, inputs=1000, seed=1)).dollars.mean() < 1.1 * 0.4 * 20


def test_nothing_is_spent_that_buys_nothing():
    assert on_new_inputs({"budget": 0.9}, easy=[1, 1], dollars=[10, 1]) == (1, 0.1)


def test_input_tokens_count_where_one_model_has_no_price():
    def with_examples_first(i, j, cell):
        return replace(cell, input_tokens=[1000, 10][j])

    table = changed(simulated([0.9, 0.6]), with_examples_first)
    runs = replay(
        Strategy(WORDS, budget=0.3).fit(table),
        changed(simulated([0.9, 0.6], inputs=2000, seed=1), with_examples_first),
    )
    assert 200 < runs.input_tokens.mean() < 330


def test_a_longer_input_than_any_in_training_is_expected_to_cost_more():
    table = simulated([0.9, 0.6])
    table = changed(table, lambda i, j, cell: replace(cell, input_tokens=len(table.inputs[i]) * (2 - j)))
    short, long = Strategy(WORDS, budget=0.8).fit(table).forecast([EASY, EASY * 50]).costs
    assert (long > 20 * short).all()


def test_a_program_with_no_lm_is_free_and_goes_first():
    """It answers the easy inputs, and abstains on the hard."""
    lm = Outcome(1, "7", 50, 50)
    rows = [[lm, Outcome(0, None, calls=0) if i % 3 else Outcome(1, "7", calls=0)] for i in range(90)]
    table = OutcomeTable(
        [f"{i}" for i in range(90)], rows=rows, variants=[Variant(), Variant(program="rules")]
    )
    runs = replay(Strategy(WORDS, k=2, budget=0.8).fit(table), table)
    assert runs.scores.mean() == 1 and runs.calls.mean() < 0.8


def test_several_models_need_prices():
    table = changed(simulated([0.9, 0.6], dollars=[2, 1]), lambda i, j, c: replace(c, dollars=[2, None][j]))
    with pytest.raises(APSError, match="prices="):
        Strategy(WORDS, budget=0.5).fit(table)
    assert Strategy(WORDS).fit(table).rank(EASY)[0].variant == Variant()


def test_a_model_inside_a_function_needs_a_price_before_any_call(engine):
    other = lm_of(engine, "fake/other")

    def asks_another(question):
        with dspy.context(lm=other):
            return student()(question=question)

    optimizer = aps(programs={"other": asks_another}, budget=0.5, prices={"fake/model": (1, 1)})
    with pytest.raises(APSError, match="needs a price for fake/other"):
        optimizer.compile(student(), trainset=examples())
    assert not engine.requests


def test_a_budget_that_nothing_meets_is_reported():
    report = str(aps(prompts=None, output_budget=0.01).fit(student(), BRIEF).report)
    assert "output_budget=0.01 can't be met" in report and "costs 5% of the best" in report


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": 0},
        {"budget": "half"},
        {"budget": True},
        {"budget": np.nan},
        {"budget": 1, "output_budget": 1},
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(settings):
    with pytest.raises(APSError, match="budget"):
        aps(**settings)
