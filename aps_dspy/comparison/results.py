"""A finished comparison: what may be concluded from it, and its tables and files."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from aps_dspy.base.note import Note
from aps_dspy.base.statistics import Interval, score_text
from aps_dspy.base.storage import Exported, StrPath
from aps_dspy.base.tables import Table, csv_text, markdown_text
from aps_dspy.comparison.trials import (
    Difference,
    Item,
    Summary,
    Trial,
    input_scores,
    paired_differences,
    summarise,
)
from aps_dspy.inputs.duplicates import duplicate_groups
from aps_dspy.spending.spend import money

LEFT_OUT = "(left out)"
QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")  # As a variant's name quotes its prompt.
METHOD_NOTE = (
    "Intervals are 95%, each on its own. Adjusted p is Holm's, over every pair of methods. "
    "Both cover the choice of test inputs; another seed may compile a better or a worse program."
)
ITEM_COLUMNS = ("score", "answer", "output_tokens", "input_tokens", "calls", "status", "dollars", "seconds")
MOST_PAIRED_METHODS = 4  # With more, a terminal shows only the leader's pairs.


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 took every item for a distinct input. Where it kept their text, that tells the groups."""
    groups = _groups_by_text([Item.model_validate(item) for item in stored["items"]])
    for item, group in zip(stored["items"], groups.tolist(), strict=True):
        item["group"] = group
    return stored


