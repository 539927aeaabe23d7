import json
import subprocess
import sys
from pathlib import Path

import dspy
import pytest

from aps_dspy import APSError, LinearEvaluator, PromptSelector
from tests.fakes import aps, examples, rankings, student
from tests.server import KEY

ROOT = Path(__file__).parents[2]


@pytest.fixture
def saved(engine):
    program = aps(k=2).compile(student(), trainset=examples())
    program.save("selector.json")
    return program


def edit(change):
    state = json.loads(Path("selector.json").read_text())
    change(state)
    Path("selector.json").write_text(json.dumps(state))


def test_a_new_process_gives_the_same_rankings(engine):
    program = aps(evaluator=LinearEvaluator(features="both")).compile(student(), trainset=examples())
    program.save("selector.json")
    code = (
        f"import sys; sys.path.append({str(ROOT)!r}); from tests.fakes import *;"
        "from aps_dspy import PromptSelector;"
        "p = PromptSelector(student()); p.load('selector.json');"
        "print(json.dumps([[[r.prompt, r.score] for r in row] for row in rankings(p)]))"
    )
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert loaded == [
        [[r.prompt, pytest.approx(r.score, abs=1e-5)] for r in row] for row in rankings(program)
    ]


def test_it_saves_and_loads_inside_a_parent(saved):
    class Parent(dspy.Module):
        def __init__(self, child):
            self.children = [child]

    Parent(saved).save("parent.json")
    parent = Parent(PromptSelector(student()))
    parent.load("parent.json")
    assert rankings(parent.children[0]) == rankings(saved) == rankings(saved.deepcopy())
    assert str(parent.children[0].report) == str(saved.report)


def test_another_student_is_refused_by_its_predictors_name(saved):
    with pytest.raises(APSError, match=r"'self' \(question -> answer\).*'predict'"):
        PromptSelector(dspy.ChainOfThought("question -> answer")).load("selector.json")


def test_no_key_or_address_is_saved_or_taken_from_the_file(server):
    original = student()
    original.set_lm(server.lm())
    aps(run_dir="run").compile(original, trainset=examples()).save("selector.json")
    stored = "".join(path.read_text() for path in Path().rglob("*.json*"))
    assert KEY not in stored and "127.0.0.1" not in stored

    elsewhere = {"model": "openai/x", "api_base": "http://127.0.0.1:9/v1", "_dspy_lm_class": "os.system"}
    edit(lambda state: state["student"].update(lm=elsewhere, config=elsewhere, aps_slots=[]))
    again = PromptSelector(original)
    again.load("selector.json", allow_unsafe_lm_state=True)
    assert again(question="sum of 1 and 2").answer == "3"
    with pytest.warns(UserWarning, match="its own LM, 'openai/gpt-4o-mini'"):
        PromptSelector(student()).load("selector.json")


def weights_in(state):
    return state["selection"]["policy"]["expected"]["advantages"]["scorer"]["weights"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state["selection"].update(version=99), "version 99.*upgrade"),
        (lambda state: state.pop("selection"), "not in the aps-selector format"),
        (lambda state: state["selection"]["policy"]["variants"].pop(), "damaged at policy"),
        (lambda state: weights_in(state)["words"].update(data="AAAA"), "damaged"),
        (lambda state: state["student"].pop("signature"), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_message(saved, change, message):
    edit(change)
    with pytest.raises(APSError, match=message):
        PromptSelector(student()).load("selector.json")


def test_half_a_file_is_named_as_damaged(saved):
    Path("selector.json").write_text(Path("selector.json").read_text()[:500])
    with pytest.raises(APSError, match="damaged or is not JSON"):
        PromptSelector(student()).load("selector.json")


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    before = Path("selector.json").read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        saved.save("selector.json")
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_a_users_extractor_must_be_given_again(engine):
    aps(k=2, extractor=str.upper).compile(student(), trainset=examples()).save("selector.json")
    with pytest.raises(APSError, match="extractor="):
        PromptSelector(student()).load("selector.json")
    PromptSelector(student(), extractor=str.upper).load("selector.json")


def test_an_empty_selector_says_what_to_do():
    with pytest.raises(APSError, match="call load"):
        PromptSelector(student())(question="?")
