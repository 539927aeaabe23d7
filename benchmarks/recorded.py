"""A recorded table of outcomes as a language model, so that the real optimizer and program can run on it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import dspy
import numpy as np
from dspy.lm15 import Message, Request, Response, Usage

from aps_dspy import APS, Outcome, OutcomeTable, PlainAdapter, PromptSelector
from aps_dspy.inputs.encoder import embed, remember
from benchmarks import read_lines

CACHE = Path("build/embeddings")
CHARACTERS_PER_TOKEN = 4


@dataclass
class Split:
    name: str
    rows: list[dict[str, Any]]

    @cached_property
    def inputs(self) -> list[str]:
        return [row["input"].strip() for row in self.rows]

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([row["scores"] for row in self.rows], dtype=float)

    @cached_property
    def tokens(self) -> np.ndarray:
        characters = np.array([row.get("chars", [1] * len(row["scores"])) for row in self.rows])
        return np.ceil(characters / CHARACTERS_PER_TOKEN).clip(1).astype(int)

    @cached_property
    def answers(self) -> list[list[str]]:
        return [row.get("answers", [""] * len(row["scores"])) for row in self.rows]

    @cached_property
    def embeddings(self) -> np.ndarray:
        """Kept on disk, since they take most of a first run."""
        if not (path := CACHE / f"{self.name}.npy").exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            np.save(path, embed(self.inputs))
        remember(self.inputs, vectors := np.load(path))
        return vectors


class Recording:
    """The table's first prompt stands for the student's own, and the others are named by their column."""

    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self.train, self.test = (
            Split(f"{folder.name}-{s}", read_lines(folder / f"{s}.jsonl")) for s in ("train", "test")
        )
        self.prompts = ["", *(f"Prompt {j}" for j in range(1, self.train.scores.shape[1]))]
        self.cells = {
            f"{prompt}\n\n{text}".strip(): (split, i, j)
            for split in (self.train, self.test)
            for i, text in enumerate(split.inputs)
            for j, prompt in enumerate(self.prompts)
        }
        self.student = dspy.Predict("question -> answer")
        self.settings = {
            "lm": dspy.LM("recorded", engine=self, cache=False),
            "adapter": PlainAdapter(),
            "disable_history": True,
        }
        _ = self.train.embeddings, self.test.embeddings

    def complete(self, request: Request) -> Response:
        """The reply is the recorded score and answer. Only the metric reads the first."""
        split, i, j = self.cells[request.messages[0].text]
        reply = Message.assistant(f"{split.scores[i, j]}|{split.answers[i][j]}")
        return Response(
            None, request.model, reply, "stop", Usage(input_tokens=1, output_tokens=int(split.tokens[i, j]))
        )

    def optimizer(self, **settings: Any) -> APS:
        return APS(
            metric=recorded_score,
            extractor=recorded_answer,
            prompts=self.prompts,
            max_calls=10**6,
            num_threads=1,
            **settings,
        )

    def compile(self, rows: np.ndarray, **settings: Any) -> PromptSelector:
        trainset = [dspy.Example(question=self.train.inputs[i]).with_inputs("question") for i in rows]
        with dspy.context(**self.settings):
            return self.optimizer(**settings).compile(self.student, trainset=trainset)

    def table(self, rows: np.ndarray, columns: Any = None) -> OutcomeTable:
        train, columns = self.train, range(len(self.prompts)) if columns is None else columns
        cells = [
            [
                Outcome(train.scores[i, j], train.answers[i][j] or None, int(train.tokens[i, j]))
                for j in columns
            ]
            for i in rows
        ]
        return OutcomeTable([train.inputs[i] for i in rows], [self.prompts[j] for j in columns], cells)

    def run(self, program: PromptSelector) -> np.ndarray:
        """Score, calls and output tokens, for each test row."""
        results = []
        with dspy.context(**self.settings):
            for text, tokens in zip(self.test.inputs, self.test.tokens, strict=True):
                prediction = program(question=text)
                spent = sum(tokens[self.prompts.index(prompt)] for prompt in prediction.aps.prompts)
                results.append((recorded_score(None, prediction), prediction.aps.calls, spent))
        return np.array(results).T


def recorded_score(example: Any, prediction: Any) -> float:
    return float(prediction.answer.partition("|")[0])


def recorded_answer(reply: str) -> str:
    return reply.partition("|")[2]
