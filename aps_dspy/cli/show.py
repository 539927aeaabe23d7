from pathlib import Path

from aps_dspy.cli.recipe import Recipe, typed_inputs
from aps_dspy.cli.source import DataFlags
from aps_dspy.inputs.text import input_text
from aps_dspy.program.file import SavedSelector
from aps_dspy.program.selector import PromptSelector
from aps_dspy.student.signatures import input_names


def show_command(file: Path, text: str | None = None, /, *, program: str | None = None) -> None:
    """Print a selector's report and prompts, or rank the prompts for one input. It makes no LM call.

    Parameters
    ----------
    file
        A saved selector or baseline.
    text
        An input to rank the prompts for. For a program with several input fields, a JSON object.
    program
        Your own DSPy program as module:name, to check that the file fits it.
    """
    saved = SavedSelector.in_file(file)
    names = list(Recipe.in_file(file).fields) or ["text"]
    if student := DataFlags(program=program).own_program():
        PromptSelector(student).load(file)
        names = input_names(student)
    if text is None:
        print(saved.report, end="\n\n")
        for number, prompt in enumerate(v.description for v in saved.policy.variants):
            print(f"{number:>3}  {shown(prompt)}")
    else:
        for ranked in saved.policy.rank(input_text(typed_inputs(text, names))):
            print(f"{ranked.score:+8.3f}  {shown(ranked.prompt)}")


def shown(prompt: str) -> str:
    """Quoted, so that control characters in a model's text can't act on the terminal."""
    return repr(prompt) if prompt else "(the original instruction alone)"
