"""From an outcome table to a decision: which prompts to ask for an input, and which answer to return."""

from aps_dspy.selection.cascade import Cascade
from aps_dspy.selection.policy import Policy, Ranked
from aps_dspy.selection.replay import Replay, replay
from aps_dspy.selection.strategy import Strategy

__all__ = ["Policy", "Cascade", "Ranked", "Replay", "Strategy", "replay"]
