"""The policy when there is no budget: the best score, with cost deciding only between near equals."""

from typing import NamedTuple

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators import FixedEvaluator, FixedScorer, Learned, best_fixed, variants_differ
from aps_dspy.selection.costs import CostModel
from aps_dspy.selection.evidence import clearly_beats, fewer_examples_suffice, grounds_to_replace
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
MORE_EXAMPLES = "The inputs are too few to prefer {fewer} to {more}, so the larger set comes first."
VOTES_HURT = "Voting did worse than the best-ranked candidate alone, so each input gets one call."


class Favourite(NamedTuple):
    """A variant that comes first in a fixed ranking whatever its score, and what the report says of that."""

    variant: int
    notes: tuple[str, ...]


def as_in_the_paper(training: Training) -> Tuned:
    """One call to the variant with the best score. Cost plays no part, and the original has no head start."""
    scorer = training.learned if _selection_pays(training) else FixedEvaluator().learn(training.table)
    free = np.zeros(len(training.table.variants))
    return Tuned(training.policy(scorer), training.trial(scorer, free, free), scorer.held_out is None)


def one_call(training: Training) -> Tuned:
    """One call to the variant with the best score less a small charge. The original has a head start."""
    table = training.table
    # With one model, the ranking doesn't depend on whether its price is known.
    unit = "tokens" if len(table.models) == 1 else training.unit
    costs = training.costs(unit).mean(axis=0) if unit else np.zeros(len(table.variants))
    # The fewer the inputs, the wider the gap that may be luck: the mean cost is worth one input's score.
    price = float(np.clip(1 / len(training.distinct.rows), LEAST_PRICE, HIGHEST_UNASKED_PRICE))

    scorer, favourite = training.learned, None
    if not (_selection_pays(training) and _selection_beats_original(training)):
        scorer = FixedEvaluator().learn(table)
    if isinstance(scorer.scorer, FixedScorer):
        scores = np.array(scorer.scorer.scores) * variants_differ(table.scores)
        charges = price * training.score_range.span * costs
        if favourite := _favourite(training, scores - charges, costs):
            scores = _put_first(favourite.variant, scores, charges)
        scorer = Learned(FixedScorer(scores=tuple(scores)), None)

    notes = favourite.notes if favourite else ()
    kept_original = favourite is not None and favourite.variant == table.original
    policy = training.policy(scorer).changed(costs=CostModel.constant(costs), price=price, notes=notes)
    return Tuned(policy, training.trial(scorer, costs, costs), scorer.held_out is None and not kept_original)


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


def _held_out_quality(training: Training, held_out: Floats) -> Floats:
    """For each distinct input, what the variant with the best held-out score earned."""
    order = training.policy(training.learned).ordering.rank(held_out, np.zeros(1), 1).order
    return training.distinct.mean(at(training.quality, order[:, 0]))


def _selection_pays(training: Training) -> bool:
    """Whether choosing for each input beats the best fixed variant, where held-out scores can tell."""
    if (held_out := training.learned.held_out) is None:
        return True
    fixed = training.distinct.mean(training.quality[:, best_fixed(training.table, training.barred)])
    return bool(np.nansum(_held_out_quality(training, held_out) - fixed) > 0)


def _selection_beats_original(training: Training) -> bool:
    original = training.table.original
    if original is None or original in training.left_out or (held_out := training.held_out) is None:
        return True
    own = training.distinct.mean(training.quality[:, original])
    return clearly_beats(_held_out_quality(training, held_out), own)


def _favourite(training: Training, values: Floats, costs: Floats) -> Favourite | None:
    """The original, or else a larger set of examples, where the leader in `values` has shown too little."""
    table, original = training.table, training.table.original
    quality = training.distinct.mean(training.quality)
    quality[:, list(training.barred)] = np.nan
    if original in training.selectable and not grounds_to_replace(original, quality, costs):
        return Favourite(
            original, (ORIGINAL_FIRST,) if best_fixed(table, training.barred) != original else ()
        )
    leader = max(training.selectable, key=lambda j: values[j])
    if (larger := _larger_set(leader, training, quality)) is None:
        return None
    note = MORE_EXAMPLES.format(more=table.variants[larger], fewer=table.variants[leader])
    return Favourite(larger, (note,))


def _larger_set(leader: int, training: Training, quality: Floats) -> int | None:
    """The best variant with more of the leader's examples that may have trailed it only by luck.

    That one must hold its place against the still larger sets in the same way.
    """
    variants, original = training.table.variants, training.table.original
    first, rivals = leader, training.selectable
    while rivals := [
        j
        for j in rivals
        if _shows_more(variants[j], variants[first])
        and not fewer_examples_suffice(quality[:, first], quality[:, j])
        and (original is None or clearly_beats(quality[:, j], quality[:, original]))
    ]:
        first = max(rivals, key=lambda j: np.nanmean(quality[:, j]))
    return None if first == leader else first


def _shows_more(variant: Variant, other: Variant) -> bool:
    """Whether it shows the same model more examples, chosen in the same way.

    Prompts are not compared: beside examples, a prompt's small lead is as likely to be luck.
    """
    if not (variant.demos and other.demos and variant.model == other.model):
        return False
    same_kind = (variant.demos.source, variant.demos.choice) == (other.demos.source, other.demos.choice)
    return same_kind and variant.demos.count > other.demos.count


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
