"""The paper's Algorithm 1, and the order in which inputs are labelled."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, NamedTuple

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.inputs.clusters import MAX_CLUSTERED, cluster, cluster_count
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.inputs.text import as_text, input_text, inputs_of
from aps_dspy.proposers.generate import PromptRequest
from aps_dspy.proposers.meta_prompts import PLAIN, STYLES, Style, TaskDescription, meta_prompt

MAX_CLUSTERS = 10


class Layout(NamedTuple):
    orders: list[PromptRequest]
    shown: list[dspy.Example]  # The generator's demonstrations, which the report must not score.
    to_label: list[dspy.Example]


@dataclass(frozen=True)
class Database:
    """How prompts are written. Counts left at None follow from the budget."""

    clusters: int | None = None
    prompts_per_cluster: int | None = None
    demonstrations: int = 5
    meta_prompt: Literal["varied", "paper"] = "varied"
    inputs_per_cluster: int | None = None  # Label the inputs nearest each centre, in place of random ones.
    cluster_fields: tuple[str, ...] = ()  # Labels that clustering may read besides the inputs.
    encoder: str = DEFAULT_ENCODER

    def __post_init__(self) -> None:
        for name in ("clusters", "prompts_per_cluster", "demonstrations", "inputs_per_cluster"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.meta_prompt not in ("varied", "paper"):
            raise APSError(f"meta_prompt must be 'varied' or 'paper', not {self.meta_prompt!r}.")

    def size(self, examples: Sequence[dspy.Example], affordable: int) -> tuple[int, int]:
        """The number of clusters and of prompts, given how many prompts the budget suits."""
        wanted = self.clusters or min(-(-affordable // (self.prompts_per_cluster or 2)), MAX_CLUSTERS)
        clusters = cluster_count(wanted, self._texts(examples))
        return clusters, clusters * self.prompts_per_cluster if self.prompts_per_cluster else max(
            affordable, clusters
        )

    def lay_out(
        self,
        examples: Sequence[dspy.Example],
        clusters: int,
        prompts: int,
        description: TaskDescription,
        seed: int,
    ) -> Layout:
        """`examples` come shuffled, so the first of them are a random sample."""
        if not prompts and not self.inputs_per_cluster:
            return Layout([], [], list(examples))
        groups = cluster(self._texts(examples), clusters, self.encoder, seed)
        demos = [self._demonstrations(group, seed) if prompts else [] for group in groups]
        orders = []
        for number in range(prompts):
            style = self._style(number - len(groups))
            shown = [examples[i] for i in demos[number % len(groups)]]
            orders.append(PromptRequest(meta_prompt(shown, description, style), style.ending))
        seen = {i for group in demos for i in group}
        if self.inputs_per_cluster:
            # Taking turns keeps the clusters even if the cap comes early. Small ones leave room for others.
            turns = [i for turn in zip_longest(*groups) for i in turn if i is not None]
            order = turns[: clusters * self.inputs_per_cluster]
        else:
            order = sorted(range(len(examples)), key=seen.__contains__)
        return Layout(orders, [examples[i] for i in sorted(seen)], [examples[i] for i in order])

    def _style(self, number: int) -> Style:
        """Each cluster's first prompt just states its task."""
        return PLAIN if self.meta_prompt == "paper" or number < 0 else STYLES[number % len(STYLES)]

    def _demonstrations(self, group: list[int], seed: int) -> list[int]:
        """Random members, sparing the inputs that the report will need."""
        shuffled = random.Random(seed).sample(group, len(group))
        if self.inputs_per_cluster:
            central = set(group[: self.inputs_per_cluster])
            return sorted(shuffled, key=central.__contains__)[: self.demonstrations]
        return shuffled[: min(self.demonstrations, max(len(group) // 3, 2))]

    def _texts(self, examples: Sequence[dspy.Example]) -> list[str]:
        return [
            as_text([input_text(inputs_of(example)), *(example.get(name) for name in self.cluster_fields)])
            for example in examples[:MAX_CLUSTERED]
        ]
