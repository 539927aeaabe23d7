"""Steps that both ways of setting the price share: learning a vote, and calibrating the confidence."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.gaps import fill
from aps_dspy.selection.confidence import confidence_terms, learn_confidence
from aps_dspy.selection.learn_vote import learn_stopping, learn_weights
from aps_dspy.selection.logit import Weights
from aps_dspy.selection.majority import Majority
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.replay import Played
from aps_dspy.selection.training import Training, Trial
from aps_dspy.selection.votes import Votes, at
from aps_dspy.selection.weighted_vote import WeightedVote

LEAD = 2
CALIBRATION_FOLDS = 5


class Tuned(NamedTuple):
    """A policy that has no confidence yet."""

    policy: Policy
    trial: Trial  # On every training row, with the policy's own models.
    in_sample: bool  # The trial's scores are not held out: each row helped to choose its own order.


def with_rule(policy: Policy, rule: Majority | WeightedVote) -> Policy:
    """The policy with another stopping rule."""
    return policy.changed(voting=policy.voting.model_copy(update={"rule": rule}))


def counting(policy: Policy, k: int, training: Training, markups: tuple[float, ...] = ()) -> Policy:
    """Up to `k` variants that err differently vote, until one answer leads by two."""
    ordering = policy.ordering.model_copy(update={"overlap": training.overlap, "markups": markups})
    return with_rule(policy.changed(k=k, ordering=ordering), Majority(lead=LEAD))


def answer_weights(
    policies: Sequence[Policy], trial: Trial, least: int, unused: Collection[str] = ()
) -> Weights | None:
    """Weights that hold for the order of any of these policies.

    None if the voters disagree on fewer than `least` inputs.
    """
    plays = [trial.play(policy) for policy in policies]
    orders, votes = [played.order for played in plays], [played.votes for played in plays]
    disagreements = np.any([np.ptp(part.answers, axis=1) > 0 for part in votes], axis=0)
    if disagreements.sum() < least:
        return None
    quality = np.vstack([np.take_along_axis(trial.quality, order, axis=1) for order in orders])
    return learn_weights(Votes(*map(np.vstack, zip(*votes, strict=True))), quality, len(policies), unused)


def weighing(
    policy: Policy, weights: Weights, trial: Trial, call_charge: float = 0, unused: Collection[str] = ()
) -> Policy:
    """The policy with a weighted vote, which stops as its own price says."""
    return with_rule(policy, learn_stopping(trial.play(policy).votes, weights, call_charge, unused))


def without_unused_examples(tuned: Tuned) -> Tuned:
    """Leaves out the variants whose examples no training input gets, so that a file need not hold those."""
    policy = tuned.policy
    if not policy.shown_demos:
        return tuned
    played = tuned.trial.play(policy)
    placed = {*policy.ranking(tuned.trial.forecast, policy.k).order.ravel(), *played.returned}
    shown = [demos for j in placed if (demos := policy.variants[j].demos)]
    unused = {
        j
        for j, variant in enumerate(policy.variants)
        if variant.demos and not any(demos.covers(variant.demos) for demos in shown)
    }
    ordering = policy.ordering.model_copy(
        update={"left_out": tuple(sorted({*policy.ordering.left_out, *unused}))}
    )
    return tuned._replace(policy=policy.changed(ordering=ordering))


def calibrated(tuned: Tuned, training: Training) -> Policy:
    """The policy with a confidence, fitted to what its answers scored out of fold."""
    policy, trial = tuned.policy, tuned.trial.take(training.distinct.rows)
    quality = training.quality[training.distinct.rows]
    if tuned.in_sample:
        # The variant that did best on these rows looks better on them than it will on new ones.
        scores = training.score_range.span * _means_of_other_folds(quality, training.seed)
        trial = trial._replace(forecast=trial.forecast._replace(scores=scores))
    played = trial.play(policy)
    returned = np.where(played.known(quality), at(quality, played.returned), np.nan)
    return with_calibration(policy, calibration(played, returned))


def calibration(played: Played, quality: Floats) -> Weights:
    """The weights of a confidence. `quality` is each returned answer's, from 0 to 1, or NaN if unknown."""
    if not (known := ~np.isnan(quality)).any():
        return {"chance": 1.0}
    terms = confidence_terms(played.votes, played.decisions, played.decisions.last_steps)
    return learn_confidence({name: values[known] for name, values in terms.items()}, quality[known])


def with_calibration(policy: Policy, weights: Weights | None) -> Policy:
    """The policy with these weights for its confidence."""
    return policy.changed(voting=policy.voting.model_copy(update={"calibration": weights}))


def _means_of_other_folds(quality: Floats, seed: int) -> Floats:
    """Inputs by variants: each variant's mean over the folds that the input is not in."""
    folds = np.random.default_rng(seed).permutation(len(quality)) % CALIBRATION_FOLDS
    filled = fill(quality)
    others = folds[:, None] != np.arange(CALIBRATION_FOLDS)  # Inputs by folds.
    return (others.T @ filled / others.sum(axis=0).clip(1)[:, None])[folds]
