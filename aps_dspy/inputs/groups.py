"""Which examples ask the same question."""

from collections import defaultdict
from collections.abc import Sequence

import dspy

from aps_dspy.base.storage import digest
from aps_dspy.inputs.near_duplicates import duplicate_groups
from aps_dspy.inputs.text import input_id, input_text, inputs_of


class InputGroups:
    """Sorts examples into groups of near duplicates, by the whole of their inputs."""

    def __init__(self, examples: Sequence[dspy.Example] = ()) -> None:
        ids = [input_id(example) for example in examples]
        texts = [input_text(inputs_of(example)) for example in examples]
        members = defaultdict(set)
        for name, number in zip(ids, duplicate_groups(texts, ids), strict=True):
            members[number].add(name)
        self._twins = {name: group for group in map(frozenset, members.values()) for name in group}

    def twins(self, example: dspy.Example) -> frozenset[str]:
        """The ids of the example's input and of its near duplicates."""
        name = input_id(example)
        return self._twins.get(name) or frozenset([name])

    def group_id(self, example: dspy.Example) -> str:
        return min(self.twins(example))

    def distinct_first(self, examples: Sequence[dspy.Example]) -> list[dspy.Example]:
        """One example of each group, then the other wordings. An exact repeat adds nothing, so it goes."""
        firsts: dict[str, dspy.Example] = {}
        others = []
        for example in {(input_id(e), digest(e.labels().toDict())): e for e in examples}.values():
            if firsts.setdefault(self.group_id(example), example) is not example:
                others.append(example)
        return [*firsts.values(), *others]
