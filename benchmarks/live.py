"""Default APS beside other optimizers on three public tasks, with a real model. Run it again to resume."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import cyclopts
import dspy
from tabulate import tabulate

from aps_dspy import APS, Comparison, PlainAdapter, Results, baselines, text_match
from benchmarks import DATA, RESULTS, publish, read_lines
from benchmarks.models import SMALL, model_named

MAX_CALLS = 300
REPLY_TOKENS = 32
WRITER_TOKENS = 200
APS_SEEDS = (0, 1, 2)

METHODS: dict[str, Callable[..., Any]] = {
    "APS": APS,
    "8 nearest examples": baselines.NearestExamples,
    "KNNFewShot": baselines.KNNFewShot,
    "MIPROv2": baselines.MIPROv2,
    "GEPA": baselines.GEPA,
    "APE": baselines.APE,
    "original": baselines.Original,
    "nearest answer": baselines.NearestAnswer,
}
INSTRUCTIONS = {
    "banking77": "Name the intent of the customer's message. Reply with one of: {labels}.",
    "induction-mix": "Reply with the output for the input.",
    "restaurant-slots": (
        "List the booking details in the message as name=value, separated by '; '. The names are date, "
        "first_name, last_name, people and time, in that order."
    ),
}


def examples(folder: Path, split: str) -> list[dspy.Example]:
    rows = read_lines(folder / f"{split}.jsonl")
    return [dspy.Example(question=r["question"], answer=r["answer"]).with_inputs("question") for r in rows]


def student_for(task: str, trainset: list[dspy.Example]) -> dspy.Predict:
    labels = ", ".join(sorted({example.answer for example in trainset}))
    return dspy.Predict(dspy.Signature("question -> answer", INSTRUCTIONS[task].format(labels=labels)))


def row_of(task: str, method: str, runs: list[Results]) -> dict[str, Any]:
    """Means over the seeds."""
    summaries = [results.summaries[0] for results in runs]
    return {
        "task": task,
        "method": method,
        "score": round(100 * fmean(summary.score.mean for summary in summaries), 1),
        "by seed": [round(100 * summary.score.mean, 1) for summary in summaries],
        "tokens an input": round(fmean(summary.tokens for summary in summaries)),
        "compile calls": round(fmean(summary.compile_calls for summary in summaries)),
        "test inputs": len(runs[0].items),
    }


def main(
    *,
    model: str = SMALL,
    address: str | None = None,
    tasks: tuple[str, ...] = tuple(INSTRUCTIONS),
    methods: tuple[str, ...] = tuple(METHODS),
    seeds: tuple[int, ...] = APS_SEEDS,
    limit: int = 200,
    data: Path = DATA / "tasks",
    run_dir: Path = Path("aps-runs/live"),
    output: Path = RESULTS,
) -> None:
    """The model answers and writes prompts. It is embedded, unless `address` names a server that runs it."""
    solver, writer = (model_named(model, address, tokens) for tokens in (REPLY_TOKENS, WRITER_TOKENS))
    figures = []
    for task in tasks:
        trainset, testset = examples(data / task, "train"), examples(data / task, "test")[:limit]
        for name in methods:
            method = METHODS[name](metric=text_match, max_calls=MAX_CALLS, prompt_model=writer)
            runs = []
            for seed in seeds if name == "APS" else (0,):
                comparison = Comparison(
                    methods={name: method}, metric=text_match, seeds=(seed,), run_dir=run_dir / task
                )
                with dspy.context(lm=solver, adapter=PlainAdapter(), num_threads=8):
                    runs.append(
                        comparison.run(student_for(task, trainset), trainset=trainset, testset=testset)
                    )
            figures.append(row_of(task, name, runs))
            print(figures[-1], flush=True)
    print(tabulate(figures, headers="keys"))
    publish("live", {"model": model, "rows": figures}, "sentence-transformers", folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
