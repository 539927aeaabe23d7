"""Which examples ask the same question."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import dspy

from aps_dspy.base.storage import digest
from aps_dspy.inputs.near_duplicates import duplicate_groups
from aps_dspy.inputs.text import id_of, input_id, input_text, inputs_of, labels_of


class InputGroups:
    """Sorts examples into groups of near duplicates, by the whole of their inputs and their gold answers.

    `outputs` are the program's, which tell an example's answer from labels such as an id.
    """

    def __init__(self, examples: Sequence[dspy.Example] = (), outputs: Collection[str] = ()) -> None:
        inputs = list(map(inputs_of, examples))
        ids, texts = list(map(id_of, inputs)), list(map(input_text, inputs))
        # Hashing is slow and asked for often. Holding the examples keeps their ids from being reused.
        self._examples, self._ids = list(examples), dict(zip(map(id, examples), ids, strict=True))
        # Examples with no labels are not known to agree.
        answers = [repr(_gold(e, outputs) or name) for e, name in zip(examples, ids, strict=True)]
        members = defaultdict(set)
        for name, number in zip(ids, duplicate_groups(texts, ids, answers), strict=True):
            members[number].add(name)
        self._twins = {name: group for group in map(frozenset, members.values()) for name in group}

    def input_id(self, example: dspy.Example) -> str:
        return self._ids.get(id(example)) or input_id(example)

    def twins(self, example: dspy.Example) -> frozenset[str]:
        """The ids of the example's input and of its near duplicates."""
        name = self.input_id(example)
        return self._twins.get(name) or frozenset([name])

    def group_id(self, example: dspy.Example) -> str:
        return min(self.twins(example))

    def shuffled(self, examples: Sequence[dspy.Example], seed: int) -> list[dspy.Example]:
        """One example of each group at random, then the other wordings. Exact repeats are left out.

        The order follows from each example alone, so new examples leave the others' order as it was.
        """
        by_input = defaultdict(list)
        for example in examples:
            by_input[self.input_id(example)].append(example)
        firsts: dict[str, dspy.Example] = {}
        others = []
        for name in sorted(by_input, key=lambda name: digest(seed, name)):
            for example in _with_distinct_labels(by_input[name]):
                if firsts.setdefault(self.group_id(example), example) is not example:
                    others.append(example)
        return [*firsts.values(), *others]


def _gold(example: dspy.Example, outputs: Collection[str]) -> list[Any]:
    labels = labels_of(example)
    names = labels.keys() & {"answer", *outputs} or labels.keys()
    return [(name, labels[name]) for name in sorted(names)]


def _with_distinct_labels(repeats: list[dspy.Example]) -> list[dspy.Example]:
    if len(repeats) == 1:
        return repeats
    by_labels = {digest(example.labels().toDict()): example for example in repeats}
    return [by_labels[labels] for labels in sorted(by_labels)]
