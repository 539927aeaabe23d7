"""A recorded table of outcomes as language models, so that the real optimizer and program can run on it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import dspy
import numpy as np
from dspy.lm15 import Message, Request, Response, Usage

from aps_dspy import APS, LinearEvaluator, Outcome, OutcomeTable, PlainAdapter, PromptSelector, Variant
from aps_dspy.inputs.encoder import embed, remember
from benchmarks import read_lines

CACHE = Path("build/embeddings")
CHARACTERS_PER_TOKEN = 4
MILLION = 1e6


class BriefReport(LinearEvaluator):
    """The default evaluator, with one refit for the report in place of five. It gives the same selector."""

    folds = 1


class Answered(NamedTuple):
    """One value for each test row."""

    scores: np.ndarray
    calls: np.ndarray
    costs: np.ndarray  # Dollars in a priced table, and otherwise output tokens.
    confidence: np.ndarray | None = None


@dataclass
class Split:
    """The training rows or the test rows. Grids are rows by columns."""

    name: str
    rows: list[dict[str, Any]]
    columns: list[dict[str, Any]] | None  # The prices and prompt lengths of a priced table.

    @cached_property
    def inputs(self) -> list[str]:
        return [row["input"].strip() for row in self.rows]

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([row["scores"] for row in self.rows], dtype=float)

    @cached_property
    def answers(self) -> list[list[str]]:
        return [row.get("answers", [""] * len(row["scores"])) for row in self.rows]

    @cached_property
    def output_tokens(self) -> np.ndarray:
        return _tokens(np.array([row.get("chars", [1] * len(row["scores"])) for row in self.rows]))

    @cached_property
    def input_tokens(self) -> np.ndarray:
        """Only the priced tables record how long a prompt was."""
        if not self.columns:
            return np.ones_like(self.output_tokens)
        lengths = [len(row["input"]) for row in self.rows]
        return _tokens(np.add.outer(lengths, [column["prompt_chars"] for column in self.columns]))

    @cached_property
    def costs(self) -> np.ndarray:
        """Dollars in a priced table, and otherwise output tokens."""
        if not self.columns:
            return self.output_tokens
        per_input, per_output = np.transpose([column["price"] for column in self.columns])
        return (self.input_tokens * per_input + self.output_tokens * per_output) / MILLION

    @cached_property
    def embeddings(self) -> np.ndarray:
        """Kept on disk, since they take most of a first run."""
        if not (path := CACHE / f"{self.name}.npy").exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            np.save(path, embed(self.inputs))
        remember(self.inputs, vectors := np.load(path))
        return vectors

    def answered_by(self, picks: np.ndarray) -> Answered:
        """One call for each row, to the column that `picks` gives for it."""
        rows = np.arange(len(self.rows))
        return Answered(self.scores[rows, picks], np.ones(len(rows)), self.costs[rows, picks])


class Recording:
    """The first column stands for the student as it was given.

    The others are prompts, named by their number, or in a priced table models with their own prices.
    """

    def __init__(self, folder: Path, embeddings: bool = True) -> None:
        self.name = folder.name
        listed = folder / "variants.json"
        self.columns = json.loads(listed.read_bytes()) if listed.exists() else None
        self.train, self.test = (
            Split(f"{self.name}-{part}", read_lines(folder / f"{part}.jsonl"), self.columns)
            for part in ("train", "test")
        )
        width = self.train.scores.shape[1]
        self.models = [column["id"] for column in self.columns] if self.columns else ["recorded"] * width
        self.variants = [Variant()] + [
            Variant(model=self.models[j]) if self.columns else Variant(prompt=f"Prompt {j}")
            for j in range(1, width)
        ]
        self.cells = {
            (self.models[j], f"{variant.prompt}\n\n{text}".strip()): (split, i, j)
            for split in (self.train, self.test)
            for i, text in enumerate(split.inputs)
            for j, variant in enumerate(self.variants)
        }
        self.lms = {name: dspy.LM(name, engine=self, cache=False) for name in self.models}
        self.student = dspy.Predict("question -> answer")
        self.settings = {"lm": self.lms[self.models[0]], "adapter": PlainAdapter(), "disable_history": True}
        if embeddings:
            _ = self.train.embeddings, self.test.embeddings

    def __deepcopy__(self, memo: dict[int, Any]) -> "Recording":
        return self

    def complete(self, request: Request) -> Response:
        """The reply is the recorded score and answer. Only the metric reads the first."""
        split, i, j = self.cells[request.model, request.messages[0].text]
        reply = Message.assistant(f"{split.scores[i, j]}|{split.answers[i][j]}")
        usage = Usage(
            input_tokens=int(split.input_tokens[i, j]), output_tokens=int(split.output_tokens[i, j])
        )
        return Response(None, request.model, reply, "stop", usage)

    def best_column(self, rows: np.ndarray) -> int:
        """The most accurate on these training rows. A tie goes to the first, or if priced to the cheapest."""
        scores, costs = self.train.scores[rows].sum(axis=0), self.train.costs[rows].sum(axis=0)
        best = np.flatnonzero(scores == scores.max())
        return int(best[costs[best].argmin()] if self.columns else best[0])

    def compile(self, rows: np.ndarray, **settings: Any) -> PromptSelector:
        """The real compile, on these training rows."""
        trainset = [dspy.Example(question=self.train.inputs[i]).with_inputs("question") for i in rows]
        with dspy.context(**self.settings):
            return self.optimizer(**{"evaluator": BriefReport()} | settings).compile(
                self.student, trainset=trainset
            )

    def fit(self, outcomes: OutcomeTable | Path, **settings: Any) -> PromptSelector:
        """Another selector from a table, or from the run folder of a compile."""
        with dspy.context(**self.settings):
            return self.optimizer(**{"evaluator": BriefReport()} | settings).fit(self.student, outcomes)

    def table(self, rows: np.ndarray, columns: Any = None) -> OutcomeTable:
        """These training rows. The first of `columns` stands for the student, and the others follow."""
        train, columns = self.train, range(len(self.variants)) if columns is None else columns
        cells = [
            [
                Outcome(
                    score=train.scores[i, j],
                    answer=train.answers[i][j] or None,
                    output_tokens=int(train.output_tokens[i, j]),
                    input_tokens=int(train.input_tokens[i, j]),
                    dollars=train.costs[i, j] if self.columns else None,
                )
                for j in columns
            ]
            for i in rows
        ]
        return OutcomeTable(
            [train.inputs[i] for i in rows], rows=cells, variants=self.variants[: len(columns)]
        )

    def run(self, program: PromptSelector) -> Answered:
        """The real program, on each test row."""
        results = []
        with dspy.context(**self.settings):
            for text, costs in zip(self.test.inputs, self.test.costs, strict=True):
                prediction = program(question=text)
                details = prediction.aps
                asked = [self.variants.index(variant) for variant in details.variants]
                cost = details.dollars if self.columns else costs[asked].sum()
                results.append((recorded_score(None, prediction), details.calls, cost, details.confidence))
        return Answered(*np.array(results, dtype=float).T)

    def optimizer(self, **settings: Any) -> APS:
        candidates: dict[str, Any] = {"prompts": [variant.prompt for variant in self.variants]}
        if self.columns:
            candidates = {
                "prompts": [],
                "models": {name: self.lms[name] for name in self.models[1:]},
                "prices": {column["id"]: tuple(column["price"]) for column in self.columns},
            }
        fixed = {"extractor": recorded_answer, "max_calls": 10**6, "num_threads": 1}
        return APS(metric=recorded_score, **candidates | fixed | settings)


def recordings(folder: Path, names: tuple[str, ...] = ()) -> list[Path]:
    """The tables in a folder: those named, or all."""
    found = sorted(path.parent for path in folder.glob("*/train.jsonl"))
    return [path for path in found if not names or path.name in names]


def recorded_score(example: Any, prediction: Any) -> float:
    return float(prediction.answer.partition("|")[0])


def recorded_answer(reply: str) -> str:
    return reply.partition("|")[2]


def _tokens(characters: np.ndarray) -> np.ndarray:
    return np.ceil(characters / CHARACTERS_PER_TOKEN).clip(1).astype(int)
