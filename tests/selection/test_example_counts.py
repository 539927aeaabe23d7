"""A few inputs can't show that fewer examples do as well, so a smaller set needs evidence."""

import numpy as np
import pytest

from aps_dspy import Outcome, OutcomeTable, Variant
from aps_dspy.selection import Strategy
from aps_dspy.variants.variant import Demos
from tests.tables import EASY, HARD, WORDS

FEW, MANY = (Variant(demos=Demos(count=count, choice="matched")) for count in (2, 8))


def fitted(wins, losses, inputs=40, few=FEW, original=0, **settings):
    """Both sets solve 20 inputs. The smaller alone solves `wins` more, and the larger alone `losses`.

    The original solves `original` of the 20.
    """
    pairs = [(1, 1)] * 20 + [(1, 0)] * wins + [(0, 1)] * losses
    pairs += [(0, 0)] * (inputs - len(pairs))
    rows = [
        [
            Outcome(float(score), "right" if score else f"wrong {tokens}", tokens, 5, dollars=tokens / 1000)
            for score, tokens in zip((i < original, *pair), (20, 60, 200), strict=True)
        ]
        for i, pair in enumerate(pairs)
    ]
    ids = list(map(str, range(inputs)))
    table = OutcomeTable(["An input"] * inputs, rows=rows, variants=[Variant(), few, MANY], ids=ids)
    return Strategy(WORDS, **settings).fit(table)


def order(policy):
    return [ranked.variant for ranked in policy.rank("An input")]


@pytest.mark.parametrize(("wins", "losses", "first"), [(0, 0, FEW), (2, 2, MANY), (4, 3, MANY), (8, 1, FEW)])
def test_fewer_examples_must_clearly_lead_or_never_lose(wins, losses, first):
    assert order(fitted(wins, losses))[0] == first


def test_the_report_explains_the_larger_set_only_where_it_is_behind():
    assert any("may be luck" in note for note in fitted(4, 3).notes)
    assert not any("may be luck" in note for note in fitted(0, 4).notes)


def test_with_many_inputs_or_a_budget_a_tie_goes_to_the_cheaper():
    assert order(fitted(2, 2, inputs=160))[0] == FEW
    assert order(fitted(2, 2, budget=0.9))[0] == FEW


@pytest.mark.parametrize("change", [{"model": "other"}, {"demos": Demos(count=2, choice="cluster")}])
def test_another_model_or_kind_of_examples_needs_no_lead(change):
    few = FEW.model_copy(update=change)
    assert order(fitted(3, 1, few=few))[0] == few


def test_the_larger_set_must_itself_beat_the_original():
    assert order(fitted(3, 1, original=17))[0] == FEW  # It leads the original by six, and the larger by four.


def test_the_smaller_set_still_votes():
    policy = fitted(2, 2, k=2)
    assert policy.k == 2 and order(policy)[:2] == [MANY, FEW]


def test_a_smaller_set_keeps_the_kind_of_input_that_it_suits():
    texts = [(EASY if i % 2 else HARD).format(1000 + 37 * i) for i in range(60)]
    rows = [[Outcome(float(score), None, 10, 5) for score in (0, i % 2, 1 - i % 2)] for i in range(60)]
    policy = Strategy(WORDS).fit(OutcomeTable(texts, rows=rows, variants=[Variant(), FEW, MANY]))
    assert [policy.rank(text.format(5))[0].variant for text in (EASY, HARD)] == [FEW, MANY]


def first_of(columns, variants):
    """The first choice, where `columns` has each variant's scores and the original scores nothing."""
    tokens = [20, *(30 * variant.demos.count for variant in variants)]
    rows = [
        [Outcome(float(score), None, cost, 5) for score, cost in zip((0, *row), tokens, strict=True)]
        for row in zip(*columns, strict=True)
    ]
    ids = list(map(str, range(len(rows))))
    table = OutcomeTable(["An input"] * len(rows), rows=rows, variants=[Variant(), *variants], ids=ids)
    return order(Strategy(WORDS).fit(table))[0]


@pytest.mark.parametrize(("spread", "first"), [(1e-9, FEW), (0.002, FEW), (0.8, MANY)])
def test_trifling_losses_under_a_graded_metric_buy_no_examples(spread, first):
    fewer = [0.8 + spread, 0.8 - spread] * 20
    assert first_of([fewer, [0.8] * 40], [FEW, MANY]) == first


def right_on(start, count):
    return [start <= i < start + count for i in range(40)]


@pytest.mark.parametrize(("right_with_four", "first"), [(23, 8), (35, 4)])
def test_a_middle_set_needs_evidence_against_the_largest_too(right_with_four, first):
    sizes = [Variant(demos=Demos(count=count, choice="matched")) for count in (2, 4, 8)]
    columns = [right_on(0, 22), right_on(5, right_with_four), right_on(10, 22)]
    assert first_of(columns, sizes).demos.count == first


@pytest.mark.parametrize(("wins", "losses", "stays"), [(4, 3, False), (8, 1, True)])
def test_so_does_a_smaller_set_with_a_prompt(wins, losses, stays):
    few = FEW.changed(prompt="Mind the signs.")
    assert order(fitted(wins, losses, few=few))[0] == (few if stays else MANY)


@pytest.mark.parametrize("seed", range(20))
def test_a_set_is_neither_helped_nor_sunk_by_a_poor_larger_one(seed):
    rng = np.random.default_rng(seed)
    for chances, first in (([0.8, 0.7, 0.4], Variant()), ([0.45, 0.85, 0.55], FEW)):
        rows = [[Outcome(float(right)) for right in row] for row in rng.random((150, 3)) < chances]
        ids = list(map(str, range(150)))
        table = OutcomeTable(["An input"] * 150, rows=rows, variants=[Variant(), FEW, MANY], ids=ids)
        best = Strategy(WORDS).fit(table).rank("An input")[0]
        assert best.variant == first and best.score == pytest.approx(max(chances), abs=0.1)
