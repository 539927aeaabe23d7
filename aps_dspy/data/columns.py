"""What the user says about a file's columns, and what earlier files suggest."""

from dataclasses import dataclass
from typing import NamedTuple

from aps_dspy.data.golds import AnswerForm, DecimalMark


@dataclass(frozen=True)
class Columns:
    """How to read a file. What is left out is found by its usual name, or else asked for.

    A column is named in any case, by a dotted path such as "question.stem", or by its number from 1.

    Attributes:
        inputs: The columns that the model is given, in order. Options are added to them.
        answer: The column of right answers.
        options: The column that lists the options, or one column for each option.
        ignore: Columns that are neither sent nor asked about.
        labels: The classes in order, where the answers are their numbers.
        answer_is: How an answer names an option: by its "letter", its "text", or its position "from-0" or
            "from-1". With "any-of" each item of a list is right. With "set" all are needed, in any order,
            and the answer is a list for `set_match`. With "as-typed" nothing is interpreted, and a list or
            an object is its JSON.
        decimal: Whether numbers among the answers have a decimal "point" or "comma".
        header: Whether a CSV file or a sheet starts with the names of its columns.
        rows: The dotted path of the list of examples, in a JSON file that has several.
        quotes: Whether quotation marks enclose the fields of a CSV or TSV file, or are part of their text.
    """

    inputs: tuple[str, ...] = ()
    answer: str | None = None
    options: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    answer_is: AnswerForm | None = None
    decimal: DecimalMark | None = None
    header: bool | None = None
    rows: str | None = None
    quotes: bool | None = None


class Hints(NamedTuple):
    """What a program or an earlier file leads us to expect. Each holds only if this file has such columns."""

    columns: Columns = Columns()
    are_all_inputs: bool = False  # No other column is sent, or asked about.
    reading: AnswerForm | None = None  # How its answers named their options or classes.
    encoding: str | None = None
