"""What a process imports decides how soon it answers, and how much memory it takes."""

import re
import subprocess
import sys

import dspy

from aps_dspy import APS
from aps_dspy.cli import COMMANDS
from tests.fakes import exact, student

HEAVY = {"torch", "transformers", "sentence_transformers", "matplotlib", "datasets", "sklearn"}
SERVE = """
import dspy
from dspy.lm15 import Message, Response, Usage
from aps_dspy import PromptSelector
class Engine:
    def complete(self, request):
        return Response(None, request.model, Message.assistant("<answer>card</answer>"), "stop", Usage(9, 5))
dspy.configure(lm=dspy.LM("fake/model", engine=Engine(), cache=False))
program = PromptSelector(dspy.Predict("question -> answer"))
program.load("selector.json")
print(program(question="My card is lost, help").aps.variant.name)
"""


def run(script):
    """What it printed, and the packages that it imported."""
    script += "\nimport sys; print(*{name.partition('.')[0] for name in sys.modules})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    *printed, packages = done.stdout.splitlines()
    return "\n".join(printed), set(packages.split())


def served(engine, **settings):
    """The model copies its last example, so a selector has to read its input to do well."""

    def copy(text):
        shown = re.findall(r"<answer>\s*(\w+)", text)
        return f"<answer>{shown[-1] if shown else 'unsure'}</answer>"

    engine.reply = copy
    rows = [
        dspy.Example(question=f"My {thing} is {fault} since {day}", answer=thing).with_inputs("question")
        for thing in ("card", "loan", "password")
        for fault in ("lost", "blocked", "late", "wrong", "refused")
        for day in ("Monday", "last week", "the holidays", "noon")
    ]
    APS(exact, prompts=[], demos=True, **settings).compile(student(), trainset=rows).save("selector.json")
    return run(SERVE)


def test_a_selector_with_examples_imports_nothing_heavy(engine):
    variant, packages = served(engine, local=False)
    assert "examples" in variant and "onnxruntime" in packages and not packages & HEAVY


def test_neither_does_a_local_answer(engine):
    variant, packages = served(engine, local=True, budget=0.1)
    assert "classifier" in variant and "onnxruntime" in packages and not packages & HEAVY


def test_the_help_describes_each_command_without_importing_it():
    printed, packages = run("from aps_dspy.cli import main; main(['--help'])")
    words = " ".join(printed.replace("│", " ").split())
    assert all(f"{command} {summary}" in words for command, (_, summary) in COMMANDS.items())
    assert not packages & {*HEAVY, "dspy", "numpy"}
