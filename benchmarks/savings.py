"""A tenth of the bill: the real compile and the real program, on hosted models' recorded answers.

Each table is set up as a user would have it. The dear model is the student's, the others are `models`, and
the cap is the default. Gains are points over the dear model. The peers' rows have a file of their own, so
that a run without their environment keeps them.
"""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cyclopts
import dspy
import numpy as np
from dspy.lm15 import Message, Request, Response, TokenLogprob, Usage
from tabulate import tabulate

from aps_dspy import APS, PlainAdapter, PromptSelector
from aps_dspy.report import paired_gain
from benchmarks import DATA, RESULTS, publish, read_lines
from benchmarks.recorded import BriefReport, Split

TEST_ROWS, MOST_SEEDS = 1200, 3
UNREADABLE = "unreadable"
PEERS_SCRIPT = Path(__file__).with_name("savings_peers.py")

Row = dict[str, Any]


class Setting(NamedTuple):
    """A table with the user's models. Without a budget there are no labels."""

    table: str
    dear: str
    others: tuple[str, ...]
    budget: float | None = None
    max_loss: float | None = None

    @property
    def heading(self) -> Row:
        limit = f"budget={self.budget}" if self.budget else f"no labels, max_loss={self.max_loss}"
        return {"table": self.table, "setting": limit}


SETTINGS = (
    Setting("banking77", "gpt-4/3-shot", ("gpt-3.5/1-shot",), budget=0.1),
    Setting("products", "claude-3.5-sonnet", ("gpt-4o-mini",), budget=0.1),
    Setting("winogrande", "gpt-4-turbo", ("llama-3-70b",), budget=0.25),
    Setting("boolq", "gpt-4o", ("llama-3.1-70b", "deepseek-v3"), budget=0.25),
    Setting("banking77", "gpt-4/3-shot", ("gpt-3.5/1-shot",), max_loss=0.05),
    Setting("products", "claude-3.5-sonnet", ("gpt-4o-mini",), max_loss=0.1),
)
MEETS_FOREIGN_INPUTS = SETTINGS[0]


class HostedModels:
    """A table's columns as LMs. A reply has its token probability if that was recorded and is asked for."""

    def __init__(self, folder: Path, setting: Setting) -> None:
        self.setting = setting
        self.columns = json.loads((folder / setting.table / "variants.json").read_bytes())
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
        self.foreign: set[str] = set()  # Inputs with no recorded reply, which get a placeholder.
        self.lms = {name: dspy.LM(name, engine=self, cache=False) for name in self.names}
        self.context = {"lm": self.lms[setting.dear], "adapter": PlainAdapter(), "disable_history": True}
        _ = self.train.embeddings, self.test.embeddings

    def __deepcopy__(self, memo: dict[int, Any]) -> "HostedModels":
        return self

    def complete(self, request: Request) -> Response:
        if (text := request.messages[0].text.strip()) in self.foreign:
            usage = Usage(input_tokens=1, output_tokens=1)
            return Response(None, request.model, Message.assistant(UNREADABLE), "stop", usage)
        (split, i), j = self.rows[text], self.names.index(request.model)
        answer = split.answers[i][j] or UNREADABLE
        logprob = (split.rows[i].get("logprobs") or [None] * len(self.names))[j]
        has_tokens = logprob is not None and request.config.logprobs is not None
        usage = Usage(
            input_tokens=int(split.input_tokens[i, j]), output_tokens=int(split.output_tokens[i, j])
        )
        tokens = (TokenLogprob(answer, logprob),) if has_tokens else None
        return Response(None, request.model, Message.assistant(answer), "stop", usage, logprobs=tokens)

    def compile(self, rows: Sequence[Row], **settings: Any) -> PromptSelector:
        setting = self.setting
        usual: Row = {"budget": setting.budget, "max_loss": setting.max_loss, "evaluator": BriefReport()}
        optimizer = APS(
            metric=is_gold if setting.budget else None,
            prompts=[],
            local=True,
            k=3,
            models={name: self.lms[name] for name in setting.others},
            prices={column["id"]: tuple(column["price"]) for column in self.columns},
            **usual | settings,
            num_threads=1,
        )
        labels = [{"answer": row["gold"]} if setting.budget else {} for row in rows]
        trainset = [
            {"question": row["input"].strip(), **gold} for row, gold in zip(rows, labels, strict=True)
        ]
        with dspy.context(**self.context):
            return optimizer.compile(dspy.Predict("question -> answer"), trainset=trainset)

    def run(self, program: PromptSelector, inputs: Sequence[str]) -> list[dspy.Prediction]:
        with dspy.context(**self.context):
            return [program(question=text.strip()) for text in inputs]

    def costs(self, rows: Sequence[Row]) -> np.ndarray:
        """Dollars, as rows by columns."""
        return Split("", list(rows), self.columns).costs

    def answers(self, rows: Sequence[Row], column: int) -> np.ndarray:
        return np.array([row["answers"][column] or UNREADABLE for row in rows])

    def beside_dear(self, rows: Sequence[Row], answers: Sequence[str], dollars: np.ndarray) -> Row:
        """How any method's answer and cost for each of these rows compare with the dear model's."""
        is_right = np.array(answers) == [row["gold"] for row in rows]
        gains = 1.0 * is_right - [row["scores"][self.dear] for row in rows]
        interval = paired_gain(gains) if gains.any() else None
        return {
            "gain": 100 * gains.mean(),
            "margin": 50 * (interval.high - interval.low) if interval else 0,
            "dollars": 100 * dollars.sum() / self.costs(rows)[:, self.dear].sum(),
            "agreement": 100 * np.mean(np.array(answers) == self.answers(rows, self.dear)),
            "with no call": 100 * np.mean(dollars == 0),
        }

    def figures(self, program: PromptSelector, rows: Sequence[Row]) -> Row:
        """The real program on these rows, beside the dear model."""
        predictions = self.run(program, [row["input"] for row in rows])
        dollars = np.array([prediction.aps.dollars for prediction in predictions])
        figures = self.beside_dear(rows, [prediction.answer for prediction in predictions], dollars)
        return figures | {"strange": 100 * np.mean([prediction.aps.strange for prediction in predictions])}

    def foreign_figures(self, program: PromptSelector, inputs: Sequence[str]) -> Row:
        """What the real program does with another task's inputs."""
        self.foreign.update(text.strip() for text in inputs)
        details = [prediction.aps for prediction in self.run(program, inputs)]
        return {
            "foreign answered locally": 100 * np.mean([one.variant.local for one in details]),
            "foreign strange": 100 * np.mean([one.strange for one in details]),
        }


