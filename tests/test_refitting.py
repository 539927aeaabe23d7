"""`APS.fit` takes the outcomes that describe its program and metric, and no others."""

import functools

import pytest

from aps_dspy import APSError, Outcome, OutcomeTable, number_match
from aps_dspy.baselines import NearestExamples
from tests.fakes import aps, exact, examples, rankings, student

COUNTING_FUNCTION = """
calls, strict = 0, {strict}
def metric(gold, pred):
    global calls
    calls += 1
    return gold.answer == pred.answer or not strict
"""


def counting_function(strict):
    """Made as a notebook's or a configuration's code may be, outside any module."""
    names = {}
    exec(COUNTING_FUNCTION.format(strict=strict), names)
    return names["metric"]


class CountingObject:
    def __init__(self, strict):
        self.calls, self.strict = 0, strict

    def __call__(self, gold, pred):
        self.calls += 1
        return gold.answer == pred.answer or not self.strict


def logging_function(strict):
    seen = []

    def metric(gold, pred, *, strict=strict):
        seen.append(pred.answer)
        return gold.answer == pred.answer or not strict

    return metric


def wrapper_with_weights(strict):
    weights = {True: 1, False: 0 if strict else 1}

    @functools.wraps(number_match)
    def metric(gold, pred, trace=None):
        return weights[bool(number_match(gold, pred))]

    return metric


@pytest.mark.parametrize("make", [counting_function, CountingObject, logging_function, wrapper_with_weights])
def test_a_metric_is_known_by_its_settings_and_not_by_its_counts(engine, make):
    program = aps(metric=make(strict=True), run_dir="run").compile(student(), trainset=examples(12))
    assert rankings(aps(metric=make(strict=True)).fit(student(), "run")) == rankings(program)
    with pytest.raises(APSError, match="another metric"):
        aps(metric=make(strict=False)).fit(student(), "run")


def test_a_table_cannot_stand_for_the_examples_that_its_variants_show(engine):
    variants = NearestExamples(metric=exact).compile(student(), trainset=examples(4)).variants
    with pytest.raises(APSError, match="Give the run folder"):
        aps().fit(student(), OutcomeTable(["a"], rows=[[Outcome(1)]], variants=variants))
