"""The functions and the class that the task files name."""

from typing import Any

import datasets
from lm_eval.api.task import ConfigurableTask

from aps_dspy.answers import extract_choice, extract_number
from aps_dspy.data.benchmarks import benchmark_rows
from aps_dspy.data.cells import Row
from aps_dspy.models.adapter import plain_request

NO_ANSWER = "[no answer]"


def dataset(benchmark: str, prompt: str = "", **metadata: Any) -> datasets.DatasetDict:
    """lm-eval passes the task's metadata and the model's arguments. AQuA's rationale is left behind."""
    splits = {split: benchmark_rows(benchmark, split) for split in ("train", "test")}
    for row in (*splits["train"], *splits["test"]):
        row.pop("rationale", None)
        row["prompt"] = prompt
    return datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in splits.items()})


def inputs(doc: Row) -> Row:
    return {name: doc[name] for name in ("question", "options") if name in doc}


def request(doc: Row) -> str:
    """The same text that `aps compile` and `aps run` send."""
    return plain_request(doc["prompt"], inputs(doc))


def stated_answers(replies: list[list[str]], docs: list[Row]) -> list[list[str]]:
    """A filter for lm-eval: the answer that each reply states."""

    def read(reply: str, doc: Row) -> str | None:
        if "options" in doc:
            return extract_choice(reply, doc["options"])
        return extract_number(reply, doc["question"])

    return [
        [read(reply, doc) or NO_ANSWER for reply in samples]
        for samples, doc in zip(replies, docs, strict=True)
    ]


class FreshRequestsTask(ConfigurableTask):
    """Builds its requests on every run, even under --cache_requests.

    lm-eval keys that cache by the task's name and the number of shots, so it would send an earlier prompt.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config={name: value for name, value in config.items() if name != "class"})

    def build_all_requests(self, **options: Any) -> None:
        super().build_all_requests(**options | {"cache_requests": False})
