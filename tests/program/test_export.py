"""Exporting a plain program, showing a call's messages, and naming the variant to callbacks."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
import pytest
from dspy.utils.callback import BaseCallback

from aps_dspy import APSError, PlainAdapter, Variant
from aps_dspy.selection.cost_model import CostModel
from aps_dspy.variants.variant import Demos, Sampling
from tests.fakes import ADD, MULTIPLY, aps, examples, student
from tests.fixed_selector import selector_of
from tests.server import KEY

QUESTION = "What is the sum of 20 and 22?"
FIXED_EXAMPLES = Demos(count=3, choice="cluster")


def look_up(query: str) -> str:
    """Search the notes."""
    raise SystemExit("The tool was run.")


def two_steps():
    class TwoSteps(dspy.Module):
        def __init__(self):
            self.draft = dspy.Predict("question -> answer")
            self.check = dspy.ChainOfThought("question, draft -> answer")

        def forward(self, question):
            return self.check(question=question, draft=self.draft(question=question).answer)

    return TwoSteps()


def with_own_demo():
    original = student()
    original.demos = examples(1, start=90)
    return original


def bodies_of(program, server):
    server.bodies.clear()
    program(question=QUESTION)
    return list(server.bodies)


@pytest.fixture
def bound(server):
    """The server's model is DSPy's LM, and this is what the variants refer to."""
    with dspy.context(lm=server.lm()):
        yield {"models": {"big": server.lm("openai/gpt-4o")}, "programs": {"steps": two_steps()}}


CASES = [
    (student, Variant()),
    (student, Variant(prompt=ADD, model="big")),
    (student, Variant(prompt=ADD, sampling=Sampling(temperature=0.7, draw=2))),
    (student, Variant(program="steps")),
    (with_own_demo, Variant(prompt=ADD, demos=FIXED_EXAMPLES)),
    (two_steps, Variant(prompt=ADD, step_prompts=(("draft", MULTIPLY),))),
    (lambda: dspy.BestOfN(student(), 2, lambda inputs, prediction: 0, 1), Variant(prompt=ADD)),
]


@pytest.mark.parametrize(("make", "variant"), CASES)
def test_the_export_and_the_shown_messages_are_what_the_selector_sends(server, bound, make, variant):
    program = selector_of(make(), [variant, "Another."], **bound)
    shown, plain = program.messages(question=QUESTION), program.export()
    assert not server.bodies and not dspy.settings.lm.history
    sent = bodies_of(program, server)
    assert (
        shown == sent[0]["messages"] and shown.model.endswith(sent[0]["model"]) and shown.variant == variant
    )
    assert bodies_of(plain, server) == sent
    plain.save("plain", save_program=True)
    assert b"aps_" not in Path("plain/program.pkl").read_bytes()


def test_an_export_runs_where_this_package_cant_be_imported(server, bound):
    program = aps().compile(two_steps(), trainset=examples(40)[1::2])
    program.export().save("plain", save_program=True)
    sent = bodies_of(program, server)
    server.bodies.clear()
    code = f"""
import sys
sys.modules["aps_dspy"] = None
import dspy
lm = dspy.LM("openai/gpt-4o-mini", "chat", api_base={server.url!r}, api_key={KEY!r}, cache=False)
dspy.configure(lm=lm)
print(dspy.load("plain", allow_pickle=True)(question={QUESTION!r}).answer)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "42"
    assert server.bodies == sent


def test_an_export_is_also_state_for_the_users_own_class(server, bound):
    program, own = selector_of(student(), [Variant(prompt=ADD, demos=FIXED_EXAMPLES)]), student()
    program.export().save("plain.json")
    own.load("plain.json")
    assert bodies_of(own, server) == bodies_of(program, server)


def test_a_choice_for_each_input_is_refused_but_a_named_variant_is_exported(engine):
    program = aps().compile(student(), trainset=examples())
    with pytest.raises(APSError, match="chooses a variant for each input.*pass it or its name"):
        program.export()
    for wanted in (ADD, repr(ADD), Variant(prompt=ADD)):
        assert program.export(wanted)(question=QUESTION).answer == "42"
    with pytest.raises(APSError, match="no variant 'best'. It has: original; "):
        program.export("best")


def test_a_budget_that_mixes_variants_is_a_choice_for_each_input():
    program = selector_of(student(), [ADD, MULTIPLY])
    costs = CostModel.constant([2.0, 1.0]).model_copy(update={"spread": 0.15})
    program.selection.policy = program.selection.policy.changed(costs=costs, cost_weight=1)
    with pytest.raises(APSError, match="for each input"):
        program.export()


