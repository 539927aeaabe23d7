"""How a file's columns are to be read: as the user says, as an earlier file was, or by their usual names.

Where none of those settles it, a reader raises an `Ambiguity` with the ways that might. The file is read
again in each way, and the refusal names only those that work. So no reader needs to know what a later one
will make of its advice.
"""

import inspect
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from itertools import islice
from typing import Any, Literal, ParamSpec, TypeVar

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Frozen

P = ParamSpec("P")
T = TypeVar("T")

AnswerForm = Literal["letter", "text", "from-0", "from-1", "any-of", "set", "as-typed"]
DecimalMark = Literal["point", "comma"]
NAMING_FORMS = ("letter", "text", "from-0", "from-1")  # In these an answer names an option or a class.
LISTS = ("options", "labels")  # The fields that hold a list, and that the metrics read.
MOST_WAYS = 6
MOST_FOLLOW_UPS = 2  # For a way that leads to another question.

# The usual names. Within a list of groups, an earlier group is preferred.
QUESTIONS = [
    {"question", "questions", "question_stem", "question_text"},
    {"problem", "query", "prompt", "stem", "goal", "hypothesis", "ctx"},
    {"instruction"},
    {"input", "inputs"},
    {"text", "sentence", "review", "tweet", "message"},
    {"messages", "conversation", "conversations"},
]

# These go with the question, before or after it.
BEFORE_QUESTION = {
    *("system", "system_prompt", "instruction", "instructions", "task_prefix"),
    *("body", "article", "story", "paragraph", "premise", "document"),
}
AFTER_QUESTION = {"input", "context", "passage"}

SCORED_OPTIONS = {"target_scores", "mc1_targets"}  # BIG-bench's and TruthfulQA's hold the answer too.
OPTIONS = {"options", "choices", "endings", "candidates", "answer_choices", "answer_options", *SCORED_OPTIONS}
ONE_OPTION = re.compile(
    r"(|(?:mcq?_|answer_)?(?:options?|choices?|answers?)|alternative|ans|ending|opt?|sol)_?([a-z]|\d{1,2})"
)
WRONG_OPTION = re.compile(r"(?:distractor|(?:incorrect|wrong)_answer)s?_?\d*")

ANSWERS = [
    {"answer", "answers"},
    {"label_text", "label_name", "answerkey", "answer_key", "final_answer", "final_ans", "correct_answer"},
    {"output", "target", "targets", "label", "gold", "correct", "expected", "ideal", "ground_truth"},
    {"gold_answer", "gold_label", "expected_answer", "expected_output", "correct_option", "cop"},
    {"answer_index", "answer_idx", "correct_index", "correct_choice", "correct_answer_num", "right_answer"},
    SCORED_OPTIONS,
]
# These are the answer only in a file that must have one, and has no better.
POSSIBLE_ANSWERS = [
    {"response", "completion", "solution", "reference"},
    {"category", "class", "sentiment", "intent"},
]
CLASSES = {
    *("label", "category", "class", "sentiment", "intent", "topic", "emotion", "tag"),
    *("labels", "categories", "classes", "sentiments", "intents", "topics", "emotions", "tags"),
}
# With one of these words in its name, a column's lists may hold answers that are each right.
ALTERNATIVES = {"answer", "answers", "aliases", "ideal", "reference", "references", "target", "targets"}
# Short values that repeat in one of these are headings, and no part of the question.
FILING = {"subject", "topic", "category", "type", "source", "domain", "difficulty", "section", "author"}

# A column with one of these words in its name explains the answer or files the row.
NOT_FOR_THE_MODEL = {
    *("answer", "answers", "label", "solution", "rationale", "explanation"),
    *("reasoning", "cot", "exp", "equation", "formula", "id", "url", "license", "canary", "date"),
}

QUESTION_NAMES = set().union(*QUESTIONS)
ANSWER_NAMES = set().union(*ANSWERS, *POSSIBLE_ANSWERS)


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


