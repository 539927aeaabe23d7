"""The .jsonl or .csv file that `aps run` writes."""

import csv
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import write_text
from aps_dspy.cli.outputs import Reads, check_output, keep_earlier, refusal
from aps_dspy.cli.terminal import say
from aps_dspy.data.export import csv_text

Rows = Sequence[Mapping[str, Any]]

ALWAYS_WRITTEN = {
    "input",
    "reply",
    "prompt",
    "calls",
    "status",
}  # By every release, so they tell a file of ours.
UNANSWERED = ("failed", "refused", "not_run")
LONGEST_FIELD = 2**31 - 1  # The csv module's own limit is shorter than some inputs.


def json_lines(rows: Rows) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


@dataclass(frozen=True)
class AnswersFile:
    """It may replace the answers of an earlier run, but never loses one of them."""

    path: Path
    overwrite: bool = False

    def check(self, reads: Reads, limit: int | None) -> None:
        """`limit` is how many inputs this run answers, if that is not all of them."""
        if self.path.suffix not in (".jsonl", ".csv"):
            raise APSError(f"--output must be a .jsonl or .csv file, not {self.path}.")
        reads = list(reads)
        check_output(self.path, reads, _is_ours, self.overwrite)
        if earlier := _answered_in(self.path).total():
            check_output(self._partial, reads, _is_ours, overwrite=False)
        if limit and limit < earlier and not self.overwrite:
            raise refusal(f"{self.path} holds {earlier:,} answers, and this run would leave {limit:,}.")

    def write(self, rows: Rows, complete: bool) -> None:
        """The answers of a run that was cut short go beside a file that has more."""
        text = csv_text(rows) if self.path.suffix == ".csv" else json_lines(rows)
        answered = _answered(_parsed(text, self.path.suffix))
        path = self.path
        if not complete and _answered_in(path) - answered:
            path = self._partial
            say(f"{self.path} is left as it was. This run's {answered.total():,} answers are in {path}.")
        earlier = _rows_in(path)
        has_users_column = any(row.keys() - rows[0].keys() for row in earlier)
        if (_answered(earlier) - answered or has_users_column) and not self.overwrite:
            keep_earlier(path)
        write_text(path, text)

    @property
    def _partial(self) -> Path:
        return self.path.with_stem(f"{self.path.stem}.partial")


def _is_ours(path: Path) -> bool:
    return bool(_rows_in(path))


def _answered_in(path: Path) -> Counter[str]:
    return _answered(_rows_in(path))


def _answered(rows: Rows) -> Counter[str]:
    return Counter(str(row["input"]) for row in rows if row["status"] not in UNANSWERED)


def _rows_in(path: Path) -> Rows:
    """No rows if the file is absent, or is not one of ours."""
    try:
        rows = _parsed(path.read_bytes().decode(), path.suffix)
    except (OSError, ValueError, csv.Error):
        return []
    return rows if all(isinstance(row, dict) and row.keys() >= ALWAYS_WRITTEN for row in rows) else []


def _parsed(text: str, suffix: str) -> Rows:
    if suffix == ".jsonl":
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    csv.field_size_limit(LONGEST_FIELD)
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))