@pytest.mark.parametrize(
    ("variants", "reason"),
    [
        ([ADD, MULTIPLY], "takes up to 2 votes"),
        ([Variant(demos=Demos(count=2))], "examples are chosen for each input"),
        ([Variant(prompt_request="Write a hint.")], "prompt is written for each input"),
        ([Variant(program="rules")], "function of your own"),
        ([Variant(program="inner")], "holds another selector"),
    ],
)
def test_what_no_plain_program_can_do_is_refused_with_the_reason(variants, reason):
    programs = {"rules": lambda question: "0", "inner": selector_of(student(), [ADD])}
    with pytest.raises(APSError, match=reason):
        selector_of(student(), variants, k=2, programs=programs).export()


def test_an_export_says_that_it_was_run_with_our_adapter():
    with dspy.context(adapter=PlainAdapter()), pytest.warns(UserWarning, match="PlainAdapter"):
        selector_of(student(), [ADD]).export()


@pytest.mark.parametrize("adapter", [None, dspy.ChatAdapter(), dspy.JSONAdapter(), PlainAdapter()])
def test_the_messages_have_the_nearest_examples_in_the_adapters_form(server, bound, adapter):
    program = selector_of(student(), [Variant(prompt=ADD, demos=Demos(count=2))])
    if isinstance(adapter, dspy.ChatAdapter) and not isinstance(adapter, dspy.JSONAdapter):
        server.reply = lambda text: "[[ ## answer ## ]]\n42"
    with dspy.context(adapter=adapter):
        shown = program.messages(question=QUESTION)
        assert len(shown) == 6 and shown == bodies_of(program, server)[0]["messages"] and not shown.notes


def test_an_agents_messages_are_those_of_its_first_request(server, bound):
    program = selector_of(dspy.ReAct("question -> answer", tools=[look_up], max_iters=1), [ADD])
    shown = program.messages(question=QUESTION)
    assert not server.bodies and "Later ones depend on its reply" in str(shown)
    for agent in (program, program.export()):
        server.bodies.clear()
        with pytest.raises(ValueError, match="no submit call"):  # The fake model calls no tools.
            agent(question=QUESTION)
        assert shown == server.bodies[0]["messages"]


def test_no_tool_is_run_and_no_request_leaves_from_a_programs_own_thread(engine):
    tool = dspy.Tool(look_up)

    class Threaded(dspy.Module):
        def __init__(self):
            self.answer, self.tool = student(), tool

        def forward(self, question):
            with ThreadPoolExecutor(1) as pool:
                if question == "global tool":
                    return tool(query=question)
                if question == "own tool":
                    return pool.submit(self.tool, query=question).result()
                return pool.submit(self.answer, question=question).result()

    original = Threaded()
    original.set_lm(dspy.settings.lm)
    program = selector_of(original, [ADD])
    for question in ("global tool", "own tool"):
        assert "runs a tool before its first request" in str(program.messages(question))
    assert QUESTION in program.messages(QUESTION)[-1]["content"] and not engine.requests


def test_the_messages_say_what_they_leave_out(engine):
    variants = [Variant(prompt_request="Write a hint."), Variant(program="rules")]
    program = selector_of(student(), variants, k=2, programs={"rules": lambda question: look_up(question)})
    shown = str(program.messages(question=QUESTION))
    assert "Write a hint." in shown and "writes the prompt" in shown and "first of up to 2 votes" in shown
    assert program.messages_of("rules", question=QUESTION) == [] and not engine.requests


@pytest.mark.parametrize("run", [lambda p, **i: p(**i), lambda p, **i: asyncio.run(p.acall(**i))])
def test_a_callback_hears_of_each_variant_and_of_the_chosen_one(engine, run):
    heard = []

    class Listener(BaseCallback):
        def on_module_start(self, call_id, instance, inputs):
            if variant := inputs["kwargs"].get("variant"):
                heard.append((type(instance).__name__, variant))

    variants = ["Guess.", ADD, f"{ADD} Twice."]
    with dspy.context(callbacks=[Listener()]):
        prediction = run(selector_of(student(), variants, k=3), question=QUESTION)
    assert sorted(heard[:-1]) == sorted(("AskVariant", repr(prompt)) for prompt in variants)
    assert heard[-1] == ("ChosenVariant", repr(ADD)) and prediction.toDict() == {"answer": "42"}
