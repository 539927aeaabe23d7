"""Run the real optimizer and program on recorded outcomes, beside other selectors.

Gains are points on the test rows over the best single column of the same training rows. Each table is
compiled once in full, and its other settings come from `fit` on that run folder. The tables of
`benchmarks.savings` follow, and are published apart.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cyclopts
import numpy as np
from tabulate import tabulate

from aps_dspy import Database
from aps_dspy.report import paired_gain
from benchmarks import DATA, RESULTS, publish, savings
from benchmarks.priced_rivals import TwoModelRouter, agreement_cascade, mix
from benchmarks.recorded import Answered, BriefReport, Recording, recordings
from benchmarks.replay_plot import plot_one_model, plot_priced
from benchmarks.routers import ROUTERS, lead_of_two

SIZES = (100, 500)
VOTERS = (3, 5, 10)
OUTPUT_BUDGETS = (0.9, 0.75, 0.5, 0.4)
BUDGETS = (0.25, 0.5, 1.0)
PRICED_VOTERS = 4
FEW_PRICED_ROWS, THEIR_BUDGET = 300, 0.5
CONFIDENCE_BINS = 5

Row = dict[str, Any]
Draw = tuple[np.ndarray, dict[str, Answered]]  # Some training rows, and each method's answers from them.


def against_best_fixed(recording: Recording, rows: np.ndarray, answered: Answered) -> np.ndarray:
    """The gain and calls of each test row, and its cost as a share of the best column's mean."""
    best, test = recording.best_column(rows), recording.test
    gains = answered.scores - test.scores[:, best]
    return np.array([gains, answered.calls, answered.costs / test.costs[:, best].mean()])


def confidence_gap(answered: Answered) -> float:
    """The mean distance between confidence and score, over equal bins. Strange inputs have none."""
    assert answered.confidence is not None
    rising = np.argsort(answered.confidence, kind="stable")[: np.isfinite(answered.confidence).sum()]
    bins = np.array_split(rising, CONFIDENCE_BINS)
    return float(np.mean([abs((answered.confidence - answered.scores)[rows].mean()) for rows in bins]))


def summaries(recording: Recording, size: int | None, draws: list[Draw], **more: Any) -> Iterator[Row]:
    """One row for each method: its mean over the draws."""
    for method, first in draws[0][1].items():
        results = [against_best_fixed(recording, rows, answers[method]) for rows, answers in draws]
        gains, calls, costs = np.mean(results, axis=0)
        interval = paired_gain(gains) if gains.any() else None
        row = {"table": recording.name, "inputs": size or "all", "method": method, **more}
        row["gain"] = round(100 * gains.mean(), 2)
        row["margin"] = round(50 * (interval.high - interval.low), 1) if interval else 0
        row["calls"] = round(calls.mean(), 2)
        cost = round(100 * costs.mean()) if "chars" in recording.test.rows[0] else None
        row["dollars" if recording.columns else "tokens"] = cost
        if first.confidence is not None:
            row["confidence gap"] = round(np.mean([confidence_gap(found[method]) for _, found in draws]), 3)
        yield row


def drawn_rows(recording: Recording, size: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(recording.train.inputs))[:size]


def routed(recording: Recording, rows: np.ndarray) -> dict[str, Answered]:
    """The other routers, at one call."""
    train, test = recording.train, recording.test
    return {
        name: test.answered_by(route(train.embeddings[rows], train.scores[rows], test.embeddings))
        for name, route in ROUTERS.items()
    }


def few_inputs(recording: Recording, size: int, seed: int) -> Draw:
    """One call, learned from a few rows."""
    rows = drawn_rows(recording, size, seed)
    answers = {"APS": recording.run(recording.compile(rows, seed=seed))} | routed(recording, rows)
    if size == 100:
        central = Database(clusters=10, inputs_per_cluster=10)
        evaluator = BriefReport(features="embeddings", loss="preference")
        everything = np.arange(len(recording.train.inputs))
        program = recording.compile(
            everything, seed=seed, database=central, evaluator=evaluator, voting="majority"
        )
        answers["the paper's sampling"] = recording.run(program)
    return rows, answers


