"""A small and a large real model under one budget, beside each alone. Run it again to resume."""

from pathlib import Path

import cyclopts
import dspy

from aps_dspy import APS, Comparison, PlainAdapter, baselines, text_match
from benchmarks import DATA, RESULTS, read_examples
from benchmarks.models import LARGE, SMALL, model_named

SMALL_PRICE, LARGE_PRICE = (0.36, 0.36), (1.7, 1.7)  # A dollar for a million tokens and a billion parameters.
SHOWN_EXAMPLES = 4
REPLY_TOKENS = 32


def main(
    *,
    small: str = SMALL,
    large: str = LARGE,
    small_address: str | None = None,
    large_address: str | None = None,
    train: int = 120,
    limit: int = 100,
    budget: float = 0.5,
    data: Path = DATA / "tasks" / "induction-mix",
    run_dir: Path = Path("aps-runs/cascade"),
    output: Path = RESULTS,
) -> None:
    """Both models are shown each input's nearest examples, without which neither follows the task."""
    small_lm = model_named(small, small_address, REPLY_TOKENS)
    large_lm = model_named(large, large_address, REPLY_TOKENS)
    trainset = read_examples(data / "train.jsonl", question="question", answer="answer")
    testset = read_examples(data / "test.jsonl", question="question", answer="answer")[:limit]
    shared = {"metric": text_match, "prices": {small_lm.model: SMALL_PRICE, large_lm.model: LARGE_PRICE}}
    cascade = APS(**shared, prompts=[], models={"large": large_lm}, budget=budget, k=2, max_calls=2 * train)

    with dspy.context(lm=small_lm, adapter=PlainAdapter(), num_threads=8):
        nearest = baselines.NearestExamples(metric=text_match, count=SHOWN_EXAMPLES)
        signature = dspy.Signature("question -> answer", "Reply with the output for the input.")
        student = nearest.compile(dspy.Predict(signature), trainset=trainset)
        on_large = student.deepcopy()
        on_large.set_lm(large_lm)
        methods = {"APS": cascade, "small": baselines.Original(**shared), "large": on_large}
        comparison = Comparison(methods=methods, **shared, run_dir=run_dir, progress=print)
        results = comparison.run(student, trainset=trainset, testset=testset)
    print(results)
    results.without_text().save(output / "cascade.json")


if __name__ == "__main__":
    cyclopts.run(main)
