"""What is concluded from a comparison's scores, and the files that hold it."""

from pathlib import Path

import numpy as np
import pytest

from aps_dspy import APSError, Results
from aps_dspy.base.statistics import paired_gain
from tests.comparison.scored import scored


@pytest.mark.parametrize(("wins", "significant"), [(5, False), (6, True)])
def test_five_wins_and_no_loss_are_too_few(wins, significant):
    (pair,) = scored(a=[1] * 180, b=[0] * wins + [1] * (180 - wins)).differences
    assert (pair.significant, pair.gain.low > 0) == (significant, significant)


def test_graded_scores_get_the_reports_interval_on_their_own_range():
    a, b = np.array([10, 9, 10, 8] * 5), np.array([2, 3, 9, 8] * 5)
    (pair,) = scored(b=b.tolist(), a=a.tolist()).differences
    assert (pair.better, pair.gain, pair.significant) == ("a", paired_gain(a - b, span=10), True)


@pytest.mark.parametrize(("wins", "losses"), [(9, 2), (7, 1), (5, 0), (1, 0)])
def test_one_graded_tie_does_not_make_a_difference_significant(wins, losses):
    a, b = [1] * wins + [0] * losses + [1] * 50, [0] * wins + [1] * losses + [1] * 50
    (plain,), (graded,) = scored(a=a, b=b).differences, scored(a=[*a, 0.5], b=[*b, 0.5]).differences
    assert graded.p == pytest.approx(plain.p) and not graded.significant


def test_holms_correction_multiplies_the_smallest_p_most():
    second, first, last = scored(a=[1] * 20, b=[0] * 7 + [1] * 13, c=[0] * 8 + [1] * 12).differences
    assert first.p < second.p < last.p
    assert [pair.adjusted_p for pair in (first, second, last)] == [3 * first.p, 2 * second.p, 1]


def test_the_verdict_says_when_failures_flatter_the_leader():
    results = scored(a=[1] * 10 + [0] * 8 + [None] * 82, b=[1] * 18 + [0] * 82, c=[None] * 100)
    assert results.verdict.endswith("On the inputs where neither failed, it is significantly worse than b.")


def test_a_failed_request_is_left_out_and_said_so():
    results = scored(a=[1, 1, None, None], b=[1, 1, 1, 1])
    assert results.summaries[0].score.mean == 1 and results.differences[0].wins == 0
    assert "2 failed requests are left out" in str(results)


def test_old_results_count_twins_once_with_or_without_their_text():
    stored = scored(a=[1] * 15, b=[0] * 15).to_json() | {"version": 1}
    forms = ["What is {} + 1?", "what is {}+1", "Please answer: What is {} + 1? Thanks"]
    stored["items"] = [{"id": "x", "input": form.format(n)} for n in range(5) for form in forms]
    results = Results.from_json(stored)
    for version in (results, Results.from_json(results.without_text().to_json())):
        (pair,) = version.differences
        assert (pair.wins, pair.significant) == (5, False) and "5 distinct inputs" in str(version)
        assert version.summaries[0].score == scored(a=[1] * 5).summaries[0].score


@pytest.mark.parametrize("name", Results.FILES)
@pytest.mark.parametrize("earlier_results", [False, True])
def test_writing_never_replaces_a_file_of_the_users(name, earlier_results):
    results, own = scored(a=[1, 0]), Path("out", name)
    own.parent.mkdir()
    if earlier_results:
        results.save("out/results.json")
    own.write_text("question,answer\n")
    for step in (Results.check_folder, results.write):
        with pytest.raises(APSError, match=f"{name} is not a file that APS wrote"):
            step("out")
    assert own.read_text() == "question,answer\n"


def test_writing_replaces_earlier_results():
    scored(a=[1, 0]).write("out")
    scored(b=[None, None]).write("out")
    assert list(Results.load("out/results.json").by_method) == ["b"]


def test_results_of_version_2_open():
    results = Results.load(Path(__file__).parents[1] / "fixtures" / "v2" / "results.json")
    results.write("out")
    assert (len(results.items), results.distinct_inputs, results.leader.method) == (8, 6, "APS")
    assert results.leader.dollars > 0 and results.trials[1].prompts[1] == "big"


def test_notes_for_publishing_quote_no_prompt_or_request():
    stored = scored(a=[1]).to_json()
    stored["trials"][0]["notes"] = [
        "The writer's: 'Use Ann\\'s…' #1f, \"It's 4\", big.",
        "None.\nRequest:\n  Ann",
    ]
    notes = Results.from_json(stored).without_text().trials[0].notes
    assert notes == ["The writer's: (left out) #1f, (left out), big.", "None."]
