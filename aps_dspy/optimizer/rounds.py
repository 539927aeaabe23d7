"""APS's labelling: a first round for every candidate, a second for new ones, and the rest for those left."""

from collections.abc import Sequence

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.labelling.racing import Race
from aps_dspy.optimizer.proposals import Proposals
from aps_dspy.optimizer.proposer import Proposer
from aps_dspy.variants.variant import Variant

CHECKPOINTS = (0.5, 0.75)  # Shares of the planned inputs at which the candidates are judged again.
MIN_FRUITLESS_INPUTS = 20  # If nothing has scored on this many by a checkpoint, labelling ends there.


def label_in_rounds(
    proposer: Proposer, variants: Sequence[Variant], examples: Sequence[dspy.Example]
) -> Race:
    """Run the first round's `variants`, and those that `proposer` adds, on `examples` in their order."""
    plan, proposals, runner = proposer.plan, proposer.proposals, proposer.runner
    # Under a dollar cap the plan rests on guessed lengths of reply, so the cap itself decides.
    planned_calls = None if plan.caps.dollars else plan.labelling.calls
    race = Race(runner, proposer.bindings, examples, plan.task.costs, planned_calls)
    cells = race.start(variants, plan.first_round_inputs, keep=bool(proposals.second_round_stand_ins))
    if not cells:
        raise APSError("The cap was reached before one input had been run under every candidate. Raise it.")
    if not proposals.in_rounds:
        return race

    later = (
        proposer.last_resort()
        if runner.nothing_scored
        else proposer.second_round(race.table, examples, cells)
    )
    race.bindings = proposer.bindings
    _drop_hopeless(race, proposals)
    race.enter(later)
    if runner.nothing_scored:
        return race

    for share in CHECKPOINTS:
        _drop_hopeless(race, proposals)
        race.advance(int(share * plan.input_count))
        if runner.nothing_scored_so_far and race.rows >= MIN_FRUITLESS_INPUTS:
            return race  # The inputs that are left could not show a gain either.
        # A written prompt has met its own cluster by now. What the user's candidates suit is unknown.
        race.recall_specialists([variant for variant in race.dropped if variant in proposals.given])
    race.advance(len(examples))
    return race


def _drop_hopeless(race: Race, proposals: Proposals) -> None:
    """Only our own prompts and examples go for being outclassed, and only if their cost can't save them."""
    ours = [variant for variant in race.running if variant not in proposals.given and not variant.model]
    race.drop_hopeless(may_be_outclassed=[] if proposals.has_budget else ours)
