"""The folder that `aps compare` writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.cli.outputs import Reads, check_output, keep_earlier, refusal
from aps_dspy.cli.terminal import say
from aps_dspy.comparison import Results
from aps_dspy.comparison.provenance import data_record
from aps_dspy.outcomes.outcome import Status


@dataclass(frozen=True)
class ResultsFolder:
    """It may replace an earlier comparison on the same data, but never loses one that differs."""

    path: Path
    overwrite: bool = False

    def check(self, reads: Reads, trainset: Sequence[dspy.Example], tests: int) -> None:
        """`tests` is the number of test examples."""
        if self.path.is_file():
            raise APSError(f"--output must be a folder, and {self.path} is a file.")
        reads = list(reads)
        for name in Results.FILES:
            check_output(self.path / name, reads, Results.wrote, self.overwrite)
        if not self._earlier:
            return
        for name in Results.FILES:
            check_output(self._partial / name, reads, Results.wrote, overwrite=False)
        if self.overwrite:
            return
        if self._earlier.settings.get("train") != data_record(trainset):
            raise refusal(f"{self.path} holds a comparison on other data.")
        if tests < (before := len(self._earlier.items)):
            raise refusal(
                f"{self.path} holds results for {before:,} test examples, and this run has {tests:,}."
            )

    def write(self, results: Results) -> Path:
        """Returns the folder. A rerun with more failed requests than the last goes into one of its own."""
        earlier = self._earlier
        is_rerun = earlier is not None and earlier.settings == results.to_json()["settings"]
        if earlier and is_rerun and failed_requests(results) > failed_requests(earlier):
            say(f"More requests failed than last time, so {self.path} is left as it was.")
            results.write(self._partial, overwrite=True)
            return self._partial
        if earlier and not self.overwrite and not (is_rerun and earlier.items == results.items):
            keep_earlier(self._json)  # The tables and the page can be written again from it.
        results.write(self.path, overwrite=True)
        return self.path

    @property
    def _json(self) -> Path:
        return self.path / "results.json"

    @property
    def _partial(self) -> Path:
        return self.path / "partial"

    @cached_property
    def _earlier(self) -> Results | None:
        try:
            return Results.load(self._json) if Results.is_in(self._json) else None
        except APSError:
            if self.overwrite:
                return None
            raise


def failed_requests(results: Results) -> int:
    outcomes = [outcome for trial in results.trials for outcome in trial.outcomes]
    return sum(outcome.score is None or outcome.status is Status.REFUSED for outcome in outcomes)