def is_gold(example: dspy.Example, prediction: dspy.Prediction) -> bool:
    return prediction.answer == example.answer


def means(runs: Sequence[Row]) -> Row:
    return {name: round(float(np.mean([run[name] for run in runs])), 2) for name in runs[0]}


def aps_row(models: HostedModels, seeds: int, foreign_inputs: Path) -> Row:
    """The mean over the seeds."""
    runs = []
    for seed in range(seeds):
        program = models.compile(models.train.rows, seed=seed)
        run = models.figures(program, models.test.rows[:TEST_ROWS])
        if models.setting == MEETS_FOREIGN_INPUTS:
            run |= models.foreign_figures(program, [row["question"] for row in read_lines(foreign_inputs)])
        runs.append(run)
    return models.setting.heading | {"method": "APS", "runs": seeds} | means(runs)


def peer_rows(models: HostedModels, python: Path) -> Iterator[Row]:
    """Each peer at each target. It learns from the dear model's answers to all the training rows."""
    cheap, rows = models.names.index(models.setting.others[0]), models.test.rows[:TEST_ROWS]
    with TemporaryDirectory() as folder:
        for part, split, count in (("train", models.train, None), ("test", models.test, TEST_ROWS)):
            np.savez(
                Path(folder, part),
                inputs=split.inputs[:count],
                embeddings=split.embeddings[:count],
                dear=models.answers(split.rows[:count], models.dear),
                cheap=models.answers(split.rows[:count], cheap),
            )
        subprocess.run([python, PEERS_SCRIPT, folder], check=True)
        found = json.loads(Path(folder, "runs.json").read_bytes())
    costs, by_method = models.costs(rows), defaultdict(list)
    for run in found:
        dollars = costs[:, models.dear] * run["asked_dear"] + costs[:, cheap] * run["asked_cheap"]
        by_method[run["method"], run["package"]].append(models.beside_dear(rows, run["answers"], dollars))
    for (method, package), runs in by_method.items():
        heading = {"table": models.setting.table, "setting": "no labels", "method": method}
        yield heading | {"runs": len(runs)} | means(runs) | {"package": package}


def main(
    savings_outcomes: Path = DATA / "savings",
    foreign_inputs: Path = DATA / "tasks" / "restaurant-slots" / "test.jsonl",
    tables: tuple[str, ...] = (),
    seeds: int = MOST_SEEDS,
    peers_python: Path | None = None,
    output: Path = RESULTS,
) -> None:
    """Run each setting, and publish the figures.

    Args:
        seeds: The compiles of each setting. With 0 only the peers run.
        peers_python: The Python of an environment with bargain and tracer-llm. Without it they don't run.
    """
    ours: list[Row] = []
    peers: list[Row] = []
    for setting in SETTINGS:
        runs_peers = peers_python and not setting.budget
        if (tables and setting.table not in tables) or not (seeds or runs_peers):
            continue
        models = HostedModels(savings_outcomes, setting)
        if seeds:
            ours.append(aps_row(models, seeds, foreign_inputs))
        if peers_python and runs_peers:
            peers += peer_rows(models, peers_python)
    for name, rows in (("savings", ours), ("savings_peers", peers)):
        if rows:
            print(tabulate(rows, headers="keys"), end="\n\n")
            publish(name, rows, "scikit-learn", "sentence-transformers", folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
