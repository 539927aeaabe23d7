"""How a labelling budget is best divided between prompts and inputs. It reads training rows only."""

from pathlib import Path

import cyclopts
import numpy as np
from tabulate import tabulate

from aps_dspy import LinearEvaluator
from aps_dspy.selection import Strategy, replay
from benchmarks import DATA, RESULTS, publish
from benchmarks.recorded import Recording

TABLES = ("gsm8k-gpt35", "gsm8k-llama2-wide", "mawps-llama2", "mixed-gpt4")
MIN_LEFT = 150


def accuracy(recording: Recording, budget: int, prompts: int, seed: int) -> float:
    """Fit to random prompts and as many inputs as the budget buys, and score on the last rows.

    None of them is the user's own, so the paper's rule serves, which gives the first no head start.
    """
    rng = np.random.default_rng(seed)
    rows, columns = (
        rng.permutation(len(recording.train.inputs)),
        rng.permutation(len(recording.variants))[:prompts],
    )
    labelled, left = rows[:-MIN_LEFT][: budget // prompts], recording.table(rows[-MIN_LEFT:], columns)
    policy = Strategy(LinearEvaluator(features="words", loss="regression"), voting="majority").fit(
        recording.table(labelled, columns)
    )
    return float(replay(policy, left).scores.mean())


def main(seeds: int = 40, outcomes: Path = DATA / "outcomes", output: Path = RESULTS) -> None:
    figures = []
    for recording in (Recording(outcomes / name) for name in TABLES):
        for budget in (300, 1000, 3000):
            counts = [count for count in (2, 3, 5, 8, 10, 16) if count <= len(recording.variants)]
            means = {
                f"{n} prompts": np.mean([accuracy(recording, budget, n, s) for s in range(seeds)])
                for n in counts
            }
            figures.append(
                {"table": recording.name, "calls": budget} | {k: round(100 * v, 1) for k, v in means.items()}
            )
    print(tabulate(figures, headers="keys", tablefmt="github"))
    publish("split", figures, folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
