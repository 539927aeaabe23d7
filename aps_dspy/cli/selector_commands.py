"""`aps run` and `aps show`: answer with a saved selector, or look inside it."""

import warnings
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import dspy
from cyclopts import Parameter

from aps_dspy.answers import extract_text, without_thoughts
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError, check_dollar_cap, require_count
from aps_dspy.base.storage import check_output, write_text
from aps_dspy.cli.data_flags import DataFlags
from aps_dspy.cli.loading import load_selector, own_program
from aps_dspy.cli.model_flags import ModelFlags
from aps_dspy.cli.outputs import UNANSWERED, AnswersFile, answers_folder, check_apart, json_lines
from aps_dspy.cli.terminal import Repeated, Switch, harmless, preview, say
from aps_dspy.data.cells import cell_text, json_text, value_at
from aps_dspy.data.columns import parent_of
from aps_dspy.data.sources import Source, typed_inputs, typed_source
from aps_dspy.inputs.view import as_text, input_text, inputs_of
from aps_dspy.labelling.cell import Cell
from aps_dspy.program.answering import estimate, evaluate
from aps_dspy.recipe import SelectorFile
from aps_dspy.spending.spend import total_dollars
from aps_dspy.variants.student import input_names
from aps_dspy.variants.variant import Variant


def run_command(
    file: Path,
    /,
    *inputs: str,
    source: Annotated[str | None, Parameter(name="--data")] = None,
    split: str = "test",
    limit: int | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    overwrite: Switch = False,
    run_dir: Path | None = None,
    max_dollars: float | None = None,
    dry_run: Switch = False,
    add_program: Repeated = (),
    data: DataFlags = DataFlags(),
    model: ModelFlags = ModelFlags(),
) -> None:
    """Answer inputs with a saved selector, as one JSON object a line.

    Args:
        file: A saved selector or baseline.
        inputs: Questions to answer. For a program with several input fields, JSON objects.
        source: A benchmark or a file to answer. It is scored if it has answers.
        split: Of a benchmark.
        limit: Answer only this many, from the top.
        output: Write to this .jsonl or .csv file.
        overwrite: Replace the output even if it holds something else.
        run_dir: Keep the replies in this folder, and reuse all that it has. By default, kept replies only
            finish a run that was cut short.
        max_dollars: Stop before spending more.
        dry_run: Print the estimate and stop.
        add_program: A program that the selector was compiled with, as NAME=module:name.
    """
    if bool(inputs) == bool(source):
        raise APSError("Give either inputs to answer or --data.")
    require_count("--limit", 1 if limit is None else limit)
    check_dollar_cap(max_dollars)
    selector, models, recipe = load_selector(file, model, data.program, add_program)
    if source:
        asked = data.load(source, split=split, student=selector.student, like=recipe, need_answers=False)
    else:
        asked = typed_source(inputs, selector.student, recipe)
    examples = asked.examples[:limit]
    answers = AnswersFile(output, overwrite) if output else None
    if answers:
        check_apart(answers.path, run_dir or answers_folder(file))
        answers.check([file, source], limit=None if source and examples == asked.examples else len(examples))

    with models.context():
        if source:
            preview(asked)
        if dry_run:
            print(estimate(selector, examples, models.prices))
            return
        if source:
            say(f"{estimate(selector, examples, models.prices)}\n")
        cells, spend = evaluate(
            selector,
            examples,
            asked.metric,
            run_dir=run_dir or (answers_folder(file) if source else None),
            afresh=run_dir is None,
            serving=True,
            max_dollars=max_dollars,
            prices=models.prices,
        )

    rows = [_row(asked, place, cell, selector.selection.reader) for place, cell in enumerate(cells)]
    unanswered = len(examples) - sum(row["status"] not in UNANSWERED for row in rows)
    if not answers:
        print(json_lines(rows), end="")
    elif rows:
        answers.write(rows, complete=not unanswered)
    say(spend)
    if graded := [row["score"] for row in rows if row.get("score") is not None]:
        say(f"Score: {fmean(graded):.3f} on {len(graded)} inputs.")
    if unanswered:
        is_capped = len(cells) < len(examples)
        reason = "--max-dollars was reached" if is_capped else "their requests failed or were refused"
        raise APSError(f"{unanswered} of {len(examples)} inputs have no answer: {reason}.")


