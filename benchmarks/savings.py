"""A tenth of the bill: the real compile and the real program, on hosted models' recorded answers.

Each table is set up as a user would have it. The dear model is the student's, the others are `models`, and the
cap is the default. Gains are points over the dear model.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dspy
import numpy as np
from dspy.lm15 import Message, Request, Response, TokenLogprob, Usage

from aps_dspy import APS, PlainAdapter, PromptSelector
from aps_dspy.report import paired_gain
from benchmarks import read_lines
from benchmarks.recorded import BriefReport, Split

TEST_ROWS = 1200
Row = dict[str, Any]


class Setting(NamedTuple):
    """A table with the user's models. Without a budget there are no labels."""

    table: str
    dear: str
    others: tuple[str, ...]
    budget: float | None = None
    max_loss: float | None = None


SETTINGS = (
    Setting("banking77", "gpt-4/3-shot", ("gpt-3.5/1-shot",), budget=0.1),
    Setting("products", "claude-3.5-sonnet", ("gpt-4o-mini",), budget=0.1),
    Setting("winogrande", "gpt-4-turbo", ("llama-3-70b",), budget=0.25),
    Setting("boolq", "gpt-4o", ("llama-3.1-70b", "deepseek-v3"), budget=0.25),
    Setting("banking77", "gpt-4/3-shot", ("gpt-3.5/1-shot",), max_loss=0.05),
    Setting("products", "claude-3.5-sonnet", ("gpt-4o-mini",), max_loss=0.1),
)


class HostedModels:
    """A table's columns as LMs. A reply has its token probability if that was recorded and is asked for."""

    def __init__(self, folder: Path, setting: Setting) -> None:
        self.setting, self.columns = (
            setting,
            json.loads((folder / setting.table / "variants.json").read_bytes()),
        )
        self.train, self.test = (
            Split(
                f"{setting.table}-{part}", read_lines(folder / setting.table / f"{part}.jsonl"), self.columns
            )
            for part in ("train", "test")
        )
        self.names = [column["id"] for column in self.columns]
        self.dear = self.names.index(setting.dear)
        self.rows = {
            text: (split, i) for split in (self.train, self.test) for i, text in enumerate(split.inputs)
        }
        self.lms = {name: dspy.LM(name, engine=self, cache=False) for name in self.names}
        self.context = {"lm": self.lms[setting.dear], "adapter": PlainAdapter(), "disable_history": True}
        _ = self.train.embeddings, self.test.embeddings

    def __deepcopy__(self, memo: dict[int, Any]) -> "HostedModels":
        return self

    def complete(self, request: Request) -> Response:
        (split, i), j = self.rows[request.messages[0].text.strip()], self.names.index(request.model)
        answer = split.answers[i][j] or "unreadable"
        logprob = (split.rows[i].get("logprobs") or [None] * len(self.names))[j]
        has_tokens = logprob is not None and request.config.logprobs is not None
        usage = Usage(
            input_tokens=int(split.input_tokens[i, j]), output_tokens=int(split.output_tokens[i, j])
        )
        tokens = (TokenLogprob(answer, logprob),) if has_tokens else None
        return Response(None, request.model, Message.assistant(answer), "stop", usage, logprobs=tokens)

    def compile(self, rows: Sequence[Row], **settings: Any) -> PromptSelector:
        setting = self.setting
        optimizer = APS(
            metric=is_gold if setting.budget else None,
            prompts=[],
            local=True,
            k=3,
            models={name: self.lms[name] for name in setting.others},
            prices={column["id"]: tuple(column["price"]) for column in self.columns},
            **{"budget": setting.budget, "max_loss": setting.max_loss, "evaluator": BriefReport()} | settings,
            num_threads=1,
        )
        labels = [{"answer": row["gold"]} if setting.budget else {} for row in rows]
        trainset = [
            {"question": row["input"].strip(), **gold} for row, gold in zip(rows, labels, strict=True)
        ]
        with dspy.context(**self.context):
            return optimizer.compile(dspy.Predict("question -> answer"), trainset=trainset)

    def figures(self, program: PromptSelector, rows: Sequence[Row]) -> Row:
        """The real program on these rows, beside the dear model."""
        with dspy.context(**self.context):
            predictions = [program(question=row["input"].strip()) for row in rows]
        answers = np.array([prediction.answer for prediction in predictions])
        gains = 1.0 * (answers == [row["gold"] for row in rows]) - [row["scores"][self.dear] for row in rows]
        dear_costs = [split.costs[i, self.dear] for split, i in (self.rows[r["input"].strip()] for r in rows)]
        interval = paired_gain(gains)
        return {
            "gain": round(100 * gains.mean(), 2),
            "margin": round(50 * (interval.high - interval.low), 1),
            "dollars": round(100 * sum(p.aps.dollars for p in predictions) / sum(dear_costs), 1),
            "agreement": round(100 * np.mean(answers == [row["answers"][self.dear] for row in rows]), 1),
            "with no call": round(100 * np.mean([not p.aps.calls for p in predictions]), 1),
        }


def is_gold(example: dspy.Example, prediction: dspy.Prediction) -> bool:
    return prediction.answer == example.answer


def savings(folder: Path, tables: Sequence[str], seeds: int) -> Iterator[Row]:
    """One row for each setting: its mean over the seeds."""
    for setting in (setting for setting in SETTINGS if not tables or setting.table in tables):
        models = HostedModels(folder, setting)
        programs = (models.compile(models.train.rows, seed=seed) for seed in range(seeds))
        runs = [models.figures(program, models.test.rows[:TEST_ROWS]) for program in programs]
        means = {name: round(float(np.mean([run[name] for run in runs])), 2) for name in runs[0]}
        limit = f"budget={setting.budget}" if setting.budget else f"no labels, max_loss={setting.max_loss}"
        yield {"table": setting.table, "setting": limit, "method": "APS"} | means
