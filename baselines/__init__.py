"""Methods to compare APS with. Each is a DSPy optimizer with APS's caps, run folder and file format."""

from aps_dspy.baselines.ape import APE, APEVoting
from aps_dspy.baselines.auto_cot import AutoCoT
from aps_dspy.baselines.dspy_optimizers import GEPA, MIPROv2
from aps_dspy.baselines.fixed_prompt import FixedPrompt, FixedVoting, RandomPrompt, SelfConsistency
from aps_dspy.baselines.nearest import CopyNearest, KNNFewShot, NearestAnswer, NearestExamples
from aps_dspy.baselines.opro import OPRO
from aps_dspy.baselines.peer import Peer
from aps_dspy.baselines.untrained import NaivePrompt, NoPrompt, Original

__all__ = [
    "APE",
    "GEPA",
    "OPRO",
    "APEVoting",
    "AutoCoT",
    "CopyNearest",
    "FixedPrompt",
    "FixedVoting",
    "KNNFewShot",
    "MIPROv2",
    "NaivePrompt",
    "NearestAnswer",
    "NearestExamples",
    "NoPrompt",
    "Original",
    "Peer",
    "RandomPrompt",
    "SelfConsistency",
]