def _row(asked: Source, place: int, cell: Cell, reader: AnswerReader) -> dict[str, Any]:
    """The user's own columns, and then ours."""
    example, outcome = asked.examples[place], cell.outcome
    answer = outcome.answer
    if reader.extractor in (None, extract_text):  # Their votes are folded for comparing, not for reading.
        answer = without_thoughts(as_text(reader.answer(cell.prediction))) or None
    details = getattr(cell.prediction, "aps", None)
    dollars = total_dollars([charge.dollars for charge in cell.charges])
    row = {
        "input": input_text(inputs_of(example)),
        "answer": answer,
        "reply": cell.reply,
        "variant": details.variant.name if details else None,
        "prompt": cell.prompt,
        "confidence": details and details.confidence and round(details.confidence, 3),
        "strange": details and details.strange,
        "calls": outcome.calls,
        "dollars": dollars and round(dollars, 9),
        "status": outcome.status.value,
    }
    if asked.metric:
        gold = example["answer"]
        row["gold"] = " | ".join(map(str, gold)) if isinstance(gold, list) else gold
        row["score"] = None if gold in ("", None, []) else outcome.score
    return _after_own_columns(asked, place, row) if asked.rows else row


def _after_own_columns(asked: Source, place: int, ours: dict[str, Any]) -> dict[str, Any]:
    """An example under the user's column names, and then `ours`.

    Our answer fills the answer column if it had none. A column with a name that `ours` has too is kept as
    data_NAME.
    """
    columns, row = asked.columns, asked.rows[place]
    names = [*columns.inputs, *columns.options, *([columns.answer] if columns.answer else [])]
    names += [name for name in columns.ignored if not parent_of(name)]
    order = {name: number for number, name in enumerate(asked.rows[0])}
    names.sort(key=lambda name: order.get(name, order.get(name.partition(".")[0], len(order))))
    values: dict[str, Any] = {name: _exported(value_at(row, name)) for name in names}
    if asked.layout.answer_column not in (None, "answer") and not columns.answer:
        values.setdefault(str(asked.layout.answer_column), ours["answer"])

    def kept_as(name: str) -> str:
        return name if name not in ours and name not in values else kept_as(f"data_{name}")

    return {kept_as(name) if name in ours else name: value for name, value in values.items()} | ours


def _exported(value: Any) -> str:
    return json_text(value) if isinstance(value, list | dict | bytes) else cell_text(value)


def show_command(
    file: Path, text: str | None = None, /, *, program: str | None = None, html: Path | None = None
) -> None:
    """Print a selector's report and variants, or rank the variants for one input. It makes no LM call.

    Args:
        file: A saved selector or baseline.
        text: An input to rank the variants for. For a program with several input fields, a JSON object.
        program: Your own DSPy program as module:name, to check that the file fits it.
        html: Also write the report as a web page, with a plot of score against cost.
    """
    opened = SelectorFile(file)
    saved = opened.saved
    names = list(opened.recipe.fields or saved.view.fields or ["text"])
    if student := own_program(program):
        # Nothing is called, so anything may stand in for the models and programs that the file names.
        models = {name: dspy.LM("stand-in") for name in saved.models}
        with warnings.catch_warnings(action="ignore"):
            opened.load(student, models, dict.fromkeys(saved.programs, student))
        names = input_names(student)
    if html:
        _write_page(opened, html)
    if text is not None:
        for ranked in saved.policy.rank(saved.view.text(typed_inputs(text, names, opened.recipe))):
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


def _described(variant: Variant) -> str:
    """Its name, but with the whole of its prompt. That is quoted, so that it can't act on the terminal."""
    rest = variant.model_copy(update={"prompt": ""})
    parts = [harmless(rest.name)] if rest != Variant() else []
    parts += [repr(variant.prompt)] if variant.prompt else []
    return " + ".join(parts) or "(the original instruction alone)"


def _write_page(file: SelectorFile, page: Path) -> None:
    from aps_dspy.base.rendering import is_page
    from aps_dspy.report.page import report_page

    if file.saved.report is None:
        raise APSError(f"{file.path} holds no report.")
    check_output(page, lambda path: is_page(path, "report"), reads=[file.path])
    write_text(page, report_page(file.saved.report))
    say(f"Wrote {page}.")
