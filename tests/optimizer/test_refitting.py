"""`APS.fit` takes the outcomes that describe its program and metric, and no others."""

from functools import partial

import pytest

from aps_dspy import APSError, Outcome, OutcomeTable, number_match
from aps_dspy.baselines import NearestExamples
from tests.fakes import aps, exact, examples, rankings, student


def graded(strict):
    def grade(gold, pred, trace=None):
        return gold.answer == pred.answer or not strict

    return grade


class Grader:
    def __call__(self, gold, pred):
        return gold.answer == pred.answer


@pytest.mark.parametrize(
    ("first", "later", "name"),
    [
        (graded(True), graded(False), "grade"),
        (Grader(), Grader(), "Grader"),
        (partial(exact), exact, "exact"),
    ],
)
def test_a_metric_is_known_by_its_name_and_fit_says_whose_scores_it_uses(engine, first, later, name):
    program = aps(metric=first, run_dir="run").compile(student(), trainset=examples(12))
    again = aps(metric=later).fit(student(), "run")
    assert rankings(again) == rankings(program)
    assert f"The scores are those that {name} gave during the compile" in str(again.report)
    with pytest.raises(APSError, match=f"another metric, {name}"):
        aps(metric=number_match).fit(student(), "run")


def test_a_table_cannot_stand_for_the_examples_that_its_variants_show(engine):
    variants = NearestExamples(metric=exact).compile(student(), trainset=examples(4)).variants
    with pytest.raises(APSError, match="Give the run folder"):
        aps().fit(student(), OutcomeTable(["a"], rows=[[Outcome(1)]], variants=variants))
