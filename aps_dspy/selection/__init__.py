"""From an outcome table to a decision: which variants to ask for an input, and which answer to return.

`Strategy` holds the settings. It learns what to expect of each variant (`Training`), and fits a `Policy` to
that (`Fitter`). The policy gives each live input a `Cascade`, and `replay` runs it on recorded outcomes.
"""

from aps_dspy.selection.cascade import Cascade
from aps_dspy.selection.policy import Policy, Ranked
from aps_dspy.selection.replay import Replay, replay
from aps_dspy.selection.strategy import Strategy
from aps_dspy.selection.training import Training

__all__ = ["Cascade", "Policy", "Ranked", "Replay", "Strategy", "Training", "replay"]
