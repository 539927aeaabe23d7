"""Files that format version 1 wrote. Every later release must open them, so they are never rewritten."""

import shutil
from pathlib import Path

import dspy

from aps_dspy import PlainAdapter, PromptSelector, Results
from tests.fakes import ADD, accuracy, aps, examples, student

V1 = Path(__file__).parent / "fixtures" / "v1"


def test_a_selector(engine):
    program = PromptSelector(student())
    program.load(V1 / "selector.json")
    assert accuracy(program, examples(6, start=100)) == 1 and program.report.calls == 36
    assert program.rank(question="What is the sum of 8 and 9?")[0].prompt == ADD


def test_a_selector_with_a_learned_vote(engine):
    program = PromptSelector(student())
    program.load(V1 / "voting.json")
    engine.reply = lambda text: "<answer>7</answer>"
    assert program(question="Input").aps.votes == ["7", "7"]


def test_a_run_folder_resumes_and_refits(engine):
    shutil.copytree(V1 / "run", "run")
    assert aps().fit(student(), "run").report.assessment.inputs == 12
    with dspy.context(adapter=PlainAdapter()):
        assert aps(run_dir="run").compile(student(), trainset=examples(12)).report.spend.reused_calls == 36
    assert not engine.requests


def test_results():
    results = Results.load(V1 / "results.json")
    results.write("out")
    assert [summary.score.mean for summary in results.summaries] == [0, 1]
