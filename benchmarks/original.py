"""What asking for evidence saves where it is the best prompt, and what it costs where it is not.

It reads training rows only. Each table is cut to a few inputs to learn from, and scored on the rest.
"""

from pathlib import Path

import cyclopts
import numpy as np
from tabulate import tabulate

from aps_dspy import LinearEvaluator
from aps_dspy.selection import Strategy, replay
from benchmarks import DATA, RESULTS, publish
from benchmarks.recorded import Recording, recordings

MOST_ROWS = 1500
# At one call, the paper's rule takes the best score on the training inputs and asks for no evidence.
RULES = {"APS": Strategy(LinearEvaluator()), "the best score": Strategy(LinearEvaluator(), voting="majority")}


def gains(recording: Recording, place: str, inputs: int, draws: int) -> dict[str, float]:
    """Mean points over the original, where that is the best, the middle or the worst prompt of the table."""
    rows = np.arange(len(recording.train.inputs))[:MOST_ROWS]
    ranked = np.argsort(-recording.train.scores[rows].mean(axis=0), kind="stable")
    original = ranked[{"best": 0, "middle": len(ranked) // 2, "worst": -1}[place]]
    table = recording.table(rows, [original, *np.setdiff1d(ranked, original)])
    _ = table.groups  # Found once, and shared by the parts that are taken.
    found: dict[str, list[float]] = {name: [] for name in RULES}
    for draw in range(draws):
        shuffled = np.random.default_rng(draw).permutation(rows)
        training, rest = RULES["APS"].train(table.take(shuffled[:inputs])), table.take(shuffled[inputs:])
        for name, strategy in RULES.items():
            scores = replay(strategy.policy(training, confidence=False), rest).scores
            found[name].append(100 * (scores - rest.scores[:, 0]).mean())
    return {name: round(float(np.mean(values)), 2) for name, values in found.items()}


def main(
    inputs: int = 60, draws: int = 40, outcomes: Path = DATA / "outcomes", output: Path = RESULTS
) -> None:
    figures = [
        {"table": recording.name, "original": place} | gains(recording, place, inputs, draws)
        for recording in map(Recording, recordings(outcomes))
        for place in ("best", "middle", "worst")
    ]
    for place in ("best", "middle", "worst"):
        rows = [row for row in figures if row["original"] == place]
        means = {name: round(float(np.mean([row[name] for row in rows])), 2) for name in RULES}
        figures.append({"table": "mean", "original": place} | means)
    print(tabulate(figures, headers="keys", tablefmt="github"))
    publish("original", figures, folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
