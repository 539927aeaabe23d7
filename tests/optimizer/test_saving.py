"""Under a budget or a limit on loss, the compile spends on cheap models, and on a model for each stage."""

import dspy
import numpy as np
import pytest

from aps_dspy import PromptSelector
from tests.fakes import Engine, exact, formatted, lm_of, student
from tests.support_desk import desk, labelled, sorter
from tests.world import CODE, cases, chance, optimizer, served


@pytest.mark.parametrize("aim", [{"budget": 0.3}, {"max_loss": 0.1}])
def test_prompts_and_examples_are_tried_on_the_cheap_model_and_not_on_the_dear(aim):
    settings = {"metric": exact, "prompts": None, "local": False, "max_calls": 600}
    with dspy.context(lm=sorter("dear", 0.9)):
        program = desk(**settings, **aim, models={"cheap": sorter("cheap", 0.8)}).compile(
            student(), trainset=labelled(90)
        )
    proposed = [variant for variant in program.variants if variant.prompt or variant.demos]
    assert {variant.model for variant in proposed} == {"cheap"} and any(v.demos for v in proposed)


class ReadThenSolve(dspy.Module):
    def __init__(self):
        self.read = dspy.Predict("question -> notes")
        self.solve = dspy.Predict("notes -> answer")

    def forward(self, question):
        return self.solve(notes=self.read(question=question).notes)


def staged(name, skill):
    """Any model can read, which takes most of the tokens. Solving takes skill."""

    def reply(text):
        asked = CODE.findall(text)[-1]
        if "`answer`" not in text:
            return formatted(text, f"Case {asked}")
        return formatted(text, asked.upper() if chance(name, asked) < skill else "no idea")

    return lm_of(Engine(reply), f"fake/{name}")


@pytest.mark.parametrize("aim", [{"budget": 0.5}, {"max_loss": 0.1}])
def test_the_cheap_model_takes_the_stage_that_it_can_do(aim):
    def rows(count, start):
        return cases(count, start, remark=lambda name: "and much more besides " * 60)

    dear, models = staged("dear", 1), {"cheap": staged("cheap", 0.5)}
    with dspy.context(lm=dear):
        program = optimizer(models=models, **aim).compile(ReadThenSolve(), trainset=rows(120, 0))
        program.save("selector.json")
        again = PromptSelector(ReadThenSolve(), models=models)
        again.load("selector.json")
        scores, dollars = served(again, rows(30, 1000))
        assert again(**rows(1, 1000)[0].inputs()).aps.variant.name == "cheap for read"
    assert scores.all() and np.mean(dollars) < 0.35 * program.report.assessment.original.dollars
    plain = program.export("cheap for read")
    assert (plain.read.lm, plain.solve.lm) == (models["cheap"], None)
