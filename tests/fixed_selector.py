"""A selector with the variants that a test chooses, and no compile."""

from aps_dspy import PromptSelector
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.selection import Policy
from aps_dspy.variants.demo_pool import Demo, DemoPool
from tests.fakes import examples


def selector_of(student, variants, k=1, **bound):
    """It asks `variants` in their order. One with demos shows some of six examples, all in one cluster."""
    program = PromptSelector(student, **bound)
    program.selection.policy = Policy.fixed(variants, k)
    if any(variant.demos for variant in program.variants):
        name, rows = student.named_predictors()[0][0], examples(6)
        demos = [Demo(input_id=row.question, steps={name: row.toDict()}) for row in rows]
        pool = DemoPool.of(demos, [row.question for row in rows], DEFAULT_ENCODER)
        program.selection.bindings = program.bindings.with_demos("labels", pool)
    return program