def _from_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Its notes had no kind. These are the routine ones that it could hold."""
    routine = ("Dropped as hopeless", "Left out of selection", "The selector's file", "It kept the best")
    for trial in stored["trials"]:
        notes = trial.get("notes", [])
        trial["notes"] = [Note(text, "routine") if text.startswith(routine) else text for text in notes]
    return stored


class Results(Exported):
    """What `Comparison.run` returns. Print it for the verdict and the tables.

    `summaries` has each method's score and cost, and `differences` a paired test for every two methods.
    `trials` holds every outcome and reply. Repeated and near-duplicate test inputs count once.

    Example:
        results.write("comparison")
        again = Results.load("comparison/results.json")
        print(again.leader.method, again.leader.score)
    """

    FORMAT: ClassVar[str] = "aps-results"
    MIGRATIONS = (_from_version_1, _from_version_2)
    JSON_FILE = "results.json"
    FILES = {
        JSON_FILE: "",
        "results.md": "compile calls",
        "results.tex": "compile calls",
        "results.csv": "compile_calls",
        "items.csv": '"method","seed","id"',
        "report.html": "compile calls",
    }

    settings: dict[str, Any]
    versions: dict[str, str]
    overlap: int  # Test items that repeat a training input, or nearly do.
    items: list[Item]
    trials: list[Trial]
    notes: list[str] = []  # What bears on every method, such as replies reused from an earlier run.

    @cached_property
    def by_method(self) -> dict[str, list[Trial]]:
        """Each method's trials, one for each seed."""
        names = dict.fromkeys(trial.method for trial in self.trials)
        return {name: [trial for trial in self.trials if trial.method == name] for name in names}

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        """A number for each item, which repeats and near duplicates share."""
        stored = [item.group for item in self.items if item.group is not None]
        return np.array(stored) if len(stored) == len(self.items) else _groups_by_text(self.items)

    @property
    def distinct_inputs(self) -> int:
        """How many inputs the intervals and tests rest on."""
        return len(np.unique(self.groups))

    @cached_property
    def summaries(self) -> list[Summary]:
        """Each method's score and cost."""
        return [summarise(trials, self.groups) for trials in self.by_method.values()]

    @cached_property
    def differences(self) -> list[Difference]:
        """A paired test for every two methods."""
        scores = {name: input_scores(trials, self.groups) for name, trials in self.by_method.items()}
        return paired_differences(scores)

    @cached_property
    def leader(self) -> Summary:
        """The highest score; of equals, the cheapest."""

        def merit(summary: Summary) -> tuple[float, ...]:
            score = summary.score.mean if summary.score else -np.inf
            dollars = summary.dollars or 0 if self.priced else 0
            return score, -dollars, -summary.calls, -summary.compile_calls

        return max(self.summaries, key=merit)

    @property
    def leads(self) -> list[Difference]:
        """The `differences` between the leader and each other method."""
        return [pair for pair in self.differences if self.leader.method in (pair.better, pair.worse)]

    @property
    def priced(self) -> bool:
        """Whether it is known what every method's answers cost in dollars, and some were not free."""
        dollars = [summary.dollars for summary in self.summaries if summary.score]
        return None not in dollars and any(dollars)

    @cached_property
    def percent(self) -> bool:
        """Whether scores lie between 0 and 1, and so print as percentages."""
        return all(0 <= (outcome.score or 0) <= 1 for trial in self.trials for outcome in trial.outcomes)

    @property
    def verdict(self) -> str:
        """Which method leads, and which of its leads are more than noise."""
        name, score = self.leader.method, self.leader.score
        if score is None:
            return "Every request failed, so there is nothing to compare."
        better = [pair.worse for pair in self.leads if pair.significant and pair.better == name]
        worse = [pair.better for pair in self.leads if pair.significant and pair.worse == name]
        level = [pair.against(name) for pair in self.leads if not pair.significant]
        sentences = {
            "It is significantly better than {}.": better,
            "On the inputs where neither failed, it is significantly worse than {}.": worse,
            "Its difference from {} is not significant.": level,
        }
        lead = f"{name} scores highest, {self.number(score.mean)} at {self.leader.calls:.2f} calls an input."
        return " ".join(
            [lead, *(text.format(", ".join(names)) for text, names in sentences.items() if names)]
        )

    @property
    def caveats(self) -> list[str]:
        """What a reader should know before trusting the scores."""
        lines = [
            f"{self.overlap} of the {len(self.items)} test inputs repeat a training input, or nearly do."
        ]
        if self.distinct_inputs < len(self.items):
            lines.append(
                f"Repeats and near duplicates count once, so the scores rest on {self.distinct_inputs} "
                "distinct inputs."
            )
        if failed := sum(summary.failed for summary in self.summaries):
            lines.append(f"{failed} failed requests are left out of the scores. Run again to fill them in.")
        of_methods = dict.fromkeys(f"{trial.method}: {note}" for trial in self.trials for note in trial.notes)
        return [*lines, *self.notes, *of_methods]

    def number(self, score: float, sign: str = "") -> str:
        """A score as the tables print it. With `sign="+"` it always has a sign."""
        return score_text(score, self.percent, sign)

    def summary_table(self) -> Table:
        """Each method's score and cost."""
        has_dollars = any(s.dollars for s in self.summaries)
        has_seeds = any(len(s.by_seed) > 1 for s in self.summaries)
        rows = [
            {
                "method": s.method,
                "score": self.number(s.score.mean) if s.score else "none",
                "95% interval": self._interval(s.score) if s.score else "",
                "by seed": " ".join(map(self.number, s.by_seed)) if has_seeds else None,
                "compile calls": f"{s.compile_calls:,.0f}",
                "compile tokens": f"{s.compile_tokens:,.0f}",
                "compile cost": money(s.compile_dollars) if has_dollars else None,
                "calls/input": f"{s.calls:.2f}",
                "tokens/input": f"{s.tokens:,.0f}",
                "cost/1,000 inputs": money(s.dollars and 1000 * s.dollars) if has_dollars else None,
                "unanswered": str(s.unanswered),
                "cut off": str(s.cut_off),
                "failed": str(s.failed),
            }
            for s in self.summaries
        ]
        return Table.of(rows, figures=list(map(_figures, self.summaries)))

    def difference_table(self, leader_only: bool = False) -> Table:
        """The paired tests of every two methods, or only the leader's."""
        rows = [
            {
                "method": pair.better,
                "against": pair.worse,
                "difference": self.number(pair.gain.mean, "+"),
                "95% interval": self._interval(pair.gain, "+"),
                "wins-losses": f"{pair.wins}-{pair.losses}",
                "p": f"{pair.p:.3g}",
                "adjusted p": f"{pair.adjusted_p:.3g}",
                "reading": "significant" if pair.significant else "not significant",
            }
            for pair in (self.leads if leader_only else self.differences)
        ]
        return Table.of(rows, name_columns=2)

    def without_text(self) -> Self:
        """For publishing: only ids name the items. Replies, answers and prompts go, as any may quote them."""
        items = [Item(id=item.id, group=group) for item, group in zip(self.items, self.groups, strict=True)]
        kept = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_validate(kept | {"items": items, "trials": list(map(_without_text, self.trials))})

    def write(self, folder: StrPath, overwrite: bool = False) -> None:
        """Write the `FILES` into `folder`: the data as JSON, the tables in three formats, and a web page.

        They replace earlier results. Any other file of the same name is refused, unless `overwrite` is set.
        """
        self.write_files(folder, overwrite)

    def __str__(self) -> str:
        pairs = self.difference_table(leader_only=len(self.summaries) > MOST_PAIRED_METHODS)
        notes = "\n".join([METHOD_NOTE, *self.caveats])
        return "\n\n".join(filter(None, [self.verdict, str(self.summary_table()), str(pairs), notes]))

    __repr__ = __str__

    def _interval(self, interval: Interval, sign: str = "") -> str:
        return f"{self.number(interval.low, sign)} to {self.number(interval.high, sign)}"

    def _exports(self) -> dict[str, str]:
        tables = [table for table in (self.summary_table(), self.difference_table()) if table.rows]
        verdict, *notes = (f"{markdown_text(text)}\n" for text in (self.verdict, METHOD_NOTE, *self.caveats))
        return {
            "results.md": "\n".join([verdict, *(table.markdown() for table in tables), *notes]),
            "results.tex": "\n".join(table.latex() for table in tables),
            "results.csv": tables[0].csv(),
            "items.csv": self._items_csv(),
            "report.html": self._page(),
        }

    def _items_csv(self) -> str:
        rows = [
            {"method": trial.method, "seed": trial.seed}
            | item.model_dump(exclude={"group"})
            | {name: getattr(outcome, name) for name in ITEM_COLUMNS}
            | {"group": int(group)}
            for trial in self.trials
            for item, group, outcome in zip(self.items, self.groups, trial.outcomes, strict=True)
        ]
        return csv_text(rows)

    def _page(self) -> str:
        from aps_dspy.base.rendering import render_page
        from aps_dspy.comparison import charts

        first = [trials[0] for trials in self.by_method.values()]  # One seed's can be read side by side.
        scores = [{trial.outcomes[i].score for trial in first} - {None} for i in range(len(self.items))]
        return render_page(
            "comparison/comparison.html",
            results=self,
            charts=charts,
            method_note=METHOD_NOTE,
            trials=first,
            mapped=next((trial for trial in first if trial.heat_map), None),
            disputed=[i for i, distinct in enumerate(scores) if len(distinct) > 1],
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.trials or any(len(trial.outcomes) != len(self.items) for trial in self.trials):
            raise ValueError("results need at least one trial, and one outcome in each for every item")
        return self


def _groups_by_text(items: list[Item]) -> NDArray[np.intp]:
    # One text with several gold answers was asked about different things, such as images.
    ids = [(item.input, item.gold) if item.input else place for place, item in enumerate(items)]
    return duplicate_groups([item.input or "" for item in items], ids)


def _figures(summary: Summary) -> dict[str, Any]:
    score = summary.score
    interval = {"score": score and score.mean, "low": score and score.low, "high": score and score.high}
    others = {name: value for name, value in summary._asdict().items() if name not in ("score", "by_seed")}
    return {"method": summary.method} | interval | others


def first_line(note: str) -> str:
    """A note says what happened in its first line. Any others show a request or a reply."""
    return note.partition("\n")[0]


def _without_text(trial: Trial) -> Trial:
    return trial.model_copy(
        update={
            "replies": [],
            "prompts": [],
            "notes": [Note(QUOTED.sub(LEFT_OUT, first_line(note)), note.kind) for note in trial.notes],
            "outcomes": [replace(outcome, answer=outcome.answer and LEFT_OUT) for outcome in trial.outcomes],
            "heat_map": trial.heat_map and trial.heat_map.model_copy(update={"examples": []}),
        }
    )
