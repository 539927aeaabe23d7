import numpy as np
import pytest

from aps_dspy import APSError, LinearEvaluator, Outcome, OutcomeTable
from aps_dspy.base.values import Matrix
from aps_dspy.evaluators import FixedEvaluator, Regression, good_and_bad
from aps_dspy.inputs.encoder import Fingerprint
from aps_dspy.selection import Strategy
from tests.tables import ENGLISH, picks, table

CHINESE = ("第{}场足球比赛是谁赢了", "第{}个面包要烤多长时间")


@pytest.mark.parametrize("features", ["words", "embeddings", "both"])
@pytest.mark.parametrize("loss", ["preference", "regression"])
def test_every_choice_learns_a_preference_for_each_input(features, loss):
    assert picks(LinearEvaluator(features=features, loss=loss).fit(table())) == [0, 1]


@pytest.mark.parametrize(
    "hard",
    [
        {"missing": 0.3},
        {"good": 0.9, "bad": 0.6},
        {"good": -10, "bad": -300},
        {"kinds": CHINESE},
        {"padding": "Background. " * 5000},
    ],
    ids=["missing cells", "graded", "negative", "Chinese", "long"],
)
def test_the_default_copes(hard):
    shape = {name: value for name, value in hard.items() if name in ("kinds", "padding")}
    assert picks(LinearEvaluator().fit(table(**hard)), **shape) == [0, 1]


def test_repeats_of_an_input_do_not_pass_for_a_pattern():
    rng = np.random.default_rng(1)
    texts = [" ".join(map(str, rng.integers(10**6, size=5))) for _ in range(60)]
    rows = [[Outcome(float(score)) for score in rng.integers(2, size=4)] for _ in texts]
    once, often = (
        LinearEvaluator(features="words").learn(OutcomeTable(texts * n, list("abcd"), rows * n))
        for n in (1, 5)
    )
    assert often.scorer.score(texts) == pytest.approx(once.scorer.score(texts))


def test_good_and_bad_split_each_row_at_its_midpoint():
    good, bad = good_and_bad(np.array([[0.6, 0.7, 0.9], [1, 1, 1], [0, np.nan, 1]]))
    assert good.tolist() == [[False, False, True], [False] * 3, [False, False, True]]
    assert bad.tolist() == [[True, True, False], [False] * 3, [True, False, False]]


def test_twins_do_not_pass_for_a_pattern():
    rng = np.random.default_rng(1)
    texts = [" ".join(map(str, rng.integers(10**6, size=5))) for _ in range(60)]
    rows = [[Outcome(float(score)) for score in rng.integers(2, size=4)] for _ in texts]
    twins = [f"Please answer: {text}?" for text in texts]
    once = LinearEvaluator(features="words").fit(OutcomeTable(texts, list("abcd"), rows))
    assert LinearEvaluator(features="words").fit(OutcomeTable(texts + twins, list("abcd"), rows * 2)) == once


def with_column(base, scores):
    cells = [*map(Outcome, scores), *[Outcome(None)] * (len(base.rows) - len(scores))]
    rows = [[*row, cell] for row, cell in zip(base.rows, cells, strict=True)]
    return OutcomeTable(base.inputs, [*base.prompts, "new"], rows)


@pytest.mark.parametrize("evaluator", [LinearEvaluator(features="words"), FixedEvaluator()])
@pytest.mark.parametrize(
    "first_scores", [[], [0.0] * 10, [1.0, 1.0, 0.0]], ids=["never", "hopeless", "lucky"]
)
def test_a_variant_that_was_hardly_run_is_not_chosen(evaluator, first_scores):
    policy = Strategy(evaluator).fit(with_column(table(), first_scores))
    assert all(policy.rank(kind.format(777))[0].prompt != "new" for kind in ENGLISH)


def test_a_variant_that_is_clearly_best_where_it_was_run_is_chosen():
    assert picks(FixedEvaluator().fit(with_column(table(), [1.0] * 20))) == [2, 2]


def test_any_grid_is_learned_from_the_cells_that_were_run():
    gappy = table(good=300, bad=100, missing=0.5)
    predicted = Regression(gappy).learn(gappy.scores).scorer.score([kind.format(777) for kind in ENGLISH])
    assert predicted == pytest.approx(np.array([[300, 100], [100, 300]]), abs=15)


def test_a_scorer_refuses_an_encoder_with_other_weights():
    scorer = LinearEvaluator(features="embeddings").fit(table())
    scorer.check()
    other = Fingerprint(probe=Matrix.of(-scorer.encoder_fingerprint.probe.array))
    with pytest.raises(APSError, match="other weights"):
        scorer.model_copy(update={"encoder_fingerprint": other}).check()
