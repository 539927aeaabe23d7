"""A finished comparison: every method's outcome on every item, and what may be concluded."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from aps_dspy.base.storage import StrPath, Versioned, write_text
from aps_dspy.base.values import Floats
from aps_dspy.comparison import tables
from aps_dspy.comparison.records import Item, Trial
from aps_dspy.comparison.statistics import Difference, Summary, differences, item_scores, summarise
from aps_dspy.report.intervals import score_text

LEFT_OUT = "(left out)"


class Results(Versioned):
    FORMAT: ClassVar[str] = "aps-results"

    settings: dict[str, Any]
    versions: dict[str, str]
    overlap: int  # Test inputs that are also training inputs.
    items: list[Item]
    trials: list[Trial]

    @cached_property
    def by_method(self) -> dict[str, list[Trial]]:
        names = dict.fromkeys(trial.method for trial in self.trials)
        return {name: [trial for trial in self.trials if trial.method == name] for name in names}

    @cached_property
    def scores(self) -> dict[str, Floats]:
        """Each method's score on each item; NaN where its requests failed."""
        return {name: item_scores(trials) for name, trials in self.by_method.items()}

    @cached_property
    def summaries(self) -> list[Summary]:
        return [summarise(trials) for trials in self.by_method.values()]

    @cached_property
    def differences(self) -> list[Difference]:
        return differences(self.scores)

    @cached_property
    def leader(self) -> Summary:
        """The highest score; of equals, the one with the fewest calls."""
        return max(
            self.summaries, key=lambda s: (s.score.mean if s.score else -np.inf, -s.calls, -s.compile_calls)
        )

    @property
    def verdict(self) -> str:
        name, score = self.leader.method, self.leader.score
        if score is None:
            return "Every request failed, so there is nothing to compare."
        pairs = [pair for pair in self.differences if name in (pair.better, pair.worse)]
        better = [pair.worse for pair in pairs if pair.significant and pair.better == name]
        worse = [pair.better for pair in pairs if pair.significant and pair.worse == name]
        level = [pair.against(name) for pair in pairs if not pair.significant]
        findings = {
            "It is significantly better than {}.": better,
            "On the inputs where neither failed, it is significantly worse than {}.": worse,
            "Its difference from {} is not significant.": level,
        }
        lead = f"{name} scores highest, {self.number(score.mean)} at {self.leader.calls:.2f} calls an input."
        return " ".join([lead, *(text.format(", ".join(names)) for text, names in findings.items() if names)])

    @property
    def caveats(self) -> list[str]:
        lines = [f"{self.overlap} of the {len(self.items)} test inputs are also in the training set."]
        if failed := sum(summary.failed for summary in self.summaries):
            lines.append(f"{failed} failed requests are left out of the scores. Run again to fill them in.")
        return lines + list(dict.fromkeys(f"{t.method}: {note}" for t in self.trials for note in t.notes))

    @cached_property
    def percent(self) -> bool:
        return not any(((scores < 0) | (scores > 1)).any() for scores in self.scores.values())

    def number(self, score: float, sign: str = "") -> str:
        return score_text(score, self.percent, sign)

    def without_text(self) -> Self:
        """For publishing: only ids name the items. Replies, answers and prompts go, as any may quote them."""
        trials = [
            trial.model_copy(
                update={
                    "replies": [],
                    "prompts": [],
                    "outcomes": [replace(o, answer=o.answer and LEFT_OUT) for o in trial.outcomes],
                    "heat_map": trial.heat_map and trial.heat_map.model_copy(update={"examples": []}),
                }
            )
            for trial in self.trials
        ]
        items = [Item(id=item.id) for item in self.items]
        return type(self)(
            settings=self.settings, versions=self.versions, overlap=self.overlap, items=items, trials=trials
        )

    def write(self, folder: StrPath) -> None:
        """Every format, each in a file of its own."""
        from aps_dspy.comparison.page import page

        self.save(Path(folder) / "results.json")
        files = {
            "results.md": tables.markdown(self),
            "results.tex": tables.latex(self),
            "results.csv": tables.summary_csv(self),
            "items.csv": tables.items_csv(self),
            "report.html": page(self),
        }
        for name, text in files.items():
            write_text(Path(folder) / name, text)

    def __str__(self) -> str:
        return tables.terminal(self)

    __repr__ = __str__
