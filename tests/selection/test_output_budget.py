import pytest

from aps_dspy import Outcome, OutcomeTable
from tests.fakes import aps, student

EASY, HARD = "Name the colour of object {}.", "Prove theorem number {} from the axioms."
TABLE = OutcomeTable(
    [(HARD if i % 4 == 0 else EASY).format(i) for i in range(80)],
    ["", "Be brief."],
    [[Outcome(1, "x", 200), Outcome(float(i % 4 > 0), "x", 10)] for i in range(80)],
)


@pytest.mark.parametrize("k", [1, 2])
def test_easy_inputs_go_to_the_short_prompt(k):
    program = aps(output_budget=0.4, k=k).fit(student(), TABLE)
    assert [program.rank(question=text.format(999))[0].prompt for text in (EASY, HARD)] == ["Be brief.", ""]
    result = program.report.assessment.selector
    assert result.score.mean == 1 and result.output_tokens < 0.35 * 200


def test_a_budget_that_no_prompt_meets_is_reported():
    assert "the least is 5%" in str(aps(output_budget=0.01).fit(student(), TABLE).report)


def test_the_report_shows_other_settings():
    others = aps().fit(student(), TABLE).report.assessment.alternatives
    assert [(other.budget, other.score.mean) for other in others[1:]] == [(0.5, 1), (0.75, 1), (1, 1)]
