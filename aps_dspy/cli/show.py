"""`aps show`."""

import warnings
from pathlib import Path
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import check_writable, write_text
from aps_dspy.cli.preview import harmless
from aps_dspy.cli.recipe import Recipe
from aps_dspy.cli.source import DataFlags
from aps_dspy.cli.terminal import say
from aps_dspy.program.selector import PromptSelector
from aps_dspy.program.state import SavedSelector
from aps_dspy.variants.student import input_names
from aps_dspy.variants.variant import Variant


def show_command(
    file: Path, text: str | None = None, /, *, program: str | None = None, html: Path | None = None
) -> None:
    """Print a selector's report and variants, or rank the variants for one input. It makes no LM call.

    Parameters
    ----------
    file
        A saved selector or baseline.
    text
        An input to rank the variants for. For a program with several input fields, a JSON object.
    program
        Your own DSPy program as module:name, to check that the file fits it.
    html
        Also write the report as a web page, with a plot of score against cost.
    """
    state = SavedSelector.read(file)
    saved: SavedSelector = state["selection"]
    recipe = Recipe.of(saved, file)
    names = list(recipe.fields or saved.view.fields or ["text"])
    if student := DataFlags(program=program).own_program():
        _check_fits(state, student)
        names = input_names(student)
    if html:
        _write_page(saved, file, html)
    if text is not None:
        for ranked in saved.policy.rank(saved.view.text(recipe.typed_inputs(text, names))):
            print(f"{ranked.score:+8.3f}  {_described(ranked.variant)}")
        return
    print(harmless(str(saved.report)), end="\n\n")
    for number, variant in enumerate(saved.policy.variants):
        print(f"{number:>3}  {_described(variant)}")
    if saved.models or saved.programs:
        print()
    for name in saved.models:
        print(harmless(f"{name} is the model {', '.join(saved.origin.models.get(name, ['of that name']))}."))
    for name in saved.programs:
        print(harmless(f"{name} is a program, which --add-program {name}=module:name gives."))


def shown(prompt: str) -> str:
    """Quoted, so that control characters in a model's text can't act on the terminal."""
    return repr(prompt) if prompt else "(the original instruction alone)"


def _described(variant: Variant) -> str:
    """Its name, but with the whole of its prompt."""
    rest = variant.model_copy(update={"prompt": ""})
    if rest == Variant():
        return shown(variant.prompt)
    return harmless(rest.name) + (f" + {shown(variant.prompt)}" if variant.prompt else "")


def _write_page(saved: SavedSelector, file: Path, page: Path) -> None:
    from aps_dspy.report.page import GENERATOR, report_page  # matplotlib is slow to import.

    if saved.report is None:
        raise APSError(f"{file} holds no report.")
    if page.is_file() and (page.samefile(file) or GENERATOR.encode() not in page.read_bytes()):
        raise APSError(f"{page} exists, and this command did not write it. Choose another --html.")
    check_writable(page)
    write_text(page, report_page(saved.report))
    say(f"Wrote {page}.")


def _check_fits(state: dict[str, Any], student: dspy.Module) -> None:
    """Nothing is called, so anything may stand in for the models and programs that the file names."""
    saved = state["selection"]
    models = {name: dspy.LM("stand-in") for name in saved.models}
    with warnings.catch_warnings(action="ignore"):
        PromptSelector(student, models=models, programs=dict.fromkeys(saved.programs, student)).load_state(
            state
        )
