"""`fit` applies the prices that it is given, and every other model keeps its own."""

import json
from pathlib import Path

import dspy
import pytest

from tests.fakes import ADD, MULTIPLY, aps, examples

MINI, BIG = "openai/gpt-4o-mini", "openai/gpt-4o"


class Twice(dspy.Module):
    def __init__(self, first, second):
        self.draft, self.final = dspy.Predict("question -> answer"), dspy.Predict("question -> answer")
        self.draft.lm, self.final.lm = first, second

    def forward(self, question):
        self.draft(question=question)
        return self.final(question=question)


def fixed_counts(server):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    server.amend = lambda completion, request: completion | {"usage": usage}


def fitted(program, **prices):
    """What the report says that an input costs, and what serving one does, in millionths of a dollar."""
    selector = aps(prompts=[f"{ADD} {MULTIPLY}"], prices=prices).fit(program, "run")
    served = selector(**examples(1)[0].inputs()).aps.dollars
    return pytest.approx((1e6 * selector.report.assessment.selector.dollars, 1e6 * served))


@pytest.mark.parametrize(("compiled_with", "big"), [({}, 3500), ({BIG: (1, 1)}, 1100)])
def test_one_of_the_two_models_that_a_run_calls(server, compiled_with, big):
    fixed_counts(server)
    program = Twice(server.lm(MINI), server.lm(BIG))
    optimizer = aps(prompts=[f"{ADD} {MULTIPLY}"], prices=compiled_with, run_dir="run")
    optimizer.compile(program, trainset=examples(20))
    assert fitted(program) == (210 + big,) * 2
    assert fitted(program, **{MINI: (10, 20)}) == (12_000 + big,) * 2


def test_outcomes_that_hold_only_a_total(server):
    fixed_counts(server)
    program = Twice(server.lm(MINI), server.lm(BIG))
    aps(prompts=[f"{ADD} {MULTIPLY}"], run_dir="run").compile(program, trainset=examples(20))
    stored = json.loads(Path("run/outcomes.json").read_text())
    for row in stored["rows"]:
        for cell in row:
            del cell["bills"]
    Path("run/outcomes.json").write_text(json.dumps(stored))
    assert fitted(program, **{MINI: (10, 20)}) == (12_000 + 3500,) * 2
