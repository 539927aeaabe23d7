"""A selector with the variants that a test chooses, and no compile."""

from aps_dspy import Outcome, OutcomeTable, PromptSelector
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.selection import Policy
from aps_dspy.variants.demo_pool import Demo, DemoPool
from tests.fakes import aps, examples, formatted, student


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


VOTERS = [f"Voter {n}." for n in range(5)]


def voting(engine, replies, program=None, **settings):
    """A selector that ranks the voters in order, and a model in which each gives its reply."""
    k = len(replies)
    rows = [[Outcome(float(j <= i % k), answer="same") for j in range(k)] for i in range(20)]
    table = OutcomeTable(["an input"] * 20, VOTERS[:k], rows)

    def reply(text):
        given = next(given for voter, given in zip(VOTERS, replies, strict=False) if voter in text)
        if isinstance(given, Exception):
            raise given
        return formatted(text, given() if callable(given) else given)

    engine.reply = reply
    return aps(**{"k": k, "voting": "majority"} | settings).fit(program or student(), table)
