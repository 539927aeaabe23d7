"""What a compiled program chooses among, and how each candidate did in training."""

import dspy
import numpy as np

from aps_dspy.comparison.records import HeatMap
from aps_dspy.evaluators import Distinct
from aps_dspy.inputs.clusters import cluster, cluster_count
from aps_dspy.inputs.encoder import clip
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.program.selector import PromptSelector
from aps_dspy.variants.student import own_instructions
from aps_dspy.variants.variant import ORIGINAL

HEAT_MAP_CLUSTERS = 8
EXAMPLE_CHARACTERS = 200


def candidates_in_words(program: dspy.Module, student: dspy.Module) -> list[str]:
    """One text for each variant or, for another optimizer's program, the instructions that it rewrote."""
    variants = program.variants if isinstance(program, PromptSelector) else (ORIGINAL,)
    if request := variants[0].prompt_request:
        return [f"Written for each input, on this request:\n{request}"]
    if len(variants) == 1:
        before = {"", *(own_instructions(predictor.signature) for predictor in student.predictors())}
        after = dict.fromkeys(own_instructions(predictor.signature) for predictor in program.predictors())
        if rewritten := [text for text in after if text not in before]:
            return rewritten
    return [variant.description for variant in variants]


def heat_map(table: OutcomeTable, encoder: str, seed: int) -> HeatMap:
    """Each variant's mean score in each cluster of the distinct inputs, over the cells that were run."""
    distinct = Distinct.of(table)
    scores = np.ma.masked_invalid(distinct.mean(table.scores))
    clusters = cluster(distinct.texts, cluster_count(HEAT_MAP_CLUSTERS, distinct.texts), encoder, seed)
    return HeatMap(
        sizes=list(map(len, clusters)),
        examples=[clip(distinct.texts[members[0]], EXAMPLE_CHARACTERS) for members in clusters],
        scores=[scores[members].mean(axis=0).tolist() for members in clusters],  # A masked mean becomes None.
    )
