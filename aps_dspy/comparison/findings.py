"""Every method's outcome on every test item, and what may be concluded from them."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from aps_dspy.base.statistics import score_text
from aps_dspy.base.storage import Versioned, only_adds_fields
from aps_dspy.base.values import Floats
from aps_dspy.comparison.records import Item, Trial
from aps_dspy.comparison.statistics import Difference, Summary, differences, item_scores, summarise
from aps_dspy.inputs.duplicates import duplicate_groups, group_means


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 took every item for a distinct input. Where it kept their text, that tells the groups."""
    groups = _groups_by_text([Item.model_validate(item) for item in stored["items"]])
    for item, group in zip(stored["items"], groups.tolist(), strict=True):
        item["group"] = group
    return stored


def _groups_by_text(items: list[Item]) -> NDArray[np.intp]:
    # One text with several gold answers was asked about different things, such as images.
    ids = [(item.input, item.gold) if item.input else place for place, item in enumerate(items)]
    return duplicate_groups([item.input or "" for item in items], ids)


class Findings(Versioned):
    """The data of a comparison and its statistics. `Results` adds the ways to show them."""

    FORMAT: ClassVar[str] = "aps-results"
    MIGRATIONS = (_from_version_1, only_adds_fields)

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
    def scores(self) -> dict[str, Floats]:
        """Each method's score on each item; NaN where its requests failed."""
        return {name: item_scores(trials) for name, trials in self.by_method.items()}

    @cached_property
    def summaries(self) -> list[Summary]:
        """Each method's score and cost."""
        return [summarise(trials, self.groups) for trials in self.by_method.values()]

    @cached_property
    def differences(self) -> list[Difference]:
        """A paired test for every two methods."""
        return differences({name: group_means(scores, self.groups) for name, scores in self.scores.items()})

    @cached_property
    def leader(self) -> Summary:
        """The highest score; of equals, the cheapest."""

        def merit(summary: Summary) -> tuple[float, ...]:
            score = summary.score.mean if summary.score else -np.inf
            dollars = summary.dollars or 0 if self.priced else 0
            return score, -dollars, -summary.calls, -summary.compile_calls

        return max(self.summaries, key=merit)

    @property
    def priced(self) -> bool:
        """Whether it is known what every method's answers cost in dollars, and some were not free."""
        dollars = [summary.dollars for summary in self.summaries if summary.score]
        return None not in dollars and any(dollars)

    @property
    def verdict(self) -> str:
        """Which method leads, and which of its leads are more than noise."""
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
        """What a reader should know before trusting the scores."""
        lines = [f"{self.overlap} of the {len(self.items)} test inputs are also in the training set."]
        if self.distinct_inputs < len(self.items):
            lines.append(
                f"Repeats and near duplicates count once, so the scores rest on {self.distinct_inputs} "
                "distinct inputs."
            )
        if failed := sum(summary.failed for summary in self.summaries):
            lines.append(f"{failed} failed requests are left out of the scores. Run again to fill them in.")
        of_methods = dict.fromkeys(f"{trial.method}: {note}" for trial in self.trials for note in trial.notes)
        return [*lines, *self.notes, *of_methods]

    @cached_property
    def percent(self) -> bool:
        """Whether scores lie between 0 and 1, and so print as percentages."""
        return not any(((scores < 0) | (scores > 1)).any() for scores in self.scores.values())

    def number(self, score: float, sign: str = "") -> str:
        """A score as the tables print it. With `sign="+"` it always has a sign."""
        return score_text(score, self.percent, sign)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.trials or any(len(trial.outcomes) != len(self.items) for trial in self.trials):
            raise ValueError("results need at least one trial, and one outcome in each for every item")
        return self