class Layout(Frozen):
    """How the training file was read. It is saved with a selector, so that later inputs are read alike.

    What it says of a column holds for a later file only if that file has such a column.
    """

    fields: tuple[str, ...] = ()  # The student's inputs. They are not saved for the user's own program.
    input_columns: tuple[str, ...] = ()
    option_columns: tuple[str, ...] = ()
    ignored_columns: tuple[str, ...] = ()  # Only those that the user named.
    answer_column: str | None = None
    answer_is: AnswerForm | None = None  # As the user said.
    reading: AnswerForm | None = None  # How the answers were found to name their options or classes.
    decimal: DecimalMark | None = None
    rows: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    labels: tuple[str, ...] = ()
    metric: str | None = None  # Never the user's own, since a file names no code to run.

    @property
    def likely_inputs(self) -> tuple[str, ...]:
        """The columns to look for first."""
        return self.input_columns or tuple(name for name in self.fields if name not in LISTS)

    @property
    def has_all_inputs(self) -> bool:
        """Whether no column beside `likely_inputs` should be sent, or asked about."""
        return bool(self.input_columns) or len(self.likely_inputs) > 1

    @property
    def likely_reading(self) -> AnswerForm | None:
        """Earlier releases kept the reading in `answer_is`."""
        return self.reading or (self.answer_is if self.answer_is in NAMING_FORMS else None)


def plain_name(column: str) -> str:
    """Column names match whatever their case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "_", column.casefold()).strip("_")


def role_name(path: str) -> str:
    """The part of a dotted path that says what it holds: `choices` in question.choices."""
    *parents, last = map(_in_words, re.split(r"(?<=\w)\.(?=\w)", path))
    return parents[-1] if parents and last in ("text", "stem", "content", "value") else last


def _in_words(name: str) -> str:
    """correctAnswer is correct_answer."""
    return plain_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name))


def parent_of(column: str) -> str:
    """The object that a column is a part of. The text of an object counts as the object itself."""
    parent, _, last = column.rpartition(".")
    return parent if _in_words(last) == role_name(column) else parent.rpartition(".")[0]


def name_words(column: str) -> set[str]:
    return set(role_name(column).split("_"))


def may_be_input(column: str) -> bool:
    return NOT_FOR_THE_MODEL.isdisjoint(name_words(column))


class Way:
    """Settings that may end an ambiguity, and when to give them, as in "if each is right"."""

    def __init__(self, when: str = "", **flags: Any) -> None:
        self.when, self.flags = when, flags

    def then(self, other: "Way") -> "Way":
        return Way(" and ".join(filter(None, [self.when, other.when])), **self.flags, **other.flags)

    def __str__(self) -> str:
        """As flags, ready to paste into a shell."""
        words = []
        for name, value in self.flags.items():
            flag = "input" if name == "inputs" else name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif name == "labels":
                words.append(f"--labels {shlex.quote(','.join(value))}")
            else:
                values = value if isinstance(value, tuple) else [value]
                words += [f"--{flag} {shlex.quote(one)}" for one in values]
        return " ".join([*words, self.when]).strip()


class Ambiguity(APSError):
    """A file could be read in several ways. The message is the cause alone, as those are yet to be tried."""

    def __init__(self, cause: str, ways: Iterable[Way] = ()) -> None:
        super().__init__(cause)
        self.ways = list(ways)


def located(place: str, error: Exception) -> Ambiguity:
    """The error, told where it happened."""
    return Ambiguity(f"{place}: {error}", getattr(error, "ways", ()))


def advising(load: Callable[P, T]) -> Callable[P, T]:
    """Turns a function's `Ambiguity` into a refusal with advice that has been tried.

    A way's settings are arguments of the function, or else fields of its argument `columns`.
    """

    @wraps(load)
    def advised(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return load(*args, **kwargs)
        except Ambiguity as error:
            ambiguity = error
        given = inspect.signature(load).bind(*args, **kwargs)
        given.apply_defaults()

        def load_with(**flags: Any) -> None:
            arguments = {name: flags.pop(name, value) for name, value in given.arguments.items()}
            arguments["columns"] = replace(arguments["columns"], **flags)
            load(**arguments)  # type: ignore[call-arg]

        obstacles: list[str] = []
        ways = (found for way in ambiguity.ways for found in _completed(way, load_with, obstacles))
        if advice := ", or ".join(map(str, islice(ways, MOST_WAYS))):
            raise APSError(f"{ambiguity} Give {advice}.")
        further = [obstacle for obstacle in obstacles if obstacle != str(ambiguity)]
        raise APSError(f"{ambiguity} Read another way: {further[0]}" if further else str(ambiguity))

    return advised


def _completed(way: Way, read: Callable[..., Any], obstacles: list[str]) -> Iterator[Way]:
    """The way if it works, or the way with answers to the questions that it leads to."""
    try:
        read(**way.flags)
    except APSError as error:
        obstacles.append(str(error))
        follow_ups = [other for other in getattr(error, "ways", ()) if not other.flags.keys() & way.flags]
    else:
        yield way
        return
    longer = (found for other in follow_ups for found in _completed(way.then(other), read, obstacles))
    yield from islice(longer, MOST_FOLLOW_UPS)
