"""`max_loss` is tested on inputs that nothing learned from, and holds as often as it says."""

from pathlib import Path

import dspy
import numpy as np
import pytest

from aps_dspy import APSError, Outcome, OutcomeTable, PromptSelector, Variant
from aps_dspy.optimizer.certify import tested_policy as certified
from aps_dspy.report.page import report_page
from aps_dspy.selection import Strategy, replay
from tests.fakes import exact, student
from tests.support_desk import TICKET, desk, inputs, labelled, sorter
from tests.world import WORDS


@pytest.fixture
def dear():
    lm = sorter("dear", 0.97)
    with dspy.context(lm=lm):
        yield lm


def outcomes(count, seed, dear_skill):
    """A cheap model is right as often as its certainty says."""
    rng, rows = np.random.default_rng(seed), []
    for certainty in rng.uniform(0.5, 1, count):
        dear, cheap = rng.random(2) < (dear_skill, certainty)
        rows.append(
            [
                Outcome(float(dear), "yes" if dear else "no", dollars=1),
                Outcome(float(cheap), "yes" if cheap else "no", dollars=0.05, certainty=certainty),
            ]
        )
    ids = list(map(str, range(count)))
    variants = [Variant(), Variant(model="cheap")]
    return OutcomeTable(["An input"] * count, rows=rows, variants=variants, ids=ids, grouped=True)


@pytest.mark.slow
@pytest.mark.parametrize("dear_skill", [1, 0.9], ids=["agreement", "labels"])
def test_the_guarantee_is_seldom_broken_and_still_saves(dear_skill):
    strategy, world = Strategy(WORDS, k=2, max_loss=0.08), outcomes(4000, 0, dear_skill)
    losses, shares = [], []
    for seed in range(1, 21):
        training, aside = (
            strategy.train(outcomes(200, seed, dear_skill)),
            outcomes(200, 100 + seed, dear_skill),
        )
        served = replay(certified(strategy, training, lambda policies, aside=aside: aside)[0], world)
        losses.append((world.scores[:, 0] - served.scores).mean())
        shares.append(served.dollars.mean())
    assert sum(loss > 0.08 for loss in losses) <= 4 and np.mean(shares) < 0.8


@pytest.mark.slow
def test_nothing_learns_from_the_inputs_that_are_tested(dear):
    cheap, rows = sorter("cheap", 0.8), labelled(240)
    optimizer = desk(metric=exact, prompts=None, max_loss=0.2, models={"cheap": cheap}, k=2, max_calls=1500)
    tested = {row.question for row in optimizer.task(student(), rows).valset}
    program = optimizer.compile(student(), trainset=rows)
    assert program.report.guarantee.rows == len(tested) == 80
    assert program.bindings.classifier.known.count == 160
    for text in cheap.engine.texts + dear.engine.texts:
        shown = TICKET.findall(text)
        assert (
            tested.isdisjoint(shown if "Your task is" in text and len(shown) > 1 else shown[:-1]) or not shown
        )


def test_the_report_gives_the_bound_the_rows_the_saving_the_time_and_the_differences(dear):
    program = desk(max_loss=0.15, demos=True).compile(student(), trainset=inputs(300))
    guarantee, text = program.report.guarantee, str(program.report)
    assert guarantee.passed and guarantee.bound == 0.15 and guarantee.loss < 0.15 and guarantee.share < 0.5
    assert all(part in text for part in ("85%", "100 distinct", "saved", " s, and the original's", "fell"))
    program.save("selector.json")
    again = PromptSelector(student())
    again.load("selector.json")
    assert again.report.guarantee == guarantee and guarantee.differences[0].input in report_page(again.report)


def test_where_examples_are_kept_out_the_file_holds_no_input(dear):
    program = desk(max_loss=0.15).compile(student(), trainset=inputs(300))
    program.save("selector.json")
    assert program.report.guarantee.differences and "bought in" not in Path("selector.json").read_text()


def test_with_too_few_rows_the_user_gets_the_original_and_is_told_how_many_would_do(dear):
    def compiled(**sets):
        return desk(max_loss=0.05).compile(student(), **sets)

    dear.engine.skill = 1
    program = compiled(trainset=inputs(90, vague=0))
    guarantee = program.report.guarantee
    assert not guarantee.passed and guarantee.bound == 0 and "you get the original" in str(program.report)
    assert {program(**row).aps.variant for row in inputs(10, start=5000)} == {Variant()}
    assert guarantee.rows + guarantee.more_rows == 45
    assert compiled(trainset=inputs(60, vague=0), valset=inputs(60, 5000, vague=0)).report.guarantee.passed


def test_fit_sets_aside_a_part_of_a_table_and_refuses_rows_that_variants_learned_from(dear):
    settings = {"metric": exact, "models": {"cheap": sorter("cheap", 0.8)}, "k": 2}
    assert desk(**settings, max_loss=0.1).fit(student(), outcomes(600, 0, 1)).report.guarantee.rows == 200
    assert desk(**settings, run_dir="run").compile(student(), trainset=labelled(60)).report.guarantee is None
    with pytest.raises(APSError, match="no variant has learned from"):
        desk(**settings, max_loss=0.1).fit(student(), "run")


@pytest.mark.parametrize("settings", [{"budget": 0.5}, {"max_loss": 0}, {"max_loss": 5}, {"max_loss": "5%"}])
def test_a_limit_that_makes_no_sense_is_refused(settings):
    with pytest.raises(APSError, match="max_loss"):
        desk(**{"max_loss": 0.05} | settings)


@pytest.mark.parametrize("seed", range(3))
def test_the_inputs_that_a_log_repeats_are_learned_and_not_set_aside(dear, seed):
    frequent = inputs(4, start=9000, vague=1)
    with pytest.warns(match="repeat"):
        program = desk(max_loss=0.1, seed=seed).compile(
            student(), trainset=inputs(200, vague=0) + frequent * 50
        )
    assert all(program(**row).answer == student()(**row).answer for row in frequent)


def test_if_token_probabilities_stop_coming_the_score_is_kept(dear):
    cheap, test = sorter("cheap", 0.8, knows=True), labelled(80, start=5000)
    program = desk(max_loss=0.1, local=False, models={"cheap": cheap}, k=2).compile(
        student(), trainset=inputs(240)
    )
    cheap.engine.knows = False
    assert program.report.guarantee.share < 0.5
    assert np.mean([program(**row.inputs()).answer == student()(**row.inputs()).answer for row in test]) > 0.9
