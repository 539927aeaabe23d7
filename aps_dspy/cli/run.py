import json
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import dspy
from cyclopts import Parameter

from aps_dspy.answers.metrics import folded_text
from aps_dspy.answers.reader import AnswerReader
from aps_dspy.base.errors import APSError, require_count
from aps_dspy.base.storage import write_text
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.recipe import load, typed_inputs
from aps_dspy.cli.settings import answers_folder, say
from aps_dspy.cli.source import DataFlags, metric_named
from aps_dspy.data.export import csv_text
from aps_dspy.inputs.text import as_text, input_text, inputs_of
from aps_dspy.labelling.cell import Cell
from aps_dspy.program.answering import evaluate
from aps_dspy.student.signatures import input_names


def run_command(
    file: Path,
    /,
    *inputs: str,
    source: Annotated[str | None, Parameter(name="--data")] = None,
    split: str = "test",
    limit: int | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    run_dir: Path | None = None,
    max_dollars: float | None = None,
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
    run_dir
        Where the replies to --data are kept. The same folder resumes.
    max_dollars
        Stop before spending more.
    """
    if bool(inputs) == bool(source):
        raise APSError("Give either inputs to answer or --data.")
    if output and (
        output.suffix not in (".jsonl", ".csv") or output.resolve() == Path(source or "").resolve()
    ):
        raise APSError(f"--output must be a .jsonl or .csv file other than the data, not {output}.")
    require_count("--limit", 1 if limit is None else limit)
    selector, model, data = load(file, model, data)
    names, metric = input_names(selector.student), None
    if source:
        examples = data.read(source, split, selector.student, need_answers=False).examples
        metric = metric_named(data.metric_name(source, examples)) if "answer" in examples[0] else None
        examples, run_dir = examples[:limit], run_dir or answers_folder(file)
    else:
        examples = [dspy.Example(**typed_inputs(text, names)).with_inputs(*names) for text in inputs]
    with model.context(own_program=bool(data.program)):
        cells, spend = evaluate(
            selector, examples, metric, run_dir=run_dir, max_dollars=max_dollars, prices=model.prices
        )

    rows = [
        _row(example, cell, selector.selection.reader, scored=bool(metric))
        for example, cell in zip(examples, cells, strict=False)
    ]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    if not output:
        print(lines, end="")
    elif rows:
        write_text(output, csv_text(rows) if output.suffix == ".csv" else lines)
    say(spend)
    scores = [cell.outcome.score for cell in cells if cell.outcome.score is not None]
    if metric and scores:
        say(f"Score: {fmean(scores):.3f} on {len(scores)} inputs.")
    if len(scores) < len(examples):
        reason = "--max-dollars was reached" if len(cells) < len(examples) else "their requests failed"
        raise APSError(f"{len(examples) - len(scores)} of {len(examples)} inputs have no answer: {reason}.")


def _row(example: dspy.Example, cell: Cell, reader: AnswerReader, scored: bool) -> dict[str, Any]:
    as_typed = reader.extractor in (None, folded_text)  # A vote's key would turn 007 into 7.
    return {
        "input": input_text(inputs_of(example)),
        "answer": (as_text(reader.answer(cell.prediction)) or None) if as_typed else cell.outcome.answer,
        "reply": cell.reply,
        "prompt": cell.prompt,
        "calls": cell.outcome.calls,
        "status": cell.outcome.status.value,
        **({"gold": example.answer, "score": cell.outcome.score} if scored else {}),
    }
