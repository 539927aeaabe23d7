"""Default APS beside other optimizers on three public tasks, with a real model. Run it again to resume."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import cyclopts
import dspy
import numpy as np
from tabulate import tabulate

from aps_dspy import APS, Comparison, PlainAdapter, Results, baselines, text_match
from aps_dspy.report import paired_gain
from benchmarks import DATA, RESULTS, publish, read_lines
from benchmarks.models import LARGE, SMALL, model_named

MAX_CALLS = 300
REPLY_TOKENS = 32
WRITER_TOKENS = 200
SEEDS = (0, 1, 2)
SEEDED = ("APS", "MIPROv2")  # Their scores depend much on the examples that a compile happens to pick.

METHODS: dict[str, Callable[..., Any]] = {
    "APS": APS,
    "8 nearest examples": baselines.NearestExamples,
    "KNNFewShot": baselines.KNNFewShot,
    "MIPROv2": partial(baselines.MIPROv2, options={"max_labeled_demos": 8}),  # As many as the others show.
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


def lead_of_aps(ours: list[Results], theirs: list[Results]) -> str:
    """In points, with its paired 95% interval. An input's score is its mean over the seeds."""
    aps, rival = (
        np.mean([[outcome.score or 0 for outcome in run.trials[0].outcomes] for run in runs], axis=0)
        for runs in (ours, theirs)
    )
    lead = paired_gain(aps - rival)
    return f"{100 * lead.mean:+.1f} ({100 * lead.low:+.1f} to {100 * lead.high:+.1f})"


def main(
    *,
    model: str = SMALL,
    address: str | None = None,
    writer: str = LARGE,
    writer_address: str | None = None,
    tasks: tuple[str, ...] = tuple(INSTRUCTIONS),
    methods: tuple[str, ...] = tuple(METHODS),
    seeds: tuple[int, ...] = SEEDS,
    limit: int = 200,
    data: Path = DATA / "tasks",
    run_dir: Path = Path("aps-runs/live"),
    output: Path = RESULTS,
) -> None:
    """`model` answers, and `writer` writes every method's prompts. One with no address is embedded."""
    solver = model_named(model, address, REPLY_TOKENS)
    prompt_model = model_named(writer, writer_address, WRITER_TOKENS)
    figures = []
    for task in tasks:
        trainset, testset = examples(data / task, "train"), examples(data / task, "test")[:limit]
        runs: dict[str, list[Results]] = {name: [] for name in methods}
        for name in sorted(methods, key=lambda name: name != "APS"):  # The others are set against it.
            method = METHODS[name](metric=text_match, max_calls=MAX_CALLS, prompt_model=prompt_model)
            for seed in seeds if name in SEEDED else (0,):
                comparison = Comparison(
                    methods={name: method}, metric=text_match, seeds=(seed,), run_dir=run_dir / task
                )
                with dspy.context(lm=solver, adapter=PlainAdapter(), num_threads=8):
                    runs[name].append(
                        comparison.run(student_for(task, trainset), trainset=trainset, testset=testset)
                    )
            figures.append(row_of(task, name, runs[name]))
            if name != "APS" and runs.get("APS"):
                figures[-1]["lead of APS"] = lead_of_aps(runs["APS"], runs[name])
            print(figures[-1], flush=True)
    print(tabulate(figures, headers="keys"))
    publish(
        "live", {"model": model, "writer": writer, "rows": figures}, "sentence-transformers", folder=output
    )


if __name__ == "__main__":
    cyclopts.run(main)
