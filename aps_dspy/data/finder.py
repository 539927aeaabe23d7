"""Search one table for a column, by the user's name for it or by a usual one."""

from collections.abc import Collection, Sequence
from statistics import fmean
from string import ascii_lowercase
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import SAMPLE_ROWS, chat_answer, is_chat, is_empty, structure_in, value_at
from aps_dspy.data.columns import (
    ANSWER_NAMES,
    ANSWERS,
    ONE_OPTION,
    OPTIONS,
    POSSIBLE_ANSWERS,
    QUESTION_NAMES,
    QUESTIONS,
    SCORED_OPTIONS,
    WRONG_OPTION,
    Ambiguity,
    Way,
    may_be_input,
    name_words,
    parent_of,
    plain_name,
    role_name,
)
from aps_dspy.data.multiple_choice import are_marked_options
from aps_dspy.data.rows import RawTable, value_paths

LETTERS_IN_A_WORD = 3  # In scripts that are written without spaces.
MOST_LISTED = 20
MOST_GUESSES = 3
PROSE_WORDS = 3  # A column whose values have this many words on average may be part of the question.


def listed(columns: Sequence[str]) -> str:
    return ", ".join(f"{column!r:.40}" for column in columns[:MOST_LISTED])


def _words_in(value: Any) -> str:
    if isinstance(value, list | dict):
        return " ".join(map(_words_in, value.values() if isinstance(value, dict) else value))
    return "" if is_empty(value) or isinstance(value, bytes) else " ".join(str(value).split())


def _word_count(text: str) -> float:
    if " " in text or text.isascii():
        return len(text.split())
    return max(1, sum(not letter.isascii() for letter in text) / LETTERS_IN_A_WORD)


