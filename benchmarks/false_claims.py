"""How often the report claims a gain on simulated tables where every prompt is equally good."""

from pathlib import Path

import cyclopts
import numpy as np
from tabulate import tabulate

from aps_dspy import Outcome, OutcomeTable
from benchmarks import DATA, RESULTS, publish
from benchmarks.recorded import Recording


def main(runs: int = 200, outcomes: Path = DATA / "outcomes", output: Path = RESULTS) -> None:
    """The inputs are real questions, each with a chance of being answered that no prompt changes."""
    recording, figures = Recording(outcomes / "mixed-gpt4"), []
    for inputs, prompts in ((40, 5), (100, 10)):
        claims = 0
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            right = rng.random((inputs, prompts)) < rng.beta(2, 1, (inputs, 1))
            texts = [recording.train.inputs[i] for i in rng.permutation(len(recording.train.inputs))[:inputs]]
            names = ["", *map(str, range(1, prompts))]
            table = OutcomeTable(texts, names, [[Outcome(float(cell)) for cell in row] for row in right])
            claims += recording.optimizer(seed=seed).fit(recording.student, table).report.gain_claimed
        figures.append({"inputs": inputs, "prompts": prompts, "runs": runs, "claims %": 100 * claims / runs})
    print(tabulate(figures, headers="keys"))
    publish("false_claims", figures, folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
