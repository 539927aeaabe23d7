"""The parts of a stored comparison."""

from aps_dspy.base.values import Frozen
from aps_dspy.outcomes.outcome import Outcome
from aps_dspy.spending.spend import Spend


class Item(Frozen):
    """One test example. Its text is None in results that were made fit for publishing."""

    id: str
    input: str | None = None
    gold: str | None = None
    group: int | None = None  # Repeats and near duplicates share one. With None, the text decides.


class HeatMap(Frozen):
    """The mean training score of each candidate in each cluster of inputs."""

    sizes: list[int]
    examples: list[str]  # The input nearest each centre.
    scores: list[list[float | None]]  # Clusters by candidates; None where no such cell was run.


class Trial(Frozen):
    """One method under one seed. `outcomes` and `replies` follow the order of the items."""

    method: str
    seed: int
    compile: Spend
    answering: Spend | None = None  # For all the test items. Version 1 did not keep it.
    verdict: str | None = None
    notes: list[str] = []
    prompts: list[str] = []  # The candidates, in words.
    demos: int = 0
    heat_map: HeatMap | None = None
    outcomes: list[Outcome]
    replies: list[str] = []
