"""The paper's Algorithm 1, and the order in which inputs are labelled."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import ceil
from typing import Literal, NamedTuple

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.inputs.clusters import MAX_CLUSTERED, cluster, cluster_count, count_kinds
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.inputs.text import as_text, inputs_of
from aps_dspy.inputs.view import InputView
from aps_dspy.proposers.description import TaskDescription, spread_over_labels
from aps_dspy.proposers.generate import PromptRequest
from aps_dspy.proposers.meta_prompts import detailed_meta_prompt, meta_prompt, step_meta_prompt
from aps_dspy.proposers.styles import Style

MAX_CLUSTERS = 10
FIRST_OF_EACH = 2  # Inputs of each cluster that are labelled first, so that a specialist shows early.


class Layout(NamedTuple):
    """What the writer is asked, and which examples serve what."""

    requests: list[PromptRequest]
    shown: list[dspy.Example]  # The writer's demonstrations, which the report must not score.
    to_label: list[dspy.Example]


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
        """One for each kind of input, as far as the caps allow. Inputs of one kind still get a few."""
        if self.clusters:
            return cluster_count(self.clusters, texts)
        usual = min(ceil(prompts / (self.prompts_per_cluster or 2)), MAX_CLUSTERS)
        most = min(most_prompts // (self.prompts_per_cluster or 1), MAX_CLUSTERS)
        return cluster_count(max(usual, count_kinds(texts, most, self.encoder)), texts)

    def count_prompts(self, clusters: int, prompts: int) -> int:
        return clusters * self.prompts_per_cluster if self.prompts_per_cluster else max(prompts, clusters)

    def lay_out(
        self,
        examples: Sequence[dspy.Example],
        texts: Sequence[str],
        task: TaskDescription,
        styles: Sequence[Style],
        *,
        clusters: int,
        prompts: int,
        seed: int,
    ) -> Layout:
        """`examples` come shuffled, so the first of them are a random sample."""
        if not prompts and not self.inputs_per_cluster:
            return Layout([], [], list(examples))
        groups = cluster(texts, clusters, self.encoder, seed)
        golds = [task.gold(example) for example in examples[: len(texts)]]
        shown = [self._demonstrations(group, golds, seed) if prompts else [] for group in groups]
        requests = []
        for number in range(prompts):
            # Each cluster's first prompt just states its task. The others take the styles in turn.
            later = number - len(groups)
            style = styles[0] if later < 0 else styles[1 + later % (len(styles) - 1)]
            requests.append(self._request([examples[i] for i in shown[number % len(groups)]], task, style))
        seen = {i for group in shown for i in group}
        order = self._labelling_order(groups, seen, len(examples))
        return Layout(requests, [examples[i] for i in sorted(seen)], [examples[i] for i in order])

    def _request(self, shown: Sequence[dspy.Example], task: TaskDescription, style: Style) -> PromptRequest:
        if self.meta_prompt == "paper":
            return PromptRequest(meta_prompt(shown, task))
        steps = {name: step_meta_prompt(shown, task, step) for name, step in task.earlier_steps.items()}
        return PromptRequest(detailed_meta_prompt(shown, task, style.wish), style.ending, steps)

    def _demonstrations(self, group: list[int], golds: Sequence[str], seed: int) -> list[int]:
        """Random members, sparing the inputs that the report will need."""
        members = random.Random(seed).sample(group, len(group))
        if self.meta_prompt == "varied":
            members = spread_over_labels(members, [golds[i] for i in members])
        if self.inputs_per_cluster:
            central = set(group[: self.inputs_per_cluster])
            return sorted(members, key=central.__contains__)[: self.demonstrations]
        return members[: min(self.demonstrations, max(len(group) // 3, 2))]

    def _labelling_order(self, groups: list[list[int]], seen: set[int], count: int) -> list[int]:
        if self.inputs_per_cluster:
            # Taking turns keeps the clusters even if the cap comes early. Small ones leave room for others.
            turns = [i for turn in zip_longest(*groups) for i in turn if i is not None]
            return turns[: len(groups) * self.inputs_per_cluster]
        first = {i for group in groups for i in sorted(set(group) - seen)[:FIRST_OF_EACH]}
        return sorted(range(count), key=lambda i: (i in seen, i not in first))
