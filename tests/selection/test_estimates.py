"""The original is replaced only on evidence, and gaps are no evidence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aps_dspy import Outcome, OutcomeTable
from aps_dspy.base.statistics import estimated_lead
from aps_dspy.report import Report, assess
from aps_dspy.selection import Policy, Strategy, replay
from aps_dspy.spending.spend import Spend
from tests.fakes import aps, student
from tests.tables import EASY, WORDS, changed, simulated


def with_wins(wins, tokens=(10, 10, 10), scale=1):
    """Sixty inputs that look alike. Each variant is right on as many as `wins` says."""
    order = np.random.default_rng(0).permutation(60)
    rows = [
        [Outcome(scale * float(i < n), None, 1, t) for n, t in zip(wins, tokens, strict=True)] for i in order
    ]
    return OutcomeTable(["An input"] * 60, ["", "a", "b"], rows, ids=list(map(str, range(60))))


def first(table, **settings):
    return Strategy(WORDS, **settings).fit(table).rank("An input")[0].prompt


@pytest.mark.parametrize("scale", [1, 0.01, 100])
def test_the_original_gives_way_to_a_clear_lead_and_not_to_a_small_one(scale):
    assert [first(with_wins([30, n, 20], scale=scale)) for n in (31, 40)] == ["", "a"]


def test_the_report_says_that_the_original_was_kept():
    report = aps(prompts=None).fit(student(), with_wins([30, 31, 20])).report
    assert "so the original comes first" in str(report)


@pytest.mark.parametrize("scale", [1, 100])
def test_rank_gives_estimates_between_the_originals_score_and_the_variants_own(scale):
    ranked = Strategy(WORDS).fit(with_wins([30, 45, 12], scale=scale)).rank("An input")
    estimates = {each.prompt: each.score / scale for each in ranked}
    assert estimates[""] == pytest.approx(0.5)
    assert 0.65 < estimates["a"] < 0.75 and 0.2 < estimates["b"] < 0.3


@given(st.lists(st.sampled_from([-1.0, 0.0, 1.0]), min_size=5, max_size=80))
def test_the_same_lead_on_many_more_inputs_is_taken_at_face_value(differences):
    many = np.tile(differences, 1000)
    assert estimated_lead(many, np.zeros_like(many)) == pytest.approx(np.mean(differences), abs=0.01)


def test_the_papers_rule_takes_the_best_score():
    assert first(with_wins([30, 31, 20]), voting="majority") == "a"


def test_of_two_equally_good_variants_the_cheaper_is_used():
    assert first(with_wins([10, 40, 40], tokens=(10, 900, 200))) == "b"
    assert first(with_wins([10, 50, 40], tokens=(10, 900, 200))) == "a"


def test_the_original_gives_way_to_an_equal_only_if_that_is_much_cheaper():
    assert first(with_wins([40, 40, 10], tokens=(100, 80, 100))) == ""
    assert first(with_wins([40, 40, 10], tokens=(100, 10, 100))) == "a"
    assert first(with_wins([0, 0, 0], tokens=(100, 10, 100))) == ""


def test_the_verdict_is_true_when_only_the_cost_differs():
    report = aps(prompts=None).fit(student(), with_wins([40] * 3, tokens=(100, 10, 100))).report
    assert report.verdict == "No input separates the prompts, so the cheapest is used."


def stopped(table, columns, after):
    return changed(table, lambda i, j, cell: Outcome(None) if j in columns and i >= after else cell)


def test_a_vote_never_rests_on_a_cell_that_was_not_run():
    whole = simulated([0.7] * 5, inputs=200)
    gappy = stopped(whole, (3, 4), after=20)
    policy = Strategy(WORDS, k=5).fit(gappy)
    assert policy.k == 3 and policy.left_out == (3, 4)
    assert np.array_equal(replay(policy, gappy).scores, replay(policy, whole).scores)
    assert {ranked.prompt for ranked in policy.rank(EASY)[3:]} == {"p3", "p4"}

    five = replay(Policy.fixed(whole.variants, k=5), gappy)
    assert np.isnan(five.scores[20:]).all() and np.isnan(five.calls[20:]).all()


def test_a_variant_that_was_stopped_late_with_nothing_to_add_costs_no_rows():
    table = stopped(simulated([0.7, 0.8, 0.7, 0], inputs=60), [3], after=40)
    assert not np.isnan(replay(Strategy(WORDS, k=4).fit(table), table).scores).any()


def test_a_variant_that_clearly_wins_its_few_rows_is_kept():
    table = stopped(simulated([0.1, 0.1, 1], inputs=100), [2], after=30)
    assert Strategy(WORDS).fit(table).rank(EASY)[0].prompt == "p2"


def test_repeats_are_no_evidence_for_the_vote_or_its_confidence():
    once = simulated([0.6, 0.7, 0.6], inputs=30)
    often = OutcomeTable(once.inputs * 5, rows=once.rows * 5, variants=once.variants)
    alone, repeated = (Strategy(WORDS, k=3).fit(table).voting for table in (once, often))
    assert repeated.rule == alone.rule and repeated.calibration == pytest.approx(alone.calibration)


@pytest.mark.parametrize("seed", range(25))
def test_any_table_gives_a_policy_that_saves_and_answers(seed):
    rng = np.random.default_rng(seed)
    width, inputs = rng.integers(1, 5), rng.choice([1, 2, 7, 60])
    low, span, gaps = rng.choice([0, -3]), rng.choice([0, 1, 100]), rng.choice([0, 0.4])

    def roughened(i, j, cell):
        if (i or j) and rng.random() < gaps:
            return Outcome(None)
        answer = rng.choice([cell.answer, cell.answer, None])
        return replace(cell, score=low + span * cell.score, answer=answer)

    dollars = [float(price) for price in rng.choice([0, 1, 30], width)]
    table = changed(simulated(rng.random(width), dollars=dollars, inputs=inputs, seed=seed), roughened)
    settings = {"k": int(rng.integers(1, 5)), "budget": rng.choice([None, 0.01, 0.5, 3])}
    strategy = Strategy(WORDS, **settings, voting=rng.choice(["learned", "majority"]))
    policy = strategy.fit(table)
    assert Policy.model_validate_json(policy.model_dump_json()) == policy
    assert len(policy.rank("")) == width
    assert str(Report(spend=Spend(), assessment=assess(strategy, policy, table)))


def test_a_variant_that_was_never_run_has_the_lowest_score():
    table = stopped(simulated([0.5, 0.9, 0.9], inputs=100), [1], after=0)
    last = Strategy(WORDS).fit(table).rank(EASY)[-1]
    assert last.prompt == "p1" and last.score < 0.1


def one_variant_a_row(chances, rows_of_original):
    whole = simulated(chances, inputs=400)
    return changed(whole, lambda i, j, cell: cell if (i < rows_of_original) == (j == 0) else Outcome(None))


def test_an_original_that_ran_on_few_inputs_is_still_the_default():
    assert Strategy(WORDS).fit(one_variant_a_row([0.85, 0.78], 40)).rank(EASY)[0].prompt == ""


def test_a_seldom_run_variant_that_is_selected_is_also_the_best_fixed_one():
    found = aps(prompts=None).fit(student(), one_variant_a_row([0.5, 1], 360)).report.assessment
    assert found.best_fixed_name == "'p1'" and not found.beats_best_fixed
