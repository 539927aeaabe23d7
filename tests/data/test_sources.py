"""A file as a source: the metric that its answers call for, and its division into training and test."""

import json
from pathlib import Path

import pytest

from aps_dspy import APSError, label_match, math_match, number_match, text_match
from aps_dspy.data import Columns, hold_out, load_source


def with_answers(column, answers):
    rows = [{"question": f"Case {n}?", column: answer} for n, answer in enumerate(answers)]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return load_source("a.jsonl", Columns(answer=column))


@pytest.mark.parametrize(
    ("column", "answers", "metric"),
    [
        ("answer", ["Paris", "Rome", "1984", "Oslo"], text_match),
        ("answer", [r"\frac{\sqrt{2}}{2}", "7", "8"], math_match),
        ("solution", [r"So it is $\boxed{7}$."], math_match),
        ("answer", ["9 + 9 = 18\n#### 18"], number_match),
        ("answer", [0, 1, 0, 1], number_match),
        ("zip code", ["01234", "90210"], text_match),
        ("answer", ["9:15", "10:30"], text_match),
    ],
)
def test_the_answers_decide_the_metric(column, answers, metric):
    assert with_answers(column, answers).metric is metric


@pytest.mark.parametrize(
    ("column", "answers", "labels"),
    [
        ("answer", [True, True], ["false", "true"]),
        ("verdict", ["spam", "not spam"] * 4, ["not spam", "spam"]),
        ("category", ["bill", "Bill.", "bill", "other"], ["bill", "other"]),
        ("label", ["1 star", "2 stars"] * 2, ["1 star", "2 stars"]),
        ("category", [4000, 6100] * 2, ["4000", "6100"]),
    ],
)
def test_a_closed_set_of_answers_is_sent_as_labels(column, answers, labels):
    source = with_answers(column, answers)
    assert source.metric is label_match and source.examples[0].inputs()["labels"] == labels


@pytest.mark.parametrize(
    ("column", "answers", "advice"),
    [
        ("answer", ["42", "7", "N/A"] * 4, "--metric number to leave such rows out"),
        ("answer", ["5 March", "5 April"], "--metric number if only the number counts"),
        ("answer", ["She has 5 pens.", "So the answer is 7."], "--metric number if only the number counts"),
        ("is_duplicate", [0, 1, 0, 1], "--labels negative,positive"),
        ("label", [0, 1, 0, 1], "--labels negative,positive"),
        ("output", ["word " * 50], "--metric module:name"),
    ],
)
def test_answers_that_could_call_for_two_metrics_are_asked_about(column, answers, advice):
    with pytest.raises(APSError, match=advice):
        with_answers(column, answers)


def test_a_row_with_no_answer_is_left_out_and_said_so():
    source = with_answers("answer", ["1", "", "3"])
    assert source.row_numbers == [1, 3] and "In row 2, it has no answer" in source.notes[0]


def test_a_stray_word_among_class_numbers_is_blamed():
    Path("a.csv").write_text("text,label\nA,0\nB,1\nC,unsure\nD,1\n")
    with pytest.raises(APSError, match="row 3, the label metric can't match its answer 'unsure'"):
        load_source("a.csv", Columns(labels=("bad", "good")))


def test_initials_of_yes_and_no_are_no_options():
    Path("a.csv").write_text("text,answer,owner\nPaid?,Y,sales\nLate?,N,sales\n")
    assert load_source("a.csv").layout.labels == ("N", "Y")


def test_repeats_stay_on_one_side_of_a_split():
    rows = "".join(f"What is {n} squared?,{n * n}\n" for n in range(12))
    Path("a.csv").write_text(f"question,answer\n{rows}{rows}")
    split = hold_out(load_source("a.csv"))
    assert (len(split.train), len(split.test)) == (16, 8)
    assert not {e.question for e in split.train} & {e.question for e in split.test.values()}
