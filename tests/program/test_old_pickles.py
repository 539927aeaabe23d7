"""A folder that release 0.2.0 wrote with `save_program=True`. Every later release must open it.

It holds a default compile of `tickets(75)` with the models "mini" and "nano", k=3 and budget=0.5.
"""

import asyncio
import json
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import dspy
import pytest
from pydantic import Field

from aps_dspy import APSError, PromptSelector, Variant
from aps_dspy.base.values import Frozen
from tests.fakes import ADD, TOPICS, formatted, student
from tests.fixed_selector import selector_of
from tests.pickles import QUESTION, keyless
from tests.server import KEY

FOLDER = Path(__file__).parents[1] / "fixtures" / "pickle_1"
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


def test_its_models_send_no_key_of_the_environment_to_their_addresses(program, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment")
    for lm in program.bindings.lms:
        lm.kwargs["api_base"] = server.url  # The servers that it was compiled on are gone.
    for twin in (program, program.deepcopy(), pickle.loads(pickle.dumps(program))):
        with pytest.raises(APSError, match="saved without its key"):
            twin(question="The parcel is late")
    assert not server.keys


def as_earlier(program):
    """As release 0.2.0 pickled it: its attributes, with no mark on an LM that has lost its key."""
    state = program.selection
    held = SimpleNamespace(bindings=program.bindings, reader=state.reader, policy=None)
    attributes = dspy.Module.__getstate__(program) | {"selection": held}
    again = object.__new__(PromptSelector)
    again.__setstate__(pickle.loads(cloudpickle.dumps(attributes)))
    again.selection.policy = state.policy
    return again


def test_an_unmarked_lm_is_stopped_wherever_it_is_held(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    hidden, own = keyless(server), student()
    own.embedder = dspy.Embedder("openai/embed", api_base=server.url)
    programs = {"closure": lambda question: hidden(question)[0]}
    again = as_earlier(selector_of(own, [Variant(program="closure")], programs=programs))
    for call in (lambda: again(question=QUESTION), lambda: again.student.embedder("text")):
        with pytest.raises(APSError, match="saved without its key"):
            call()
    assert not server.keys and "api_key" not in hidden.kwargs


def test_an_unmarked_lm_at_its_provider_or_on_a_local_route_works(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    models = {"hosted": keyless(server, api_base=None), "local": keyless(server, "hosted_vllm/mine")}
    models["spelled out"] = dspy.LM("openai/gpt-4o", api_base="https://api.openai.com/v1")
    for name in ("hosted", "local"):
        again = as_earlier(selector_of(student(), [Variant(prompt=ADD, model=name)], models=models))
        assert again(question=QUESTION).answer == "42"
    assert server.keys == {f"Bearer {KEY}", "Bearer EMPTY"}
    assert "api_key" not in again.bindings.models["spelled out"].kwargs


def test_the_lm_that_mlflow_configures_beside_an_unmarked_selector_is_stopped(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment")
    monkeypatch.setitem(sys.modules, "mlflow.dspy", sys.modules.get("mlflow.dspy", object()))
    again = as_earlier(selector_of(student(), [ADD]))
    with dspy.context(lm=keyless(server)):
        with pytest.raises(APSError, match="saved without its key"):
            again(question=QUESTION)
        with pytest.raises(APSError, match="saved without its key"):
            asyncio.run(again.acall(question=QUESTION))
    with dspy.context(lm=server.lm()):
        assert again(question=QUESTION).answer == "42" and server.keys == {f"Bearer {KEY}"}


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
