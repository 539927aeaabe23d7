"""A program that was compiled beforehand, as a row of a comparison. It is only tested."""

from collections.abc import Sequence

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.view import inputs_of
from aps_dspy.labelling.cell import Metric
from aps_dspy.labelling.run_costs import RunCosts
from aps_dspy.program import answering
from aps_dspy.program.selector import PromptSelector
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Spend
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import prepare_as_it_is
from aps_dspy.variants.student import input_names


def plan_answers(
    name: str, program: dspy.Module, test: Sequence[dspy.Example], metric: Metric, prices: Prices
) -> tuple[Stage, RunCosts]:
    """What testing `program` will cost, and at which models and prices. It refuses one that can't run."""
    given = inputs_of(test[0])
    if absent := [field for field in input_names(program) if field not in given]:
        raise APSError(
            f"{name} takes the input {absent[0]!r}, and the test examples have {', '.join(given)}."
        )
    bindings = Bindings(prepare_as_it_is(program))
    if isinstance(program, PromptSelector):
        bindings, prices = program.bindings, {**program.selection.prices, **prices}
    # A module with no predictor leaves only the calls of the metric.
    scoring = RunCosts(Bindings(dspy.Module()), test, prices, metric=metric).runs("", len(test))
    stages = [*answering.estimate(program, test, prices).stages, scoring]
    return Stage.total(f"{name}: answer, at most", stages), RunCosts(bindings, test, prices, metric=metric)


def compile_spend(program: dspy.Module) -> Spend:
    """Only a selector knows what it cost."""
    return program.report.spend if isinstance(program, PromptSelector) and program.report else Spend()


def compiled_notes(program: dspy.Module, test: Sequence[dspy.Example]) -> list[str]:
    """What a reader should know before setting its score beside the others'."""
    notes = [
        "It was compiled beforehand and is tested once. Check that it did not learn from the test inputs."
    ]
    if isinstance(program, PromptSelector):
        notes += program.selection.origin.other_models(program.bindings)
    else:
        notes.append("What its compile cost is not known, and is not counted.")
    if own := sorted({predictor.lm.model for predictor in program.predictors() if predictor.lm}):
        notes.append(f"It calls a model of its own: {', '.join(own)}.")
    if seen := _tested_among_demos(program, test):
        notes.append(
            f"{seen} of the {len(test)} test inputs are among its examples, which flatters its score."
        )
    return notes


def _tested_among_demos(program: dspy.Module, test: Sequence[dspy.Example]) -> int:
    shown = [dict(demo.items()) for predictor in program.predictors() for demo in predictor.demos]
    if isinstance(program, PromptSelector):
        pools = program.bindings.demos.values()
        shown += [pool.fields_of(demo) for pool in pools for demo in pool.demos]
    fields = list(inputs_of(test[0]))
    demos = [dspy.Example(row).with_inputs(*fields) for row in shown if row.keys() >= set(fields)]
    if not demos:
        return 0
    groups = InputGroups([*demos, *test])
    known = set(map(groups.group_id, demos))
    return sum(groups.group_id(example) in known for example in test)
