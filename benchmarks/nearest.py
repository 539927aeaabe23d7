"""How long it takes to find an input's examples among 10,000, once the encoder has read the input.

Run `python -m benchmarks.nearest`. It calls no LM.
"""

import time

import dspy

from aps_dspy import text_match
from aps_dspy.baselines import NearestExamples

STORED = 10_000
QUERIES = 200


def milliseconds_per_input(stored: int = STORED) -> float:
    """Processor time, so that other work on the machine doesn't count."""
    trainset = [{"question": f"Order {n}", "answer": f"Shelf {n % 50}"} for n in range(stored)]
    program = NearestExamples(metric=text_match).compile(
        dspy.Predict("question -> answer"), trainset=trainset
    )
    bindings, (variant,) = program.bindings, program.variants

    def find_all() -> float:
        start = time.process_time()
        for n in range(QUERIES):
            with bindings.applying(variant, {"question": f"Where is parcel {n}?"}):
                pass
        return 1000 * (time.process_time() - start) / QUERIES

    find_all()  # The encoder's vectors are remembered, so the second pass leaves its time out.
    return find_all()


if __name__ == "__main__":
    print(f"Finding the 8 nearest of {STORED:,} examples takes {milliseconds_per_input():.1f} ms.")
