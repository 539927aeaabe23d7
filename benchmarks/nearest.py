"""How long it takes to find an input's examples among 10,000, once the encoder has read the input.

Run `python -m benchmarks.nearest`. It calls no LM.
"""

import time
from itertools import cycle

import dspy

from aps_dspy import text_match
from aps_dspy.baselines import NearestExamples
from aps_dspy.variants.demo_pool import DemoPool
from aps_dspy.variants.variant import Demos

STORED = 10_000
QUERIES = 200
# One topic in several forms, so that matching has to compare forms too.
FORMS = ("Order {}", "order #{} is late!", "Is order {} late?", "ORDER: {}, late")


def stored_examples() -> DemoPool:
    forms = zip(range(STORED), cycle(enumerate(FORMS)), strict=False)
    trainset = [{"question": form.format(n), "answer": f"Desk {desk}"} for n, (desk, form) in forms]
    student = dspy.Predict("question -> answer")
    return NearestExamples(metric=text_match).compile(student, trainset=trainset).bindings.demos["labels"]


def milliseconds_per_input(pool: DemoPool, wanted: Demos) -> float:
    """Processor time, so that other work on the machine doesn't count."""

    def find_all() -> float:
        start = time.process_time()
        for n in range(QUERIES):
            pool.choose(wanted, f"Where is order {n}?")
        return 1000 * (time.process_time() - start) / QUERIES

    find_all()  # The encoder's vectors are remembered, so the second pass leaves its time out.
    return find_all()


if __name__ == "__main__":
    examples = stored_examples()
    for demos in (Demos(count=8), Demos(count=8, choice="matched")):
        print(
            f"Finding {demos.name} among {STORED:,} takes {milliseconds_per_input(examples, demos):.1f} ms."
        )
