"""Methods to compare APS with. Each is a DSPy optimizer with APS's caps, run folder and file format."""

from aps_dspy.baselines.ape import APE
from aps_dspy.baselines.ape_voting import APEVoting
from aps_dspy.baselines.auto_cot import AutoCoT
from aps_dspy.baselines.controls import FixedVoting, Original, RandomPrompt, SelfConsistency
from aps_dspy.baselines.fixed_prompt import FixedPrompt
from aps_dspy.baselines.gepa import GEPA
from aps_dspy.baselines.miprov2 import MIPROv2
from aps_dspy.baselines.naive_prompt import NaivePrompt
from aps_dspy.baselines.nearest import KNNFewShot, NearestAnswer, NearestExamples
from aps_dspy.baselines.no_prompt import NoPrompt
from aps_dspy.baselines.opro import OPRO
from aps_dspy.baselines.peer import Peer

__all__ = [
    "APE",
    "GEPA",
    "OPRO",
    "APEVoting",
    "AutoCoT",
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
