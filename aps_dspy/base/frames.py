"""Examples from a table that is already in memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dspy
import numpy as np

from aps_dspy.base.errors import APSError


def as_examples(rows: Any, inputs: Sequence[str], name: str = "trainset") -> list[dspy.Example]:
    """Examples from a pandas or Polars frame, a Hugging Face `Dataset`, or a list of dicts or examples.

    `inputs` are the names of the student's inputs, and every other column is a label. An example that already
    names its inputs stays as it is. `name` is what a refusal calls the rows.
    """
    examples = []
    for number, row in enumerate(_rows(rows, name)):
        if isinstance(row, dspy.Example) and row._input_keys:
            examples.append(row)
            continue
        if not isinstance(row, Mapping | dspy.Example):
            raise APSError(f"{name}[{number}] is a {type(row).__name__}, not a dict or a dspy.Example.")
        fields = {str(column): row[column] for column in row.keys()}  # noqa: SIM118
        if missing := [field for field in inputs if field not in fields]:
            raise APSError(
                f"The program takes {missing[0]!r}, but {name}[{number}] has only: {', '.join(fields)}. "
                f"Rename the column that holds it to {missing[0]!r}."
            )
        examples.append(dspy.Example(fields).with_inputs(*inputs))
    return examples


def _rows(rows: Any, name: str) -> Iterable[Any]:
    """Tells the libraries' tables by their methods, so that none of them is imported."""
    if hasattr(rows, "iloc") and hasattr(rows, "columns"):
        if rows.columns.has_duplicates:
            raise APSError(f"{name} has two columns named {rows.columns[rows.columns.duplicated()][0]!r}.")
        rows = _with_whole_numbers(rows)
        # pandas marks a missing value as NaN, NA or NaT, which a model would be sent as text.
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        return [{column: _plain(value) for column, value in record.items()} for record in records]
    for method in ("to_dicts", "to_pylist"):  # Polars and Arrow.
        if hasattr(rows, method):
            return getattr(rows, method)()
    if hasattr(rows, "with_format") and not isinstance(rows, Mapping):
        return rows.with_format(None)  # A Hugging Face Dataset may be set to give tensors.
    if isinstance(rows, Mapping):
        raise APSError(
            f"{name} is a mapping with the keys {', '.join(map(str, rows)):.200}. "
            "Give one of its splits, or a list with a dict for each example."
        )
    if isinstance(rows, str | bytes) or not (isinstance(rows, Iterable) or hasattr(rows, "__getitem__")):
        raise APSError(
            f"{name} is a {type(rows).__name__}, not examples. aps_dspy.data.load_file reads a file."
        )
    return rows


def _with_whole_numbers(frame: Any) -> Any:
    """One missing value makes pandas hold a column's 7 as 7.0, which no reply of "7" would match as text."""
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype.kind == "f" and column.hasnans:
            frame[name] = column.convert_dtypes()
    return frame


def _plain(value: Any) -> Any:
    """A frame that was read from Parquet holds its lists as arrays."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
