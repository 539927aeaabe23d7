"""The parts of a stored comparison."""

from aps_dspy.base.values import Frozen
from aps_dspy.outcomes.table import Outcome
from aps_dspy.spending.spend import Spend


class Item(Frozen):
    id: str
    input: str | None = None
    gold: str | None = None


class HeatMap(Frozen):
    """The mean training score of each prompt in each cluster of inputs."""

    sizes: list[int]
    examples: list[str]  # The input nearest each centre.
    scores: list[list[float]]


class Trial(Frozen):
    """One method under one seed. `outcomes` and `replies` follow the order of the items."""

    method: str
    seed: int
    compile: Spend
    verdict: str | None = None
    notes: list[str] = []
    prompts: list[str] = []
    demos: int = 0
    heat_map: HeatMap | None = None
    outcomes: list[Outcome]
    replies: list[str] = []
