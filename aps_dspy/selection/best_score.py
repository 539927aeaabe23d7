"""The policy when there is no budget: the best score, with cost deciding only between near equals."""

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators import FixedEvaluator, FixedScorer, Learned, best_fixed, informative
from aps_dspy.selection.costs import CostModel
from aps_dspy.selection.evidence import clearly_beats, grounds_to_replace, too_few_examples
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.training import Training, Trial
from aps_dspy.selection.tuning import Tuned, answer_weights, counting, weighing
from aps_dspy.selection.votes import at
from aps_dspy.selection.weighted_vote import FROM_EXPECTED
from aps_dspy.variants.variant import Variant

# A price is the share of the range of scores that the mean variant's cost is worth.
LEAST_PRICE = 0.0025
HIGHEST_UNASKED_PRICE = 0.03
VOTE_GAIN = 0.015  # A further vote of mean cost must be expected to add this much: for its cost and the wait.
MIN_DISAGREEMENTS = 40  # With fewer inputs to learn the weights from, a lead of two does as well.
HEAD_START = 1e-6

ONE_RANKING = "Choosing for each input did not beat the best fixed choice, so all inputs get one ranking."
ORIGINAL_FIRST = (
    "No candidate led the original by enough inputs to rule out luck, so the original comes first."
)
MORE_EXAMPLES = (
    "The inputs are too few to show that fewer examples do as well, so a larger set comes first. "
    "Give a budget to favour the cheaper."
)
VOTES_HURT = "Voting did worse than the best-ranked candidate alone, so each input gets one call."


def as_in_the_paper(training: Training) -> Tuned:
    """One call to the variant with the best score. Cost plays no part, and the original has no head start."""
    scorer = training.learned if _selection_pays(training) else FixedEvaluator().learn(training.table)
    free = np.zeros(len(training.table.variants))
    return Tuned(training.policy(scorer), training.trial(scorer, free, free), scorer.held_out is None)


def one_call(training: Training) -> Tuned:
    """One call to the variant with the best score less a small charge. The original has a head start."""
    table, original = training.table, training.table.original
    # With one model, the ranking doesn't depend on whether its price is known.
    unit = "tokens" if len(table.models) == 1 else training.unit
    costs = training.costs(unit).mean(axis=0) if unit else np.zeros(len(table.variants))
    # The fewer the inputs, the wider the gap that may be luck: the mean cost is worth one input's score.
    price = float(np.clip(1 / len(training.distinct.rows), LEAST_PRICE, HIGHEST_UNASKED_PRICE))

    scorer = training.learned
    if not (_selection_pays(training) and _selection_beats_original(training)):
        scorer = FixedEvaluator().learn(table)
    kept = False
    if isinstance(scorer.scorer, FixedScorer) and original is not None and original in training.selectable:
        kept = not grounds_to_replace(original, training.distinct.mean(training.quality), costs)
        scores = np.array(scorer.scorer.scores) * informative(table.scores).any()
        if kept:
            scores = _put_first(original, scores, price * training.score_range.span * costs)
        scorer = Learned(FixedScorer(scores=tuple(scores)), None)

    policy = training.policy(scorer).changed(costs=CostModel.constant(costs), price=price)
    if kept and best_fixed(table) != original:
        policy = policy.noted(ORIGINAL_FIRST)
    trial = training.trial(scorer, costs, costs)
    return Tuned(_with_enough_examples(policy, trial, training), trial, scorer.held_out is None and not kept)


def with_learned_vote(single: Tuned, k: int, training: Training) -> Tuned:
    """The vote among `k` variants that earns most, unless one call does clearly better."""
    trial, price = single.trial.take(training.complete_rows), single.policy.price
    call_charge = max(VOTE_GAIN - price * trial.costs.mean(), 0)
    policies = [counting(single.policy, k, training)]
    # Prompts score much alike, and on two of three recorded tables their expected scores only added noise.
    unused = {*FROM_EXPECTED, "later charge"} if all(map(is_prompt, training.table.variants)) else ()
    if weights := answer_weights(policies, trial, MIN_DISAGREEMENTS, unused):
        policies.append(weighing(policies[0], weights, trial, call_charge, unused))
    best = max(policies, key=lambda policy: trial.earnings(trial.play(policy), price, call_charge).mean())
    if _votes_hurt(best, trial):
        return single._replace(policy=single.policy.noted(VOTES_HURT))
    return single._replace(policy=best)


def is_prompt(variant: Variant) -> bool:
    """Whether it differs from the original by its prompt at most."""
    return not (variant.demos or variant.model or variant.program)


def _with_enough_examples(policy: Policy, trial: Trial, training: Training) -> Policy:
    """The policy, kept from opening with a smaller set of examples that may only have been lucky."""
    selectable = {j: training.table.variants[j] for j in training.selectable}
    unproven = too_few_examples(selectable, training.distinct.mean(training.quality))
    would_open = np.isin(policy.ranking(trial.forecast, 1).order, unproven).any()
    policy = policy.changed(ordering=policy.ordering.model_copy(update={"never_first": unproven}))
    return policy.noted(MORE_EXAMPLES) if would_open else policy


def _held_out_quality(training: Training, held_out: Floats) -> Floats:
    """For each distinct input, what the variant with the best held-out score earned."""
    order = training.policy(training.learned).ordering.rank(held_out, np.zeros(1), 1).order
    return training.distinct.mean(at(training.quality, order[:, 0]))


def _selection_pays(training: Training) -> bool:
    """Whether choosing for each input beats the best fixed variant, where held-out scores can tell."""
    if (held_out := training.learned.held_out) is None:
        return True
    fixed = training.distinct.mean(training.quality[:, best_fixed(training.table)])
    return bool(np.nansum(_held_out_quality(training, held_out) - fixed) > 0)


def _selection_beats_original(training: Training) -> bool:
    held_out, original = training.learned.held_out, training.table.original
    if held_out is None or original is None or original in training.left_out:
        return True
    own = training.distinct.mean(training.quality[:, original])
    return clearly_beats(_held_out_quality(training, held_out), own)


def _put_first(variant: int, scores: Floats, charges: Floats) -> Floats:
    """The scores, with one raised just enough to lead once the charges are taken off."""
    values, raised = scores - charges, scores.copy()
    if values.argmax() != variant:
        raised[variant] += values.max() - values[variant] + HEAD_START
    return raised


def _votes_hurt(policy: Policy, trial: Trial) -> bool:
    """Whether the vote loses to its first variant by a standard error, as when a specialist is outvoted."""
    played = trial.play(policy)
    gains = at(trial.quality, played.returned) - at(trial.quality, played.order[:, 0])
    return bool(gains.sum() < -np.linalg.norm(gains))
