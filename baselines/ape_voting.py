"""APE with voting: its five best prompts answer every input, and the most common answer wins."""

from dataclasses import dataclass

from aps_dspy.baselines.ape import APE, VOTERS


@dataclass(kw_only=True, eq=False)
class APEVoting(APE):
    k: int = VOTERS