class ColumnFinder:
    """Finds columns in one table, and words the refusals."""

    def __init__(self, source: str, table: RawTable) -> None:
        self.source, self.table = source, table
        self.paths = value_paths(table.columns, table.rows)
        self.filled = [column for column in self.paths if self._has_values(column)]

    def matching(self, name: str) -> list[str]:
        """The columns that `name` spells, or else the parts of the object that it spells."""
        exact = [column for column in self.paths if column == name]
        plain = [column for column in self.paths if plain_name(column) == plain_name(name)]
        return exact or plain or [c for c in self.paths if c.casefold().startswith(f"{name.casefold()}.")]

    def parts_of(self, name: str) -> list[str]:
        return self.matching(name) or [self.named(name, "--ignore")]

    def named(self, name: str, flag: str) -> str:
        """The one column that the user means by a name, a dotted path or a number."""
        found = self.matching(name)
        if not found and name.isdecimal() and 1 <= int(name) <= len(self.table.columns):
            if self.table.has_header is None:
                raise Ambiguity(
                    f"The first line of {self.source} ({listed(self.table.columns)}) may be a header "
                    "or an example.",
                    [Way("if it is a header", header=True), Way("if it is an example", header=False)],
                )
            found = self.matching(self.table.columns[int(name) - 1])
        if found and "." in found[0] and flag in ("--options", "--answer") and name in self.table.columns:
            return name  # Their readers know the usual objects.
        found = [column for column in found if role_name(column) == plain_name(name)] or found
        if len(found) == 1:
            return found[0]
        if not found and self._is_inner_path(name):
            return name
        problem = f"several values under {name!r}" if found else f"no column named {name!r}"
        raise self._refusal(problem, flag, found or self.paths)

    def all_of(self, hinted: Sequence[str], among: Collection[str]) -> list[str]:
        """The hinted columns, or none unless the file has them all."""
        columns = []
        for name in hinted:
            found = [column for column in self.matching(name) if column in among]
            if not found and self._is_inner_path(name):
                found = [name]
            if len(found) != 1:
                return []
            columns += found
        return columns

    def question(self, free: list[str], answer: str | None) -> str:
        """The column with a question's usual name, or else a chat. A refusal suggests the likeliest flags."""
        found = self._usual(free, QUESTIONS, "question", "--input")
        if found := found or next(filter(self.is_chat, free), None):
            return found
        for column in self.paths:
            if column not in self.filled and role_name(column) in QUESTION_NAMES:
                raise APSError(f"Row 1 of {self.source} has nothing in {column!r}, and nor has any other.")
        answers = [answer] if answer else self._likely_answers(free)[:1]
        others = [column for column in free if column not in answers and may_be_input(column)]
        others = list(filter(self._varies, others)) or others
        inputs = tuple([column for column in others if self.mean_words(column) > 1] or others[:1])
        if inputs and answers:
            ways = [Way(inputs=inputs, answer=answers[0])]
        else:
            ways = [Way(inputs=(column,)) for column in free[:MOST_GUESSES]]
        raise self._refusal("no column named 'question'", "--input", self.paths, ways)

    def answer(
        self, free: list[str], inputs: list[str], likely: str | None, needed: bool | None
    ) -> str | None:
        """With `needed=None` one is looked for as if it were needed, but may be absent."""
        chats = [column for column in inputs if self.is_chat(column)]
        if hinted := self.all_of([likely] if likely else [], among=[*free, *chats]):
            return hinted[0]
        found = next((column for column in free if self._quiz_options(free, column)), None)
        # Deep in a row, a value that never changes is a setting, such as `ground_truth: false`.
        is_one_row = len(self.table.rows) == 1
        varied = [column for column in free if is_one_row or not parent_of(column) or self._varies(column)]
        found = found or self._usual(varied, ANSWERS, "answer", "--answer")
        found = found or next(filter(self.is_marked, free), None)
        found = found or next(filter(self._ends_with_reply, chats), None)
        if found or needed is False:
            return found
        if needed is None:
            return self._usual(free, POSSIBLE_ANSWERS, "answer", "--answer")
        if empty := [column for column in self.paths if role_name(column) in ANSWERS[0]]:
            raise self._no_answer(f"nothing in {empty[0]!r}", free)
        if found := self._usual(free, POSSIBLE_ANSWERS, "answer", "--answer"):
            return found
        raise self._no_answer("no column named 'answer'", free)

    def options(self, free: list[str], answer: str | None) -> list[str]:
        """One column that lists them, a run such as A, B, C, or the answer with its distractors."""
        if answer and (role_name(answer) in SCORED_OPTIONS or self.is_marked(answer)):
            return [answer]
        free = [column for column in free if column != answer]
        listing = self._usual(free, [OPTIONS], "options", "--options")
        if listing := listing or (answer and self._quiz_options(free, answer)):
            return [listing]
        runs: dict[str, dict[str, str]] = {}
        for column in free:
            if not column.isdecimal() and (match := ONE_OPTION.fullmatch(role_name(column))):
                runs.setdefault(match[1], {})[match[2]] = column
        for run in runs.values():
            for order in (list(ascii_lowercase), [str(n) for n in range(26)], [str(n) for n in range(1, 27)]):
                if len(run) > 1 and run.keys() == set(order[: len(run)]):
                    return [run[label] for label in order[: len(run)]]
        wrong = [column for column in free if WRONG_OPTION.fullmatch(role_name(column))]
        return [answer, *wrong] if wrong and answer else []

    def is_chat(self, column: str) -> bool:
        return any(map(is_chat, self.sample(column)))

    def mean_words(self, column: str) -> float:
        return fmean(map(_word_count, [text for text in self.texts([column]) if text] or [""]))

    def texts(self, columns: Sequence[str], rows: int | None = SAMPLE_ROWS) -> list[str]:
        """All the words that the first rows have in `columns`, as one text for each row."""
        return [_words_in([value_at(row, column) for column in columns]) for row in self.table.rows[:rows]]

    def sample(self, column: str) -> list[Any]:
        return [value_at(row, column) for row in self.table.rows[:SAMPLE_ROWS]]

    def _varies(self, column: str) -> bool:
        return len(set(self.texts([column], rows=None))) > 1

    def _likely_answers(self, free: list[str]) -> list[str]:
        """The columns that vary and hold no ids: usual names first, then short values, then the last."""

        def unlikeliness(column: str) -> tuple[bool, bool, bool]:
            is_prose = self.mean_words(column) >= PROSE_WORDS
            return role_name(column) not in ANSWER_NAMES, is_prose, not may_be_input(column)

        columns = [column for column in reversed(free) if "id" not in name_words(column)]
        return sorted(list(filter(self._varies, columns)) or columns, key=unlikeliness)

    def _no_answer(self, problem: str, free: list[str]) -> Ambiguity:
        ways = [Way(answer=column) for column in self._likely_answers(free)[:MOST_GUESSES]]
        return self._refusal(problem, "--answer", free, ways)

    def _quiz_options(self, free: list[str], key: str) -> str | None:
        """A column `answers` that lists the options, because the column `key` says which one is correct."""
        listing = next((column for column in free if role_name(column) == "answers" and column != key), None)
        is_called_correct = role_name(key).startswith("correct")
        if not listing or not (is_called_correct or role_name(key) in ANSWER_NAMES):
            return None
        rows = list(zip(map(structure_in, self.sample(listing)), self.texts([key]), strict=True))
        if not all(isinstance(items, list | dict) and len(items) > 1 for items, _ in rows):
            return None
        are_positions = all(len(text) == 1 for _, text in rows) and any(
            text not in items for items, text in rows
        )
        return listing if is_called_correct or are_positions else None

    def is_marked(self, column: str) -> bool:
        """Whether it lists the options, and marks the correct one."""
        return any(map(are_marked_options, self.sample(column)))

    def _ends_with_reply(self, column: str) -> bool:
        return any(is_chat(value) and chat_answer(value) for value in self.sample(column))

    def _usual(self, free: list[str], groups: Sequence[Collection[str]], role: str, flag: str) -> str | None:
        """The column in the best group of names. One at the top of the row beats any that is nested."""
        for columns in ([column for column in free if not parent_of(column)], free):
            for group in groups:
                found = [column for column in columns if role_name(column) in group]
                if len(found) > 1:
                    setting = "inputs" if role == "question" else role
                    ways = [Way("", **{setting: name if role == "answer" else (name,)}) for name in found]
                    raise self._refusal(f"more than one column that could be the {role}", flag, found, ways)
                if found:
                    return found[0]
        return None

    def _is_inner_path(self, name: str) -> bool:
        """Whether `name` leads into a column that is otherwise read whole, as answers.text does."""
        return "." in name and name not in self.paths and self._has_values(name)

    def _has_values(self, column: str) -> bool:
        return not all(is_empty(value_at(row, column)) for row in self.table.rows)

    def _refusal(
        self, problem: str, flag: str, choices: Sequence[str], ways: Sequence[Way] = ()
    ) -> Ambiguity:
        if self.table.has_header is False:
            return Ambiguity(
                f"{self.source} seems to have no header, so its columns go by number, from 1 to "
                f"{len(self.table.columns)}.",
                ways or [Way("if its first line is one", header=True)],
            )
        if self.table.has_header is None:
            ways = [*ways, Way("if the first line is an example", header=False)]
        choice = f" The columns to choose from ({flag}) are {listed(choices)}." if choices else ""
        return Ambiguity(f"{self.source} has {problem}.{choice}", ways)
