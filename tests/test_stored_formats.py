"""Files that each format version wrote. Every later release must open them, so they are never rewritten."""

import shutil
from pathlib import Path

import dspy

from aps_dspy import GridResults, PlainAdapter, PromptSelector, Results, text_match
from tests.fakes import ADD, accuracy, aps, copier, examples, student, tickets
from tests.other_models import PRICES, candidates

V1 = Path(__file__).parent / "fixtures" / "v1"
V2 = V1.with_name("v2")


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


def test_a_selector_of_version_2_with_a_model_and_a_program(engine):
    program = PromptSelector(student(), **candidates())
    program.load(V2 / "selector.json")
    details = program(question="What is the sum of 8 and 9?").aps
    assert accuracy(program, examples(6, start=100)) == 1 and program.report.calls == 48
    assert details.variant.name == "adder" and details.dollars > 0 and details.confidence > 0.9


def test_a_selector_of_version_2_with_examples(engine):
    engine.reply = copier
    program = PromptSelector(student())
    program.load(V2 / "examples.json")
    assert accuracy(program, tickets(3, start=100)) == 1


def test_a_run_folder_of_version_2_resumes_and_refits(engine):
    shutil.copytree(V2 / "run", "run")
    optimizer = aps(prompts=[], metric=text_match, prices=PRICES, run_dir="run", **candidates())
    assert optimizer.fit(student(), "run").report.assessment.inputs == 24
    assert optimizer.compile(student(), trainset=examples(24)).report.spend.reused_calls == 48
    assert not engine.requests


def test_a_grid():
    results = GridResults.load(V2 / "grid.json")
    results.write("out")
    assert [summary.score.mean for summary in results["a", "small"].summaries] == [0, 0.5]
    assert "100.0" in Path("out/table.md").read_text()
