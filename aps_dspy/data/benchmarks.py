"""GSM8K, MultiArith and AQuA, defined once for the optimizer and the lm-eval tasks."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import dspy

from aps_dspy.answers import choice_match, number_match
from aps_dspy.base.errors import APSError
from aps_dspy.data.cells import Row
from aps_dspy.data.formats import read_table
from aps_dspy.data.rows import Expected


@dataclass(frozen=True)
class Benchmark:
    hub: tuple[str, ...]  # The data set's name and configuration.
    files: dict[str, str]  # For each split, under APS_DATA_DIR.
    read: Callable[[Row], Row]
    metric: Callable[..., bool]
    inputs: tuple[str, ...] = ("question",)


def _gsm8k(row: Row) -> Row:
    return {"answer": row["answer"].rpartition("####")[2].strip().replace(",", ""), "solution": row["answer"]}


def _multiarith(row: Row) -> Row:
    return {"answer": str(row["final_ans"]).strip()}


def _aqua(row: Row) -> Row:
    return {"options": list(row["options"]), "answer": row["correct"], "rationale": row["rationale"]}


BENCHMARKS = {
    "gsm8k": Benchmark(
        ("openai/gsm8k", "main"),
        {"train": "gsm8k/train.jsonl", "test": "gsm8k/test.jsonl"},
        _gsm8k,
        number_match,
    ),
    "multiarith": Benchmark(
        ("ChilleD/MultiArith",),
        {"train": "multiarith/train.jsonl", "test": "multiarith/test.jsonl"},
        _multiarith,
        number_match,
    ),
    "aqua": Benchmark(
        ("deepmind/aqua_rat", "raw"),
        {"train": "aqua/train_sample.jsonl", "validation": "aqua/dev.jsonl", "test": "aqua/test.jsonl"},
        _aqua,
        choice_match,
        inputs=("question", "options"),
    ),
}


def load_benchmark(name: str, split: str = "train") -> list[dspy.Example]:
    """Examples with a `question` and an `answer`, from the folder in APS_DATA_DIR or else the hub."""
    rows = benchmark_rows(name, split)
    return [dspy.Example(**row).with_inputs(*BENCHMARKS[name].inputs) for row in rows]


def benchmark_rows(name: str, split: str) -> list[Row]:
    if name not in BENCHMARKS:
        raise APSError(f"There is no benchmark {name!r}. Choose from: {', '.join(BENCHMARKS)}.")
    benchmark = BENCHMARKS[name]
    if split not in benchmark.files:
        raise APSError(f"{name} has no split {split!r}. Choose from: {', '.join(benchmark.files)}.")
    if folder := os.environ.get("APS_DATA_DIR"):
        rows = read_table(Path(folder).expanduser() / benchmark.files[split], Expected([{"question"}])).rows
    else:
        rows = _from_hub(benchmark, split)
    return [{"question": row["question"].strip(), **benchmark.read(row)} for row in rows]


def _from_hub(benchmark: Benchmark, split: str) -> list[Row]:
    import datasets

    try:
        return list(datasets.load_dataset(*benchmark.hub, split=split))
    except OSError as error:
        raise APSError(
            f"{benchmark.hub[0]} could not be loaded from the Hugging Face hub ({error}). "
            "Set APS_DATA_DIR to use local files."
        ) from None
