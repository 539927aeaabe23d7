"""Learn from the table which prompts to ask, in what order, and when to stop."""

import numpy as np
from numpy.typing import NDArray

from aps_dspy.base.values import Floats, Matrix
from aps_dspy.evaluators.fixed import fill
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.learn_trust import CALL_PRICE, learn_trust
from aps_dspy.selection.majority import Majority
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.replay import replay

FREE_TEXT_AGREEMENT = 0.03
MIN_DISAGREEMENTS = 40  # With fewer inputs to learn trust from, a lead of two does as well.


def can_vote(table: OutcomeTable) -> bool:
    """False for free text, where two prompts almost never give the same answer."""
    answered = np.array([[answer is not None for answer in row] for row in table.answers]).sum(axis=1)
    return _agreements(table).sum() - answered.sum() > FREE_TEXT_AGREEMENT * (answered * (answered - 1)).sum()


def with_order(policy: Policy, table: OutcomeTable) -> Policy:
    """Two prompts that err alike add little to each other, so the second is asked later."""
    scores = fill(table.scores)
    overlap = np.einsum("ijk,ij->jk", _agreements(table), scores.max() - scores) / len(scores)
    return policy.model_copy(update={"overlap": Matrix.of(overlap), "rule": Majority(lead=2)})


def with_trust(policy: Policy, table: OutcomeTable, held_out: Floats) -> Policy:
    """The learned rule, if it earns more for its calls than the policy's own."""
    cascades = policy.cascades_on(held_out)
    answers = [
        [row[prompt] for prompt in cascade.order]
        for cascade, row in zip(cascades, table.answers, strict=True)
    ]
    if sum(len(set(votes) - {None}) > 1 for votes in answers) < MIN_DISAGREEMENTS:
        return policy
    scores = fill(table.scores)
    low, span = scores.min(), np.ptp(scores)
    quality = np.take_along_axis(
        (scores - low) / span, np.array([cascade.order for cascade in cascades]), axis=1
    )
    rule = learn_trust(answers, np.array([cascade.scores for cascade in cascades]) / span, quality)
    weights = (
        *rule.weights[:4],
        rule.weights[4] / span,
        rule.weights[5],
    )  # It will be given unscaled scores.
    learned = policy.model_copy(update={"rule": rule.model_copy(update={"weights": weights})})

    def earnings(candidate: Policy) -> float:
        cascades = candidate.cascades_on(held_out)
        earned = np.nanmean(replay(cascades, table).scores) / span
        return float(earned - CALL_PRICE * np.mean([len(cascade.answers) for cascade in cascades]))

    return max(policy, learned, key=earnings)


def votes_hurt(policy: Policy, table: OutcomeTable, held_out: Floats) -> bool:
    """Whether the vote loses to its first prompt by a standard error, as when a specialist is outvoted."""
    first = table.scores[np.arange(len(held_out)), held_out.argmax(axis=1)]
    gains = np.nan_to_num(replay(policy.cascades_on(held_out), table).scores - first)
    return bool(gains.sum() < -np.linalg.norm(gains))


def _agreements(table: OutcomeTable) -> NDArray[np.bool_]:
    """Inputs by prompts by prompts."""
    ids = np.array([[-1 if answer is None else row.index(answer) for answer in row] for row in table.answers])
    return (ids[:, :, None] == ids[:, None, :]) & (ids[:, :, None] >= 0)
