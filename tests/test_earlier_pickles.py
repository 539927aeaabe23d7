"""A folder that release 0.2.0 wrote with `save_program=True`. Every later release must open it.

It holds a default compile of `tickets(75)` with the models "mini" and "nano", k=3 and budget=0.5.
"""

import json
import pickle
import sys
from pathlib import Path

import dspy
import pytest
from pydantic import Field

from aps_dspy import PromptSelector
from aps_dspy.base.values import Frozen
from tests.fakes import formatted, student
from tests.server import KEY
from tests.variants.test_examples import TOPICS

FOLDER = Path(__file__).parent / "fixtures" / "pickle_1"
RANKINGS = json.loads((FOLDER / "rankings.json").read_text(encoding="utf-8"))


@pytest.fixture
def program():
    if sys.version_info[:2] != (3, 11):
        pytest.skip("DSPy's pickle holds bytecode, so it opens only in the Python that wrote it")
    return dspy.load(str(FOLDER), allow_pickle=True)


def ranked(program):
    return {text: [each.variant.name for each in program.rank(question=text)] for text in RANKINGS}


def models_at(server):
    return {"mini": server.lm("openai/gpt-4o-mini"), "nano": server.lm("openai/gpt-4.1-nano")}


def test_it_has_its_report_and_ranks_as_it_did(program):
    assert "+27.6 points" in str(program.report) and program.report.calls == 992
    assert ranked(program) == RANKINGS


def test_it_answers_once_it_is_given_its_models(program, server):
    server.reply = lambda text: formatted(text, TOPICS["parcel is late"])
    program.set_lm(server.lm("openai/gpt-4o"))
    program.bind(models=models_at(server))
    prediction = program(question="The parcel is late, number 101")
    assert (prediction.answer, prediction.aps.variant.name) == ("delivery", "mini + 6 fixed examples")
    assert prediction.aps.dollars > 0 and prediction.aps.confidence > 0.9
    assert server.keys == {f"Bearer {KEY}"}


def test_it_is_saved_again_in_both_forms(program, server):
    program.save("selector.json")
    program.save("again", save_program=True)
    own = student()
    own.set_lm(server.lm("openai/gpt-4o"))
    from_json = PromptSelector(own, models=models_at(server))
    from_json.load("selector.json")
    for again in (from_json, dspy.load("again", allow_pickle=True)):
        assert ranked(again) == RANKINGS and str(again.report) == str(program.report)


class Value(Frozen):
    size: int


def test_a_value_gets_the_defaults_of_fields_that_were_added_since(monkeypatch):
    class Grown(Frozen):
        size: int
        unit: str = "tokens"
        notes: list[str] = Field(default_factory=list)

    earlier = pickle.dumps(Value(size=3))
    monkeypatch.setattr(sys.modules[__name__], "Value", Grown)
    assert pickle.loads(earlier).model_dump() == {"size": 3, "unit": "tokens", "notes": []}
