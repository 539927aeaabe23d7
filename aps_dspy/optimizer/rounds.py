"""APS's labelling: a first round for every candidate, a second for new ones, and the rest for those left."""

from collections.abc import Sequence

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.labelling.racing import Race
from aps_dspy.optimizer.candidates import Proposer
from aps_dspy.variants.variant import Variant

CHECKPOINTS = (0.5, 0.75)  # Shares of the planned inputs at which the candidates are judged again.
MIN_FRUITLESS_INPUTS = 15


def label_in_rounds(
    proposer: Proposer, variants: Sequence[Variant], examples: Sequence[dspy.Example]
) -> Race:
    plan, runner = proposer.plan, proposer.runner
    # Under a dollar cap the plan rests on guessed lengths of reply, so the cap itself decides.
    race = Race(
        runner,
        proposer.bindings,
        examples,
        plan.task.costs,
        None if plan.caps.dollars else plan.labelling.calls,
    )
    cells = race.start(variants, plan.first_inputs, keep=plan.second_round > 0)
    if not cells:
        raise APSError("The cap was reached before one input had been run under every candidate. Raise it.")
    if not plan.in_rounds or runner.nothing_scored:
        return race

    def drop_hopeless() -> None:
        # Under a budget a weak candidate may earn its place by being cheap.
        proposed = [v for v in race.running if v not in plan.given and not v.model]
        race.drop_hopeless([] if plan.has_budget else proposed)

    later = proposer.second_round(race.table, examples, cells)
    race.bindings = proposer.bindings
    drop_hopeless()
    race.enter(later)
    for share in CHECKPOINTS:
        drop_hopeless()
        race.advance(int(share * plan.inputs))
        if runner.nothing_scored_so_far and race.rows >= MIN_FRUITLESS_INPUTS:
            return race  # The inputs that are left could not show a gain either.
        # A written prompt has met its own cluster by now. What the user's candidates suit is unknown.
        race.recall_specialists([variant for variant in race.dropped if variant in plan.given])
    race.advance(len(examples))
    return race
