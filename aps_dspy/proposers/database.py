"""The paper's Algorithm 1, and the order in which inputs are labelled."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, zip_longest
from math import ceil
from typing import Literal, NamedTuple

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.inputs.clusters import MAX_CLUSTERED, cluster, cluster_count, count_kinds
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.inputs.view import InputView, as_text, inputs_of
from aps_dspy.proposers.meta_prompts import Approach, detailed_meta_prompt, meta_prompt, step_meta_prompt
from aps_dspy.proposers.task import TaskDescription, spread_over_labels
from aps_dspy.proposers.writer import PromptRequest

PROMPT_GROWTH = 1.2  # The number of prompts is this times the fourth root of the runs.
MIN_RUNS_PER_PROMPT = 12
MAX_PROMPTS = 16
MAX_CLUSTERS = 10
FIRST_INPUTS_PER_CLUSTER = 2  # They are labelled before the rest, so that a specialist shows early.


def prompt_count(runs: int) -> int:
    """How many prompts to try, the user's own included: 5 for 300 runs, 7 for 1,000 and 9 for 3,000.

    On recorded tables a few prompts find most of the gain, and choosing among them needs many inputs.
    """
    count = round(PROMPT_GROWTH * runs**0.25)
    return max(min(count, runs // MIN_RUNS_PER_PROMPT, MAX_PROMPTS), 2)


class Sample(NamedTuple):
    """Which examples the writer sees, and the order in which examples are labelled."""

    demonstrations: list[list[dspy.Example]]  # For each cluster.
    to_label: list[dspy.Example]

    @property
    def seen_by_writer(self) -> list[dspy.Example]:
        return [example for shown in self.demonstrations for example in shown]


@dataclass(frozen=True)
class Database:
    """How prompts are written. A count left at None follows from the caps and the data.

    Attributes:
        clusters: How many groups of similar inputs get prompts of their own.
        prompts_per_cluster: How many prompts are written for each.
        demonstrations: How many of a cluster's examples the writer sees.
        meta_prompt: "varied" asks for prompts of different approaches. "paper" repeats one plain request.
        inputs_per_cluster: Label this many inputs nearest each centre, in place of random ones.
        cluster_fields: Labels that clustering may read besides the inputs.
        encoder: The sentence-transformers model that clusters inputs and finds the nearest examples.
    """

    clusters: int | None = None
    prompts_per_cluster: int | None = None
    demonstrations: int = 5
    meta_prompt: Literal["varied", "paper"] = "varied"
    inputs_per_cluster: int | None = None
    cluster_fields: tuple[str, ...] = ()
    encoder: str = DEFAULT_ENCODER

    def __post_init__(self) -> None:
        for name in ("clusters", "prompts_per_cluster", "demonstrations", "inputs_per_cluster"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.meta_prompt not in ("varied", "paper"):
            raise APSError(f"meta_prompt must be 'varied' or 'paper', not {self.meta_prompt!r}.")

    def texts(self, examples: Sequence[dspy.Example], view: InputView) -> list[str]:
        """What clustering reads."""
        return [
            as_text([view.text(inputs_of(example)), *(example.get(name) for name in self.cluster_fields)])
            for example in examples[:MAX_CLUSTERED]
        ]

    def count_clusters(self, texts: Sequence[str], prompts: int, most_prompts: int) -> int:
        """One for each kind of input, as far as the caps allow. Inputs of one kind still get a few.

        `prompts` is how many would be written for inputs of one kind, and `most_prompts` is the caps' limit.
        """
        if self.clusters:
            return cluster_count(self.clusters, texts)
        usual = min(ceil(prompts / (self.prompts_per_cluster or 2)), MAX_CLUSTERS)
        most = min(most_prompts // (self.prompts_per_cluster or 1), MAX_CLUSTERS)
        return cluster_count(max(usual, count_kinds(texts, most, self.encoder)), texts)

    def count_prompts(self, clusters: int, prompts: int) -> int:
        """The usual number of `prompts`, and at least one for each cluster."""
        return clusters * self.prompts_per_cluster if self.prompts_per_cluster else max(prompts, clusters)

    def requests_per_prompt(self, task: TaskDescription) -> int:
        """Each predictor that only prepares the answer gets a text of its own."""
        return 1 if self.meta_prompt == "paper" else len(task.earlier_steps) + int(task.answer_takes_prompt)

    def sample(
        self,
        examples: Sequence[dspy.Example],
        view: InputView,
        task: TaskDescription,
        *,
        group_ids: Sequence[str],
        clusters: int,
        for_writer: bool,
        seed: int,
    ) -> Sample:
        """Cluster the examples. They come shuffled, so the first of them are a random sample.

        Examples with the same entry in `group_ids` are near duplicates.
        """
        if not for_writer and not self.inputs_per_cluster:
            return Sample([], list(examples))
        groups = cluster(self.texts(examples, view), clusters, self.encoder, seed)
        answers = [task.gold(example) for example in examples[:MAX_CLUSTERED]]
        shown = (
            [self._demonstrations(group, answers, group_ids, seed) for group in groups] if for_writer else []
        )
        order = self._labelling_order(groups, {i for group in shown for i in group}, len(examples))
        return Sample([[examples[i] for i in group] for group in shown], [examples[i] for i in order])

    def requests(
        self, sample: Sample, task: TaskDescription, approaches: Iterable[Approach]
    ) -> list[PromptRequest]:
        """One for each of `approaches`. The clusters take turns."""
        return [
            self._request(shown, task, approach)
            for shown, approach in zip(cycle(sample.demonstrations), approaches)
        ]

    def _request(
        self, shown: Sequence[dspy.Example], task: TaskDescription, approach: Approach
    ) -> PromptRequest:
        if self.meta_prompt == "paper":
            return PromptRequest(meta_prompt(shown, task))
        steps = {name: step_meta_prompt(shown, task, step) for name, step in task.earlier_steps.items()}
        if not task.answer_takes_prompt:  # The last step's text takes the place of the answer's.
            return PromptRequest(steps.popitem()[1], steps=steps)
        return PromptRequest(detailed_meta_prompt(shown, task, approach.wish), approach.ending, steps)

    def _demonstrations(
        self, group: list[int], answers: Sequence[str], group_ids: Sequence[str], seed: int
    ) -> list[int]:
        """Random members, sparing the inputs that the report will need."""
        members = random.Random(seed).sample(group, len(group))
        if self.meta_prompt == "varied":
            members = spread_over_labels(members, [answers[i] for i in members])
        if self.inputs_per_cluster:
            central = set(group[: self.inputs_per_cluster])
            return sorted(members, key=central.__contains__)[: self.demonstrations]
        # The report can't score a shown input in any wording, so each is shown once, and a third at most.
        firsts = {group_ids[i]: i for i in reversed(members)}
        distinct = [i for i in members if firsts[group_ids[i]] == i]
        return distinct[: min(self.demonstrations, max(len(distinct) // 3, 2))]

    def _labelling_order(self, groups: list[list[int]], seen: set[int], count: int) -> list[int]:
        """A few inputs of each cluster come first, and those that the writer has `seen` last."""
        if self.inputs_per_cluster:
            # Taking turns keeps the clusters even if the cap comes early. Small ones leave room for others.
            turns = [i for turn in zip_longest(*groups) for i in turn if i is not None]
            return turns[: len(groups) * self.inputs_per_cluster]
        first = {i for group in groups for i in sorted(set(group) - seen)[:FIRST_INPUTS_PER_CLUSTER]}
        return sorted(range(count), key=lambda i: (i in seen, i not in first))
