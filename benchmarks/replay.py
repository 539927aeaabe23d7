"""Run the real optimizer and program on recorded outcomes, beside other selectors.

Gains are points on the test rows over the best fixed prompt of the same training rows.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cyclopts
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from aps_dspy import Database, LinearEvaluator
from aps_dspy.report import paired_gain
from benchmarks import DATA, RESULTS, publish
from benchmarks.recorded import Recording
from benchmarks.routers import ROUTERS, lead_of_two

SIZES = (100, 500, None)
VOTERS = (3, 5, 10)
BUDGETS = (0.9, 0.75, 0.5, 0.4)

Row = dict[str, Any]


def against_best_fixed(recording: Recording, rows: np.ndarray, results: np.ndarray) -> np.ndarray:
    """The gain and calls of each test row, and its tokens as a share of the best fixed prompt's mean."""
    best, test = recording.train.scores[rows].mean(axis=0).argmax(), recording.test
    return np.array([results[0] - test.scores[:, best], results[1], results[2] / test.tokens[:, best].mean()])


def summary(recording: Recording, method: str, size: int | None, seeds: list[np.ndarray]) -> Row:
    gains, calls, tokens = np.mean(seeds, axis=0)
    interval = paired_gain(gains) if gains.any() else None
    return {
        "table": recording.name,
        "inputs": size or "all",
        "method": method,
        "gain": round(100 * gains.mean(), 2),
        "margin": round(50 * (interval.high - interval.low), 1) if interval else 0,
        "calls": round(calls.mean(), 2),
        "tokens": round(100 * tokens.mean()) if "chars" in recording.test.rows[0] else None,
    }


def one_call(recording: Recording, seeds: int) -> Iterator[Row]:
    train, test = recording.train, recording.test
    everything, places = np.arange(len(train.inputs)), np.arange(len(test.inputs))
    for size in SIZES:
        runs = defaultdict(list)
        for seed in range(seeds):
            rows = np.random.default_rng(seed).permutation(everything)[:size]
            if size or not seed:
                results = {"APS": recording.run(recording.compile(rows, seed=seed))}
                for name, route in ROUTERS.items():
                    picks = route(train.embeddings[rows], train.scores[rows], test.embeddings)
                    results[name] = np.array(
                        [test.scores[places, picks], np.ones(len(picks)), test.tokens[places, picks]]
                    )
            else:  # Every seed would label the same table.
                results = {
                    "APS": recording.run(
                        recording.optimizer(seed=seed).fit(recording.student, recording.table(rows))
                    )
                }
            if size == 100:
                central = Database(clusters=10, inputs_per_cluster=10)
                evaluator = LinearEvaluator(features="embeddings", loss="preference")
                program = recording.compile(everything, seed=seed, database=central, evaluator=evaluator)
                results["the paper's sampling"] = recording.run(program)
            for name, result in results.items():
                runs[name].append(against_best_fixed(recording, rows, result))
        yield from (summary(recording, name, size, results) for name, results in runs.items())


def more_or_less(recording: Recording) -> Iterator[Row]:
    """Votes and output budgets, on all the training rows."""
    rows, runs = np.arange(len(recording.train.inputs)), {}
    order = np.argsort(-recording.train.scores.mean(axis=0), kind="stable")
    for k in (k for k in VOTERS if k <= len(order)):
        runs[f"APS k={k}"] = recording.run(recording.compile(rows, k=k))
        runs[f"the paper's vote k={k}"] = recording.run(recording.compile(rows, k=k, voting="majority"))
        runs[f"lead of two k={k}"] = lead_of_two(order[:k], recording.test)
    for budget in BUDGETS:
        runs[f"APS output_budget={budget}"] = recording.run(recording.compile(rows, output_budget=budget))
    for name, result in runs.items():
        yield summary(recording, name, None, [against_best_fixed(recording, rows, result)])


@matplotlib.rc_context({"svg.hashsalt": "aps", "svg.fonttype": "none"})
def plot(figures: list[Row], path: Path) -> None:
    names = list(dict.fromkeys(row["table"] for row in figures if row["tokens"]))
    figure = Figure(figsize=(3.2 * len(names), 6), layout="constrained")
    lines = {
        "APS k": "APS, voting",
        "the paper's vote": "the paper's vote",
        "lead of two": "lead of two",
        "APS output": "APS, output budget",
    }
    for name, panels in zip(names, figure.subplots(2, len(names), squeeze=False).T, strict=True):
        rows = [row for row in figures if row["table"] == name and row["inputs"] == "all"]
        for panel, cost in zip(panels, ("calls", "tokens"), strict=True):
            for number, (start, label) in enumerate(lines.items()):
                points = [
                    r
                    for r in rows
                    if r["method"].startswith(start) or (r["method"] == "APS" and "APS" in start)
                ]
                x, gain, margin = (
                    zip(*[(r[cost], r["gain"], r["margin"]) for r in points], strict=True)
                    if points
                    else ((),) * 3
                )
                panel.errorbar(
                    x, gain, margin, marker="o", markersize=4, elinewidth=0.4, color=f"C{number}", label=label
                )
            panel.axhline(0, color="grey", linewidth=0.6)
        panels[0].set(title=name, xlabel="calls for each input")
        panels[1].set(xlabel="output tokens, % of best fixed")
    figure.supylabel("points over the best fixed prompt")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    figure.savefig(path, metadata={"Date": None})


def main(
    outcomes: Path = DATA / "outcomes", tables: tuple[str, ...] = (), seeds: int = 5, output: Path = RESULTS
) -> None:
    figures: list[Row] = []
    for folder in [outcomes / name for name in tables] or sorted(
        path.parent for path in outcomes.glob("*/train.jsonl")
    ):
        recording = Recording(folder)
        rows = [
            *one_call(recording, seeds),
            *(more_or_less(recording) if "answers" in recording.train.rows[0] else ()),
        ]
        print(tabulate(rows, headers="keys"), end="\n\n", flush=True)
        figures += rows
    publish("replay", figures, "scikit-learn", "sentence-transformers", folder=output)
    plot(figures, output / "replay.svg")


if __name__ == "__main__":
    cyclopts.run(main)
