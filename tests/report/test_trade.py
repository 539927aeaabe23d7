"""The report on score against cost."""

import re
from base64 import b64decode

import pytest

from aps_dspy import OutcomeTable, Variant
from aps_dspy.report import Report, assess
from aps_dspy.report.page import report_page
from aps_dspy.selection import Policy, Strategy
from aps_dspy.spending.spend import Spend
from tests.tables import WORDS, simulated

WORLD = {"easy": [0.8, 0.95], "hard": [0.9, 0.1], "dollars": [0.01, 0.001]}


def reported(table, spend=None, **settings):
    strategy = Strategy(WORDS, **settings)
    return Report(spend=spend or Spend(dollars=0), assessment=assess(strategy, strategy.fit(table), table))


@pytest.fixture(scope="module")
def report():
    return reported(simulated(**WORLD), budget=0.5)


def test_each_variant_has_its_score_its_cost_and_how_often_it_is_asked(report):
    dear, cheap = report.assessment.trade.singles
    assert (dear.alone.dollars, cheap.alone.dollars) == pytest.approx((0.01, 0.001))
    assert (dear.asked, cheap.asked) == pytest.approx((0.25, 0.75), abs=0.02)
    assert re.search(r"0: original .* \$10\.00 +2\d%", str(report))


def test_other_budgets_are_scored_and_keep_to_their_share(report):
    others = {other.budget: other for other in report.assessment.alternatives}
    assert list(others) == [None, 0.25, 0.75, 1]
    assert others[0.25].dollars < 1.1 * 0.25 * 0.01 and others[0.25].score.mean < others[1].score.mean


def test_the_compile_pays_for_itself_after_its_cost_over_the_saving(report):
    saving = 0.01 - report.assessment.selector.dollars
    for spent, cost in ((0, 300 * 0.011), (50, 50)):
        text = str(report.model_copy(update={"spend": Spend(dollars=spent)}))
        inputs = re.search(r"paid for itself after about ([\d,]+) inputs", text)[1]
        assert int(inputs.replace(",", "")) == pytest.approx(cost / saving, abs=1)


def test_as_good_for_less_is_said_only_where_the_interval_supports_it(report):
    assert report.assessment.as_good_for_less and "as good, to within 1 point, for less" in str(report)
    unsure = reported(simulated([0.8, 0.78], dollars=[0.01, 0.001], inputs=60), budget=0.3)
    assert unsure.assessment.trade.over_best.share < 0.4 and "for less" not in str(unsure)


def test_the_cost_names_its_rival_where_the_folds_chose_another(report):
    close = reported(simulated([0.2, 0.7, 0.7], dollars=[0.01, 0.01, 0.001], inputs=60))
    assert f"That is against {close.assessment.best_fixed_name}, and some folds" in str(close)
    assert "That is against" not in str(report)


def test_no_payback_is_promised_without_a_saving():
    assert "doesn't pay for itself" in str(reported(simulated([0.7] * 3, inputs=60), k=3))


def test_a_budget_that_held_out_inputs_exceed_is_reported():
    assert "the budget of 0.5% can't be met" in str(reported(simulated(**WORLD, inputs=60), budget=0.005))


def test_the_calls_and_costs_are_those_of_the_policy_that_is_served():
    table, strategy = simulated([0.7] * 3, inputs=60), Strategy(WORDS, k=3, voting="majority")
    found = assess(strategy, Policy.fixed(table.variants), table)
    assert found.selector.calls == 1 and [single.asked for single in found.trade.singles] == [1, 0, 0]


def test_the_surest_inputs_score_higher():
    found = reported(simulated([0.95, 0.5], [0.2, 0.1])).assessment
    half, most = found.trade.surest
    assert (half.share, most.share) == (0.5, 0.8) and half.confidence > most.confidence
    assert half.score.mean > most.score.mean > found.selector.score.mean


def test_the_report_comes_back_from_json(report):
    assert str(Report.model_validate_json(report.model_dump_json())) == str(report)


def test_the_page_holds_a_plot_loads_nothing_and_keeps_names_as_text():
    table = simulated(**WORLD, inputs=40)
    table = OutcomeTable(table.inputs, rows=table.rows, variants=[Variant(), Variant(model="<script>$x^$")])
    page = report_page(reported(table, budget=0.5))
    [image] = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert b"dollars for 1,000 inputs" in b64decode(image.removeprefix("data:image/svg+xml;base64,"))
    assert "<script" not in page and "&lt;script&gt;$x^$" in page


def test_a_report_without_scores_has_a_page():
    assert "not scored as it compiles" in report_page(Report(spend=Spend()))