def one_model(recording: Recording, seeds: int, run_dir: Path) -> Iterator[Row]:
    """One call at several sizes. Then votes and output budgets, on all the training rows."""
    for size in SIZES:
        yield from summaries(recording, size, [few_inputs(recording, size, seed) for seed in range(seeds)])
    rows = np.arange(len(recording.train.inputs))
    answers = {"APS": recording.run(recording.compile(rows, run_dir=run_dir))} | routed(recording, rows)
    if "answers" in recording.train.rows[0]:
        order = np.argsort(-recording.train.scores.mean(axis=0), kind="stable")
        for k in (k for k in VOTERS if k <= len(order)):
            answers[f"APS k={k}"] = recording.run(recording.fit(run_dir, k=k))
            answers[f"the paper's vote k={k}"] = recording.run(recording.fit(run_dir, k=k, voting="majority"))
            answers[f"lead of two k={k}"] = lead_of_two(order[:k], recording.test)
        for share in OUTPUT_BUDGETS:
            answers[f"APS output_budget={share}"] = recording.run(recording.fit(run_dir, output_budget=share))
    yield from summaries(recording, None, [(rows, answers)])


def rivals(
    recording: Recording, rows: np.ndarray, budget: float, router: TwoModelRouter
) -> dict[str, Answered]:
    allowance = budget * recording.train.costs[rows, recording.best_column(rows)].mean()
    return {
        "mix": mix(recording, rows, allowance),
        "router": router(allowance),
        "agreement": agreement_cascade(recording, rows, allowance),
    }


def priced(recording: Recording, seeds: int, run_dir: Path) -> Iterator[Row]:
    """Each budget on all the training rows, and then one on a few."""
    rows = np.arange(len(recording.train.inputs))
    router = TwoModelRouter(recording, rows)
    programs = [recording.compile(rows, k=PRICED_VOTERS, budget=BUDGETS[0], run_dir=run_dir)]
    programs += [recording.fit(run_dir, k=PRICED_VOTERS, budget=budget) for budget in BUDGETS[1:]]
    for budget, program in zip(BUDGETS, programs, strict=True):
        answers = {"APS": recording.run(program)} | rivals(recording, rows, budget, router)
        yield from summaries(recording, None, [(rows, answers)], budget=budget)

    draws = []
    for seed in range(seeds):
        rows = drawn_rows(recording, FEW_PRICED_ROWS, seed)
        program = recording.compile(rows, k=PRICED_VOTERS, budget=THEIR_BUDGET, seed=seed)
        others = rivals(recording, rows, THEIR_BUDGET, TwoModelRouter(recording, rows))
        draws.append((rows, {"APS": recording.run(program)} | others))
    yield from summaries(recording, FEW_PRICED_ROWS, draws, budget=THEIR_BUDGET)


def priced_means(figures: list[Row]) -> Iterator[Row]:
    """Each method at each budget, over the priced tables."""
    alike = defaultdict(list)
    for row in figures:
        if "budget" in row:
            alike[row["inputs"], row["method"], row["budget"]].append(row)
    for (inputs, method, budget), rows in alike.items():
        names = [name for name in ("gain", "calls", "dollars", "confidence gap") if name in rows[0]]
        means = {name: round(float(np.mean([row[name] for row in rows])), 3) for name in names}
        yield {"table": "mean", "inputs": inputs, "method": method, "budget": budget} | means


def main(
    outcomes: Path = DATA / "outcomes",
    priced_outcomes: Path = DATA / "priced",
    savings_outcomes: Path = DATA / "savings",
    tables: tuple[str, ...] = (),
    seeds: int = 5,
    output: Path = RESULTS,
) -> None:
    figures: list[Row] = []
    for recording in map(Recording, recordings(priced_outcomes, tables) + recordings(outcomes, tables)):
        with TemporaryDirectory() as run_dir:
            rows = list((priced if recording.columns else one_model)(recording, seeds, Path(run_dir)))
        print(tabulate(rows, headers="keys"), end="\n\n", flush=True)
        figures += rows
    if figures:
        means = list(priced_means(figures))
        print(tabulate(means, headers="keys"), end="\n\n", flush=True)
        publish("replay", figures + means, "scikit-learn", "sentence-transformers", folder=output)
        plot_one_model(figures, output / "replay.svg")
        plot_priced(figures, output / "priced.svg")
    savings.main(savings_outcomes, tables=tables, seeds=min(seeds, savings.MOST_SEEDS), output=output)


if __name__ == "__main__":
    cyclopts.run(main)
