"""One question that is filed under several ticket numbers is one input, wherever inputs are counted."""

import json
import random
import re
from pathlib import Path

import dspy
import pytest

from aps_dspy import APS, Comparison, LinearEvaluator, text_match
from aps_dspy.baselines import NearestExamples, NoPrompt
from aps_dspy.cli import main
from tests.fakes import formatted, student
from tests.server import KEY

pytestmark = pytest.mark.filterwarnings("ignore:.* repeat an earlier input")

NAMES = [f"{a}{b}{c}" for a in "bdgk" for b in "aiou" for c in ("mp", "rt")]


def filed(names=NAMES, times=4, seed=0):
    rng = random.Random(seed)
    rows = [
        {"question": f"Ticket {rng.randrange(10_000)}: who keeps the {name} key?", "answer": f"x{name[::-1]}"}
        for name in names
        for _ in range(times)
    ]
    return [dspy.Example(row).with_inputs("question") for row in rows]


@pytest.fixture(autouse=True)
def copying(engine):
    """A model that knows every third answer, and copies any other from an example of the same question."""

    def reply(text):
        *shown, asked = re.findall(r"the (\w+) key", text)
        return formatted(text, f"x{asked[::-1]}" if asked in [*shown, *NAMES[::3]] else "unsure")

    engine.reply = reply


def optimizer(**settings):
    evaluator = LinearEvaluator(features="words")
    return APS(metric=text_match, prompts=[], demos=True, max_calls=600, evaluator=evaluator, **settings)


def test_copying_a_twins_answer_is_no_gain_in_a_compile_or_a_later_fit():
    with pytest.warns(UserWarning, match="96 of 128 training examples repeat"):
        program = optimizer(run_dir="run").compile(student(), trainset=filed())
    for report in (program.report, optimizer().fit(student(), "run").report):
        assert not report.gain_claimed
        assert (report.assessment.inputs, report.assessment.informative_inputs) == (32, 0)


def test_a_label_that_is_no_answer_does_not_tell_twins_apart():
    rows = [{"text": row.question, "owner": row.answer, "id": n} for n, row in enumerate(filed())]
    with pytest.warns(UserWarning, match="96 of 128 training examples repeat"):
        optimizer().estimate(dspy.Predict("text -> owner"), trainset=rows)


def test_twins_of_training_inputs_are_left_out_of_validation():
    valset = filed(times=1, seed=1)
    program = optimizer().compile(student(), trainset=filed(NAMES[:20], times=2), valset=valset)
    assert "12 of the 32 validation inputs were run" in str(program.report)


def test_a_comparison_counts_twins_once_and_says_that_they_were_trained_on():
    methods = {"plain": NoPrompt(metric=text_match), "nearest": NearestExamples(metric=text_match)}
    test = filed(NAMES[14:20], times=3, seed=1)
    results = Comparison(methods=methods, metric=text_match).run(
        student(), trainset=filed(NAMES[:16]), testset=test
    )
    assert (len({item.group for item in results.items}), results.overlap) == (6, 6)


def test_the_command_holds_out_whole_questions(server, monkeypatch):
    monkeypatch.setenv("APS_API_KEY", KEY)
    Path("tickets.jsonl").write_text("\n".join(json.dumps(row.toDict()) for row in filed(NAMES[:12])))
    command = (
        f"compare tickets.jsonl --methods no-prompt --output results --model mine --api-base {server.url}"
    )
    assert not main(command.split())
    results = json.loads(Path("results/results.json").read_text())
    assert (len(results["items"]), results["overlap"]) == (16, 0)


def test_a_template_with_two_labels_keeps_its_inputs(engine):
    engine.reply = lambda text: formatted(text, "yes")
    rows = [{"question": f"Is {n} even?", "answer": "no" if n % 2 else "yes"} for n in range(40)]
    assert optimizer().compile(student(), trainset=rows).report.assessment.inputs == 40
