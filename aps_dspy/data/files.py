"""A user's file as DSPy examples, with its columns chosen by name or found by their usual names."""

import json
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.data.tables import plain_name, read_table

QUESTION_NAMES = ("question", "questions", "input", "instruction", "prompt", "query", "problem", "text")
ANSWER_NAMES = ("answer", "answers", "output", "target", "label", "gold", "final_ans", "correct", "expected")
CONTEXT_NAMES = {"context": "context", "passage": "context", "options": "options", "choices": "options"}
RESERVED = {"answer", "config", "demos", "lm", "signature", *dir(dspy.Example), *dir(dspy.Signature)}


@dataclass(frozen=True)
class Columns:
    """The first of `inputs` becomes the field `question`. Those left out are found by their usual names."""

    inputs: tuple[str, ...] = ()
    answer: str | None = None
    likely_input: str = "question"  # Tried before the usual names.
    likely_answer: str = "answer"


def load_file(
    path: StrPath, columns: Columns = Columns(), *, encoding: str = "utf-8", need_answers: bool = True
) -> list[dspy.Example]:
    """Reads CSV, TSV, JSON, JSON Lines, Parquet and xlsx."""
    return read_examples(Path(path), columns, encoding, need_answers)[0]


def read_examples(
    path: Path, columns: Columns, encoding: str, need_answers: bool
) -> tuple[list[dspy.Example], Columns]:
    """The examples, and the columns that they came from."""
    question = (
        [plain_name(columns.inputs[0])]
        if columns.inputs
        else [plain_name(columns.likely_input), *QUESTION_NAMES]
    )
    answer = (
        [plain_name(columns.answer)] if columns.answer else [plain_name(columns.likely_answer), *ANSWER_NAMES]
    )
    table = read_table(path, [question, answer], encoding)

    def find(names: Sequence[str], flag: str) -> str:
        return _column(table.columns, names, flag, path)

    inputs = [find([plain_name(name)], "--input") for name in columns.inputs]
    if not inputs:
        first = find(question, "--input")
        inputs = [
            first,
            *(name for name in table.columns if plain_name(name) in CONTEXT_NAMES and name != first),
        ]
    others = [column for column in table.columns if column not in inputs]
    has_answers = need_answers or columns.answer or any(plain_name(column) in answer for column in others)
    gold = find(answer, "--answer") if has_answers else None
    if gold in inputs:
        raise APSError(f"The column {gold!r} can't be both an input and the answer.")
    fields = _field_names(inputs)
    examples = []
    for number, row in enumerate(table.rows, 1):
        values = {field: _value(row.get(column), field) for field, column in fields.items()}
        if not any(values.values()):
            raise APSError(f"Row {number} of {path} has nothing in {inputs[0]!r}.")
        labels = {"answer": _value(row.get(gold), "answer")} if gold else {}
        examples.append(dspy.Example(**values, **labels).with_inputs(*fields))
    return examples, Columns(tuple(inputs), gold)


def _column(columns: Collection[str], names: Sequence[str], flag: str, path: Path) -> str:
    found = [column for column in columns if plain_name(column) in names]
    for best in names[:2]:  # The likely name, then question or answer.
        found = [column for column in found if plain_name(column) == best] or found
    if len(found) == 1:
        return found[0]
    problem = (
        f"more than one column that could be the {names[0]}" if found else f"no column named {names[0]!r}"
    )
    listed = ", ".join(f"{column!r:.40}" for column in list(found or columns)[:20])
    raise APSError(f"{path} has {problem}. Choose with {flag} from: {listed}.")


def _field_names(inputs: Sequence[str]) -> dict[str, str]:
    fields = {"question": inputs[0]}
    for number, column in enumerate(inputs[1:], 2):
        name = CONTEXT_NAMES.get(plain_name(column), plain_name(column))
        usable = name.isidentifier() and name not in RESERVED and name not in fields
        fields[name if usable else f"input_{number}"] = column
    return fields


def _value(value: Any, field: str) -> Any:
    if field == "options":
        return _options(value)
    if isinstance(value, list) and (field != "answer" or len(value) == 1):
        return "\n".join(_value(item, field) for item in value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    # Lone surrogates can't be sent to a model. Line ends differ only by the system that saved the file.
    return re.sub(r"\r\n?", "\n", str(value)).strip().encode(errors="replace").decode()


def _options(value: Any) -> list[str]:
    """A list, or a cell with a JSON list or one option a line. Options without letters are given them."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = json.loads(value, parse_float=str, parse_int=str)
        except ValueError:
            raise APSError(f"The options {value!r:.60} are not a JSON list.") from None
    if isinstance(value, dict):
        value = [f"{letter}){text}" for letter, text in value.items()]
    texts = (
        [_value(item, "") for item in value] if isinstance(value, list) else _value(value, "").splitlines()
    )
    if all(re.match(r"\(?[A-Za-z][).:]", text) for text in texts):
        return texts
    return [f"{chr(ord('A') + place)}){text}" for place, text in enumerate(texts)]
