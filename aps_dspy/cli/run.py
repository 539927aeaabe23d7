"""`aps run`."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from cyclopts import Parameter

from aps_dspy.answers import extract_text, without_thoughts
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError, check_dollar_cap, require_count
from aps_dspy.cli.answers_file import AnswersFile, json_lines
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.outputs import check_apart
from aps_dspy.cli.recipe import load
from aps_dspy.cli.settings import answers_folder
from aps_dspy.cli.source import DataFlags, Source, typed_source
from aps_dspy.cli.terminal import Repeated, Switch, say
from aps_dspy.inputs.view import as_text, input_text, inputs_of
from aps_dspy.labelling.cell import Cell
from aps_dspy.outcomes.outcome import Status
from aps_dspy.program.answering import estimate, evaluate
from aps_dspy.spending.spend import total_dollars

UNANSWERED = (Status.FAILED, Status.REFUSED)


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

    Parameters
    ----------
    file
        A saved selector or baseline.
    inputs
        Questions to answer. For a program with several input fields, JSON objects.
    source
        A benchmark or a file to answer. It is scored if it has answers.
    split
        Of a benchmark.
    limit
        Answer only this many, from the top.
    output
        Write to this .jsonl or .csv file.
    overwrite
        Replace the output even if it holds something else.
    run_dir
        Keep the replies in this folder, and reuse all that it has. By default, kept replies only finish a run
        that was cut short.
    max_dollars
        Stop before spending more.
    dry_run
        Print the estimate and stop.
    add_program
        A program that the selector was compiled with, as NAME=module:name.
    """
    if bool(inputs) == bool(source):
        raise APSError("Give either inputs to answer or --data.")
    require_count("--limit", 1 if limit is None else limit)
    check_dollar_cap(max_dollars)
    selector, models, recipe = load(file, model, data, add_program)
    if source:
        asked = data.load(source, split, student=selector.student, like=recipe, need_answers=False)
    else:
        asked = typed_source(inputs, selector.student, recipe)
    examples = asked.examples[:limit]
    answers = AnswersFile(output, overwrite) if output else None
    if answers:
        check_apart(answers.path, run_dir or answers_folder(file))
        answers.check([file, source], limit=None if source and examples == asked.examples else len(examples))

    with models.context():
        if source:
            say(asked.preview())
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
    unanswered = len(examples) - sum(cell.outcome.status not in UNANSWERED for cell in cells)
    if not answers:
        print(json_lines(rows), end="")
    elif rows:
        answers.write(rows, complete=not unanswered)
    say(spend)
    if graded := [row["score"] for row in rows if row.get("score") is not None]:
        say(f"Score: {fmean(graded):.3f} on {len(graded)} inputs.")
    if unanswered:
        reason = (
            "--max-dollars was reached"
            if len(cells) < len(examples)
            else "their requests failed or were refused"
        )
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
        "calls": outcome.calls,
        "dollars": dollars and round(dollars, 9),
        "status": outcome.status.value,
    }
    if asked.metric:
        gold = example["answer"]
        row["gold"] = " | ".join(map(str, gold)) if isinstance(gold, list) else gold
        row["score"] = None if gold in ("", None, []) else outcome.score
    return asked.output_row(place, row)
