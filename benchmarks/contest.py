"""Default APS beside DSPy's optimizers, on a real model with DSPy's own adapter. Run it again to resume."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts
import dspy

from aps_dspy import APS, Comparison, baselines, text_match
from benchmarks import DATA, RESULTS, read_examples
from benchmarks.models import model_named

MODEL = "HuggingFaceTB/SmolLM3-3B"
MAX_CALLS = 500
REPLY_TOKENS = 100
SPLITS = ("train.jsonl", "test.jsonl")

METHODS: dict[str, Callable[..., Any]] = {
    "APS": APS,
    "original": baselines.Original,
    "GEPA": baselines.GEPA,
    "MIPROv2": partial(baselines.MIPROv2, options={"max_labeled_demos": 8}),  # As many as KNNFewShot shows.
    "KNNFewShot": baselines.KNNFewShot,
    "APS, local=False": partial(APS, local=False),
    "nearest answer": baselines.NearestAnswer,
}


class Task(NamedTuple):
    student: dspy.Predict
    trainset: list[dspy.Example]
    testset: list[dspy.Example]


def student(instruction: str, output: str, form: str) -> dspy.Predict:
    """`form` describes the output field, so it stays when an optimizer rewrites the instruction."""
    fields = {"message": (str, dspy.InputField()), output: (str, dspy.OutputField(desc=form))}
    return dspy.Predict(dspy.Signature(fields, instruction))


def restaurant_slots(data: Path) -> Task:
    folder = data / "tasks" / "restaurant-slots"
    train, test = (read_examples(folder / name, message="question", details="answer") for name in SPLITS)
    instruction = "Copy the booking details out of the message. List only those that it gives."
    form = (
        "name=value pairs, as in 'date=Friday; time=7pm'. The names are date, first_name, last_name, people "
        "and time, in that order."
    )
    return Task(student(instruction, "details", form), train, test)


def bank_transfers(data: Path) -> Task:
    """The ten intents of Banking77 that have "transfer" in their name."""
    folder = data / "savings" / "banking77"
    splits = (read_examples(folder / name, message="input", intent="gold") for name in SPLITS)
    train, test = ([example for example in split if "transfer" in example.intent] for split in splits)
    form = f"One of: {', '.join(sorted({example.intent for example in train}))}."
    return Task(student("Name the intent of a bank customer's message.", "intent", form), train, test)


TASKS = {"restaurant-slots": restaurant_slots, "bank-transfers": bank_transfers}


def main(
    *,
    model: str = MODEL,
    address: str | None = None,
    tasks: tuple[str, ...] = tuple(TASKS),
    methods: tuple[str, ...] = tuple(METHODS),
    budget: float | None = None,
    seeds: tuple[int, ...] = (0,),
    limit: int = 200,
    threads: int = 4,
    data: Path = DATA,
    run_dir: Path = Path("aps-runs/contest"),
    output: Path = RESULTS,
) -> None:
    """`model` answers and writes every method's prompts, without thinking. With no address it is embedded.

    `budget` is given to the method named APS, and makes a run and a results file of its own.
    """
    lm = model_named(model, address, REPLY_TOKENS).copy(reasoning_effort="none")
    entrants = METHODS | {"APS": partial(APS, budget=budget)}
    for task_name in tasks:
        task = TASKS[task_name](data)
        name = task_name if budget is None else f"{task_name}-budget-{budget:g}"
        comparison = Comparison(
            methods={method: entrants[method](metric=text_match, max_calls=MAX_CALLS) for method in methods},
            metric=text_match,
            seeds=seeds,
            run_dir=run_dir / name,
            progress=partial(print, name, flush=True),
        )
        with dspy.context(lm=lm, num_threads=threads):
            results = comparison.run(task.student, trainset=task.trainset, testset=task.testset[:limit])
        print(results, flush=True)
        results.write(run_dir / name / "results")
        if methods == tuple(METHODS) or budget is not None:
            results.without_text().save(output / f"{name}.json")


if __name__ == "__main__":
    cyclopts.run(main)
