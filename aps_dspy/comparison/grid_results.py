"""A finished grid, its table of methods by data sets, and its folders."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from math import isclose
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_serializer, field_validator

from aps_dspy.base.errors import APSError
from aps_dspy.base.statistics import score_text
from aps_dspy.base.storage import Exported, StrPath, digest
from aps_dspy.base.tables import Bold, Table, TableCell
from aps_dspy.base.values import Frozen
from aps_dspy.comparison.results import Results, first_line
from aps_dspy.comparison.trials import Summary, corrected, mean_dollars
from aps_dspy.spending.spend import money

LONGEST_NAME = 60
HASH_CHARACTERS = 8
CALLS = "calls/input"
COST = "cost/1,000 inputs"
NO_SCORE = "-"
SPREAD_NOTE = (
    "Scores are the mean ± the standard deviation over seeds. Seeds share their test inputs, so that spread "
    "shows the luck of a compile and is no confidence interval."
)
ONE_SEED_NOTE = "Each score is from one compile. Give several seeds to see how much luck there is in it."
TEST_NOTE = (
    "Bold or * marks the highest score, and † one that is significantly below it (paired tests on distinct "
    "inputs, with Holm's correction over every pair of methods in the whole grid)."
)


def title(data: str, model: str) -> str:
    return f"{data} on {model}"


def subfolder(data: str, model: str) -> Path:
    """Of one comparison. It depends on the names alone, so a grid that grows finds its earlier folders."""
    return Path(_folder_name(data), _folder_name(model))


def _folder_name(name: str) -> str:
    """A name that is not safe on every file system is simplified, and a hash keeps it distinct."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:LONGEST_NAME]
    return name if safe == name else f"{safe}-{digest(name)[:HASH_CHARACTERS]}".lstrip("-")


class Entry(Frozen):
    """One comparison of a grid. It is stored with its own format and version, and migrates by itself."""

    data: str
    model: str
    results: Results

    @field_serializer("results")
    def _stored(self, results: Results) -> dict[str, Any]:
        return results.to_json()

    @field_validator("results", mode="before")
    @classmethod
    def _loaded(cls, stored: Any) -> Results:
        return stored if isinstance(stored, Results) else Results.from_json(stored, "A comparison")


