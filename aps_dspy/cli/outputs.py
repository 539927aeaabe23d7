"""What the commands write, and what they may replace. Every check comes before the first call.

Earlier work on other data is replaced only with --overwrite. Earlier work that differs is kept beside the
new, and a run that was cut short never replaces one that has more.
"""

import csv
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import Reads, StrPath, check_output, keep_copy, not_replaced, write_text
from aps_dspy.base.tables import csv_text
from aps_dspy.cli.terminal import say
from aps_dspy.comparison import GridResults, Results
from aps_dspy.comparison.grid_results import subfolder
from aps_dspy.comparison.provenance import data_record
from aps_dspy.data.sources import Split
from aps_dspy.optimizer.run_folder import OUTCOMES_FILE, PROPOSAL_SET_FILE
from aps_dspy.outcomes.outcome import Status
from aps_dspy.spending import journal

Rows = Sequence[Mapping[str, Any]]
R = TypeVar("R", Results, GridResults)

RUNS = Path("aps-runs")
RUN_FILES = (journal.FILE_NAME, OUTCOMES_FILE, PROPOSAL_SET_FILE)
ALWAYS_WRITTEN = {"input", "reply", "prompt", "calls", "status"}  # By every release, into a file of answers.
UNANSWERED = ("failed", "refused", "not_run")
LONGEST_FIELD = 2**31 - 1  # The csv module's own limit is shorter than some inputs.


def answers_folder(selector: Path) -> Path:
    """The default run folder of `aps run --data` and `aps eval`."""
    return RUNS / f"{selector.stem}-answers"


def check_apart(path: Path, run_dir: StrPath) -> None:
    """The run folder may not exist yet, so `check_output` can't tell that the two would collide."""
    target, folder = path.resolve(), Path(run_dir).resolve()
    if folder.is_relative_to(target) or (target.parent == folder and target.name in RUN_FILES):
        raise APSError(f"The run folder needs {path} for itself. Choose another output.")


def keep_earlier(path: Path) -> None:
    say(f"The earlier {path} is kept as {keep_copy(path)}.")


@dataclass(frozen=True)
class AnswersFile:
    """The output of `aps run`. It may replace the answers of an earlier run, but never loses one of them."""

    path: Path
    overwrite: bool = False

    def check(self, reads: Reads, limit: int | None) -> None:
        """`limit` is how many inputs this run answers, if that is not all of them."""
        if self.path.suffix not in (".jsonl", ".csv"):
            raise APSError(f"--output must be a .jsonl or .csv file, not {self.path}.")
        check_output(self.path, _holds_answers, self.overwrite, reads)
        if earlier := _answered(_rows_in(self.path)).total():
            check_output(self._partial, _holds_answers, reads=reads)
        if limit and limit < earlier and not self.overwrite:
            raise not_replaced(f"{self.path} holds {earlier:,} answers, and this run would leave {limit:,}.")

    def write(self, rows: Rows, complete: bool) -> None:
        """The answers of a run that was cut short go beside a file that has more."""
        text = csv_text(rows) if self.path.suffix == ".csv" else json_lines(rows)
        answered = _answered(_parsed(text, self.path.suffix))
        path = self.path
        if not complete and _answered(_rows_in(path)) - answered:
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


def json_lines(rows: Rows) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _holds_answers(path: Path) -> bool:
    return bool(_rows_in(path))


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


@dataclass(frozen=True)
class ResultsFolder:
    """The output of `aps compare`: one comparison, or a grid's table above a folder for each."""

    path: Path
    overwrite: bool = False

    def check(self, reads: Reads, split: Split) -> None:
        if not (earlier := self._checked(Results, reads)):
            return
        Results.check_folder(self._partial, reads=reads)
        if self.overwrite:
            return
        if earlier.settings.get("train") != data_record(split.train):
            raise not_replaced(f"{self.path} holds a comparison on other data.")
        if (now := len(split.test)) < (before := len(earlier.items)):
            raise not_replaced(
                f"{self.path} holds results for {before:,} test examples, and this run has {now:,}."
            )

    def check_grid(self, reads: Reads, splits: Mapping[tuple[str, str], Split]) -> None:
        self._checked(GridResults, reads)
        for names, split in splits.items():
            self._below(names).check(reads, split)

    def write(self, results: Results) -> Path:
        """Returns the folder. A rerun with more failed requests than the last goes into one of its own."""
        earlier = self._earlier(Results)
        if earlier and _is_rerun(results, earlier) and _failed(results) > _failed(earlier):
            say(f"More requests failed than last time, so {self.path} is left as it was.")
            results.write(self._partial, overwrite=True)
            return self._partial
        if earlier and not self.overwrite and not _supersedes(results, earlier):
            keep_earlier(self.path / Results.JSON_FILE)  # Every other file can be written again from it.
        results.write(self.path, overwrite=True)
        return self.path

    def write_grid(self, results: GridResults) -> None:
        earlier = None if self.overwrite else self._earlier(GridResults)
        now = results.comparisons
        if earlier and not all(
            _supersedes(now.get(names), one) for names, one in earlier.comparisons.items()
        ):
            keep_earlier(self.path / GridResults.JSON_FILE)
        results.write_files(self.path, overwrite=True)
        for names, comparison in now.items():
            self._below(names).write(comparison)

    @property
    def _partial(self) -> Path:
        return self.path / "partial"

    def _below(self, names: tuple[str, str]) -> "ResultsFolder":
        return ResultsFolder(self.path / subfolder(*names), self.overwrite)

    def _checked(self, kind: type[R], reads: Reads) -> R | None:
        """The earlier results, once it is known that their files may be replaced."""
        if self.path.is_file():
            raise APSError(f"--output must be a folder, and {self.path} is a file.")
        kind.check_folder(self.path, self.overwrite, reads)
        return self._earlier(kind)

    def _earlier(self, kind: type[R]) -> R | None:
        path = self.path / kind.JSON_FILE
        try:
            return kind.load(path) if kind.is_in(path) else None
        except APSError:
            if self.overwrite:
                return None
            raise


def _is_rerun(now: Results, earlier: Results) -> bool:
    return now.model_dump(mode="json", include={"settings"})["settings"] == earlier.settings


def _supersedes(now: Results | None, earlier: Results) -> bool:
    """Whether it is the earlier comparison again, with no more failed requests."""
    if now is None:
        return False
    return _is_rerun(now, earlier) and now.items == earlier.items and _failed(now) <= _failed(earlier)


def _failed(results: Results) -> int:
    outcomes = [outcome for trial in results.trials for outcome in trial.outcomes]
    return sum(outcome.score is None or outcome.status is Status.REFUSED for outcome in outcomes)
