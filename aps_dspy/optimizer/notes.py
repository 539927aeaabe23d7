"""What the report says about how a compile went."""

from collections.abc import Collection, Iterator

from aps_dspy.labelling.racing import Race
from aps_dspy.labelling.score_check import CHECK_THE_METRIC
from aps_dspy.optimizer.plan import Plan
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection import Policy
from aps_dspy.selection.evidence import seldom_run
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import Variant

PLAN_TOLERANCE = 0.9  # Labelling fewer than this share of the planned inputs is worth a word.


def labelling_notes(plan: Plan, race: Race, calls: int) -> Iterator[str]:
    """`calls` is what labelling took, the metric's own calls and retries included."""
    if no_examples := None if race.bindings.demos else plan.proposals.why_no_examples:
        yield no_examples
    if nothing_scored := race.runner.nothing_scored_so_far:
        advice = "With no example, the model may not know what to write." if no_examples else CHECK_THE_METRIC
        yield nothing_scored.replace(CHECK_THE_METRIC, advice, 1)
        return
    if dropped := race.dropped:
        yield f"Dropped as hopeless after their first inputs: {', '.join(v.name for v in dropped)}."
    if race.rows < PLAN_TOLERANCE * plan.input_count and len(race.running) > 1:
        planned = plan.labelling.calls / plan.input_count / len(plan.stand_ins)
        taken = calls / race.table.was_run.sum()
        reason = "Runs cost more than was planned"
        if taken * PLAN_TOLERANCE > planned:
            reason = f"A run took {taken:.1f} calls where {planned:.1f} were planned"
        yield f"{reason}, so the cap paid for {race.rows} of the {plan.input_count} planned inputs."


def left_out_notes(table: OutcomeTable, dropped: Collection[Variant] = ()) -> Iterator[str]:
    """`dropped` have been named already."""
    left_out = [table.variants[j] for j in seldom_run(table)]
    if names := [variant.name for variant in left_out if variant not in dropped]:
        yield f"Left out of selection, for having too few scores: {', '.join(names)}."


def validation_notes(plan: Plan, validation: OutcomeTable | None) -> Iterator[str]:
    """Says so if only a part of the validation set was run."""
    used, given = len(validation.inputs) if validation else 0, len(plan.task.valset)
    if used < given:
        yield (
            f"{used} of the {given} validation inputs were run. "
            "The others are also in the training set, or did not fit the cap."
        )


def example_notes(bindings: Bindings, policy: Policy) -> Iterator[str]:
    """Says how much training text the selector carries with it."""
    pools = bindings.keeping_only(policy.shown_demos).demos.values()
    if held := {demo.input_id for pool in pools for demo in pool.demos if demo.steps}:
        yield (
            f"The selector's file holds {len(held):,} training examples, and a variant that shows examples "
            "sends some of them to the model with each input. demos=False keeps them out."
        )