class GridResults(Exported):
    """What `Grid.run` returns. Print it for the table of methods by data sets.

    Example:
        print(results.table().latex())
        print(results["gsm8k", "mini"].verdict)  # One comparison, with every pair of methods and every item.
        results.write("paper")
        again = GridResults.load("paper/grid.json")
    """

    FORMAT: ClassVar[str] = "aps-grid"
    JSON_FILE = "grid.json"
    FILES = {JSON_FILE: "", "table.md": CALLS, "table.tex": CALLS, "table.csv": CALLS}

    entries: list[Entry] = Field(min_length=1)

    @classmethod
    def of(cls, comparisons: Mapping[tuple[str, str], Results]) -> Self:
        """From finished comparisons, each under the names of its data set and its model."""
        return cls(entries=[Entry(data=d, model=m, results=found) for (d, m), found in comparisons.items()])

    @cached_property
    def comparisons(self) -> dict[tuple[str, str], Results]:
        """The `Results` of each data set on each model."""
        return {(entry.data, entry.model): entry.results for entry in self.entries}

    def __getitem__(self, names: str | tuple[str, str]) -> Results:
        """One comparison, by its data set and its model. With one model, the data set is enough."""
        found = [entry.results for entry in self.entries if names in (entry.data, (entry.data, entry.model))]
        if len(found) != 1:
            raise KeyError(f"{names!r} is not one of {list(self.comparisons)}")
        return found[0]

    def table(self, methods: Sequence[str] | None = None) -> Table:
        """Methods by data sets, in a block for each model. `methods` picks rows and puts them in order.

        Its `figures` are the numbers before rounding. Costs are for one input, averaged over the data sets.
        """
        known = list(dict.fromkeys(name for entry in self.entries for name in entry.results.by_method))
        chosen = known if methods is None else list(dict.fromkeys(methods))
        if not chosen or not set(chosen) <= set(known):
            raise APSError(f"methods must be a list of some of: {', '.join(known)}.")
        models = list(dict.fromkeys(entry.model for entry in self.entries))
        pairs = [
            (model, method) for model, method in product(models, chosen) if self._summaries(model, method)
        ]
        figures = [self._figures(model, method, chosen) for model, method in pairs]

        has_models = len({model for model, _ in pairs}) > 1
        has_average = len(self._data_sets) > 1 and any(row["average"] is not None for row in figures)
        has_dollars = any(row["dollars/input"] for row in figures)
        has_spread = any(row[f"{data}: sd"] is not None for row in figures for data in self._data_sets)
        rows = [
            [
                row["model"] if has_models else None,
                row["method"],
                *(self._score_cell(row, data, chosen) for data in self._data_sets),
                _average_cell(row["average"], row["average sd"]) if has_average else None,
                f"{row[CALLS]:.2f}",
                money(row["dollars/input"] and 1000 * row["dollars/input"]) if has_dollars else None,
            ]
            for row in figures
        ]
        header = ["model", "method", *self._data_sets, "average", CALLS, COST]
        notes = [SPREAD_NOTE if has_spread else ONE_SEED_NOTE, TEST_NOTE, *self._caveats(chosen)]
        return Table(header, rows, name_columns=2 if has_models else 1, notes=notes, figures=figures)

    def without_text(self) -> Self:
        """For publishing: `Results.without_text` of each comparison."""
        return self.of({names: results.without_text() for names, results in self.comparisons.items()})

    def write(self, folder: StrPath, overwrite: bool = False) -> None:
        """Write the `FILES` into `folder`, and each comparison's own into `folder`/DATA/MODEL.

        They replace earlier results. Any other file of the same name is refused, unless `overwrite` is set.
        """
        for names in self.comparisons:
            Results.check_folder(folder / subfolder(*names), overwrite)
        self.write_files(folder, overwrite)
        for names, results in self.comparisons.items():
            results.write(folder / subfolder(*names), overwrite)

    def __str__(self) -> str:
        return str(self.table())

    __repr__ = __str__

    def _exports(self) -> dict[str, str]:
        table = self.table()
        return {"table.md": table.markdown(), "table.tex": table.latex(), "table.csv": table.csv()}

    @cached_property
    def _data_sets(self) -> list[str]:
        return list(dict.fromkeys(entry.data for entry in self.entries))

    @cached_property
    def _significant(self) -> set[tuple[str, str, str, str]]:
        """The data set, the model, the better method and the worse one of each significant difference.

        Each column is one more chance of a false finding, so the correction covers every pair in the grid.
        """
        names = [names for names, results in self.comparisons.items() for _ in results.differences]
        pairs = corrected([pair for results in self.comparisons.values() for pair in results.differences])
        return {
            (*at, pair.better, pair.worse) for at, pair in zip(names, pairs, strict=True) if pair.significant
        }

    def _summaries(self, model: str, method: str) -> dict[str, Summary]:
        """By the name of each data set that the method ran on."""
        entries = [entry for entry in self.entries if entry.model == model]
        return {
            e.data: summary for e in entries for summary in e.results.summaries if summary.method == method
        }

    def _best(self, data: str, model: str, methods: Sequence[str]) -> list[str]:
        """Those of `methods` with the highest score in one comparison."""
        summaries = self[data, model].summaries
        means = {s.method: s.score.mean for s in summaries if s.score and s.method in methods}
        return [method for method, mean in means.items() if isclose(mean, max(means.values()))]

    def _figures(self, model: str, method: str, methods: Sequence[str]) -> dict[str, Any]:
        """One row. It has an average only if it has a score on each data set, and all are percentages."""
        summaries = self._summaries(model, method)
        row: dict[str, Any] = {"model": model, "method": method}
        for data in self._data_sets:
            mean = deviation = is_beaten = None
            if data in summaries and (score := summaries[data].score):
                mean, deviation = score.mean, _deviation(summaries[data].by_seed)
                best = self._best(data, model, methods)
                is_beaten = any((data, model, rival, method) in self._significant for rival in best)
            row[f"{data}: mean"], row[f"{data}: sd"] = mean, deviation
            row[f"{data}: significantly below the best"] = is_beaten

        row["average"] = row["average sd"] = None
        means = [s.score.mean for data, s in summaries.items() if s.score and self[data, model].percent]
        if len(means) == len(self._data_sets):
            row["average"], by_seed = fmean(means), [s.by_seed for s in summaries.values()]
            if len(set(map(len, by_seed))) == 1:
                row["average sd"] = _deviation(np.mean(by_seed, axis=0))
        answered = [s for s in summaries.values() if s.score] or list(summaries.values())
        row[CALLS] = fmean(s.calls for s in answered)
        row["dollars/input"] = mean_dollars([s.dollars for s in answered])
        return row

    def _score_cell(self, row: Mapping[str, Any], data: str, methods: Sequence[str]) -> TableCell:
        if (mean := row[f"{data}: mean"]) is None:
            return NO_SCORE
        percent = self[data, row["model"]].percent
        text = score_text(mean, percent)
        rest = "†" * row[f"{data}: significantly below the best"] + _spread(row[f"{data}: sd"], percent)
        return Bold(text, rest) if row["method"] in self._best(data, row["model"], methods) else text + rest

    def _caveats(self, methods: Sequence[str]) -> list[str]:
        """One line for each comparison, and one for each caveat on a row, however often it was made."""
        lines = []
        remarks: dict[str, list[str]] = {}
        for names, results in self.comparisons.items():
            facts = [f"{results.distinct_inputs:,} distinct test inputs"]
            if results.overlap:
                facts.append(f"{results.overlap} test items repeat a training input, or nearly do")
            shown = [summary for summary in results.summaries if summary.method in methods]
            if failed := sum(summary.failed for summary in shown):
                facts.append(f"{failed} failed requests are left out (run again to fill them in)")
            if cut := [f"{s.cut_off} of {s.method}" for s in shown if s.cut_off]:
                facts.append(f"the token limit cut off replies ({', '.join(cut)})")
            lines.append(" ".join([f"{title(*names)}: {'; '.join(facts)}.", *results.notes]))
            trials = [trial for trial in results.trials if trial.method in methods]
            notes = [(t.method, note) for t in trials for note in t.notes if note.kind == "caveat"]
            for remark in dict.fromkeys(f"{method}: {first_line(note)}" for method, note in notes):
                remarks.setdefault(remark, []).append(title(*names))
        for remark, titles in remarks.items():
            lines.append(
                remark if len(titles) == len(self.comparisons) else f"{remark} ({', '.join(titles)})"
            )
        return lines


def _deviation(by_seed: Sequence[float]) -> float | None:
    """The sample standard deviation over seeds. A single trial has none."""
    known = [score for score in by_seed if not np.isnan(score)]
    return float(np.std(known, ddof=1)) if len(known) > 1 else None


def _average_cell(mean: float | None, deviation: float | None) -> str:
    return NO_SCORE if mean is None else score_text(mean, percent=True) + _spread(deviation, percent=True)


def _spread(deviation: float | None, percent: bool) -> str:
    return "" if deviation is None else f" ± {score_text(deviation, percent)}"
