import numpy as np
import pytest

from aps_dspy import Outcome, OutcomeTable, Variant
from aps_dspy.evaluators import FixedEvaluator
from aps_dspy.report import assess
from aps_dspy.selection import Policy, Strategy, replay
from tests.fakes import accuracy, aps, examples, student


def luck(seed, repeats=1):
    rng = np.random.default_rng(seed)
    texts = [" ".join(map(str, rng.integers(10**6, size=4))) for _ in range(40)]
    rows = [[Outcome(float(score)) for score in rng.integers(2, size=6)] for _ in texts]
    return OutcomeTable(texts * repeats, ["", *"abcde"], rows * repeats)


@pytest.mark.slow
def test_luck_is_seldom_claimed_as_a_gain():
    assert sum(aps().fit(student(), luck(seed)).report.gain_claimed for seed in range(40)) <= 3


def test_repeating_the_inputs_adds_no_evidence():
    once, often = (aps().fit(student(), luck(0, repeats)).report.assessment for repeats in (1, 4))
    assert often.scored_inputs == 40 and often.gain_over_original == once.gain_over_original


@pytest.mark.parametrize("form", ["{}?", "Please answer: {} Thanks"])
def test_twins_add_no_evidence(form):
    once = luck(0)
    twins = OutcomeTable([*once.inputs, *map(form.format, once.inputs)], once.prompts, once.rows * 2)
    alone, doubled = (aps().fit(student(), table).report for table in (once, twins))
    assert doubled.assessment.scored_inputs == 40 and not doubled.gain_claimed
    assert doubled.assessment.selector == alone.assessment.selector
    assert "near duplicates (40 more) count once" in str(doubled)


def voters(chances, stopped=(), inputs=120):
    """Independent voters. Those in `stopped` were run on the first 20 rows only."""
    rng = np.random.default_rng(0)
    right = rng.random((inputs, len(chances))) < chances
    rows = [
        [
            Outcome(None)
            if j in stopped and i >= 20
            else Outcome(float(cell), "right" if cell else f"no {j}")
            for j, cell in enumerate(row)
        ]
        for i, row in enumerate(right)
    ]
    return OutcomeTable([f"Question {i}" for i in range(inputs)], ["", *"abcd"[: len(chances) - 1]], rows)


def test_a_vote_is_scored_only_where_every_voter_was_run():
    table, five = voters([0.6] * 5, stopped=(3, 4)), Policy.fixed(["", *"abcd"], k=5)
    runs, whole = replay(five, table), replay(five, voters([0.6] * 5))
    assert list(np.flatnonzero(runs.known)) == list(range(20))
    assert np.array_equal(runs.scores[:20], whole.scores[:20])
    assert np.array_equal(runs.calls[:20], whole.calls[:20])


def test_an_original_that_was_dropped_early_is_compared_where_it_ran():
    report = aps().fit(student(), voters([0.0, 0.8, 0.7], stopped=[0])).report
    found = report.assessment
    assert (found.scored_inputs, found.best_fixed.inputs, found.original.inputs) == (120, 120, 20)
    assert found.beats_original and "on 20 inputs" in str(report)


def test_luck_on_the_first_rows_is_no_gain():
    report = aps().fit(student(), voters([0.5] * 5, stopped=(3, 4))).report
    assert report.assessment.scored_inputs == 120 and not report.gain_claimed


@pytest.mark.parametrize(
    ("folds", "said", "scored"),
    [(1, "second fit", 8), (2, "2-fold", 40), (8, "8-fold", 40), (99, "40-fold", 40)],
)
def test_the_report_says_how_many_folds_it_used(folds, said, scored):
    evaluator = type("Folded", (FixedEvaluator,), {"folds": folds})()
    report = aps(evaluator=evaluator).fit(student(), luck(0)).report
    assert said in str(report) and report.assessment.scored_inputs == scored


def test_each_figure_says_whether_it_is_from_validation_or_training(engine):
    report = aps().compile(student(), trainset=examples(), valset=examples(12, start=100)).report
    before, after = str(report).split("These were scored on the training inputs, by 5-fold")
    assert "12 inputs were scored, from the validation set" in before and "validation set" in report.verdict
    assert "with other settings" in after and "with other settings" not in before


def test_the_verdict_speaks_of_variants_where_they_are_more_than_prompts():
    table = voters([0.2, 0.9])
    table = OutcomeTable(table.inputs, rows=table.rows, variants=[Variant(), Variant(model="big")])
    strategy = Strategy(FixedEvaluator())
    found = assess(strategy, strategy.fit(table), table)
    assert "the best single variant" in found.verdict and found.best_fixed_name == "big"


def test_a_validation_set_gives_the_score_of_a_selector_that_routes(engine):
    def rows(start, count):
        """One in ten is a product, which the best fixed prompt gets wrong."""
        return [row for i, row in enumerate(examples(2 * count, start)) if i % 2 or i % 20 == 0]

    valset = rows(1000, 60)
    program = aps().compile(student(), trainset=rows(0, 120), valset=valset)
    found, sums = program.report.assessment, sum("sum" in row.question for row in valset)
    assert found.selector.score.mean == accuracy(program, valset) == 1
    assert found.best_fixed.score.mean == pytest.approx(sums / len(valset))
