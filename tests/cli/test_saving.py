"""`aps compile` on a log with no answers."""

import csv
import json
from pathlib import Path

import pytest

from aps_dspy.recipe import SelectorFile
from tests.support_desk import FOREIGN, THINGS, Sorter, inputs, labelled


@pytest.fixture(autouse=True)
def logs(server):
    server.reply = Sorter("dear", 1).reply
    with Path("logs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(row["question"] for row in inputs(300))])


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", f"--labels {','.join(THINGS)}"])
def test_a_log_with_no_answer_column_is_compiled_shown_and_run(run, server, flags):
    status, out, err = run(f"compile logs.csv --max-loss 0.1 {flags} @")
    assert status == 0 and "Guarantee" in out and len(server.bodies) == 300, err
    assert run("show selector.json --html page.html")[0] == 0 and "Guarantee" in Path("page.html").read_text()
    out = run(f"run selector.json 'Check my parcel, bought in Lima on Monday' '{FOREIGN}' @")[1]
    rows = [(row["variant"], row["calls"], row["strange"]) for row in map(json.loads, out.splitlines())]
    assert rows == [("local classifier", 0, False), ("original", 1, True)]


def test_a_file_with_answers_is_scored_on_them(run):
    with Path("sorted.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("text", "label"), *((row.question, row.answer) for row in labelled(150))]
        )
    assert run("compile sorted.csv --max-loss 0.2 --no-local --no-prompts @")[0] == 0
    saved = SelectorFile("selector.json").saved
    assert not saved.report.guarantee.agreement and not saved.classifier


def test_without_an_aim_the_answers_are_still_needed(run, server):
    status, _, err = run("compile logs.csv @")
    assert status == 1 and "--max-loss" in err and not server.bodies
