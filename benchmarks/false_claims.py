"""How often a gain is claimed where there is none, and how often a real one is found.

The inputs are real questions and the outcomes are simulated. Each question has its own chance of being
answered, which is the same for every candidate, but for one whose chance is higher by the real gain.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cyclopts
import dspy
import numpy as np
from tabulate import tabulate

from aps_dspy import APS, Outcome, OutcomeTable, Results, text_match
from aps_dspy.comparison.trials import Item, Trial
from aps_dspy.inputs.encoder import embed, remember
from aps_dspy.spending.spend import Spend
from benchmarks import DATA, RESULTS, publish, read_lines

CACHE = Path("build/embeddings/false-claims.npy")
QUESTIONS = 300
HIGHEST_CHANCE = 0.8  # Leaves room for a gain of 20 points on every question.
FIRST_ROWS = 20
TWIN = "Please answer: {} Thanks"
SIZES = ((40, 5), (100, 10))  # Distinct training inputs, and prompts.
TEST_SIZES = (40, 100, 300)


class Case(NamedTuple):
    """One kind of simulated data."""

    title: str
    gain: float = 0
    forms: Sequence[str] = ("{}",)  # Each question appears in each, with the same outcomes.
    stopped: int = 0  # This many prompts are run on the first rows only.


REAL_GAINS = (Case("gain of 10", gain=0.1), Case("gain of 20", gain=0.2))
COMPILES = (Case("no gain"), Case("twins", forms=("{}", TWIN)), Case("gaps", stopped=2), *REAL_GAINS)
COMPARISONS = (
    Case("no gain"),
    Case("twins", forms=("{}", TWIN)),
    Case("repeats", forms=("{}",) * 5),
    *REAL_GAINS,
)


def simulate(case: Case, questions: list[str], inputs: int, candidates: int, seed: int) -> OutcomeTable:
    """The second candidate is the one with the gain."""
    rng = np.random.default_rng(seed)
    chosen = [questions[i] for i in rng.permutation(len(questions))[:inputs]]
    chances = np.tile(HIGHEST_CHANCE * rng.beta(2, 1, (inputs, 1)), candidates)
    chances[:, 1] += case.gain
    rows = [[Outcome(float(right)) for right in row] for row in rng.random(chances.shape) < chances]
    for row in rows[FIRST_ROWS:]:
        row[candidates - case.stopped :] = [Outcome(None)] * case.stopped
    texts = [form.format(question) for form in case.forms for question in chosen]
    return OutcomeTable(texts, ["", *map(str, range(1, candidates))], rows * len(case.forms))


def report_claims(table: OutcomeTable, seed: int) -> bool:
    """Whether the default optimizer's report says that the selector beats anything."""
    program = APS(metric=text_match, seed=seed).fit(dspy.Predict("question -> answer"), table)
    return program.report.gain_claimed


def comparison_claims(table: OutcomeTable, case: Case) -> bool:
    """Whether two methods with these outcomes differ significantly. A real gain must go to the right one."""
    trials = [
        Trial(method=name, seed=0, compile=Spend(), outcomes=[row[column] for row in table.rows])
        for column, name in enumerate(["first", "second"])
    ]
    items = [Item(id=str(place), input=text) for place, text in enumerate(table.inputs)]
    (pair,) = Results(settings={}, versions={}, overlap=0, items=items, trials=trials).differences
    return pair.significant and (pair.better == "second" or not case.gain)


def load_questions(outcomes: Path) -> list[str]:
    """Their embeddings and their twins' are kept on disk, since they take much of a first run."""
    questions = [row["input"].strip() for row in read_lines(outcomes / "mixed-gpt4/train.jsonl")[:QUESTIONS]]
    texts = questions + list(map(TWIN.format, questions))
    if not CACHE.exists():
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        np.save(CACHE, embed(texts))
    remember(texts, np.load(CACHE))
    return questions


def main(runs: int = 200, outcomes: Path = DATA / "outcomes", output: Path = RESULTS) -> None:
    """Print the percentage of runs that claim a gain: in a compile's report, and in a comparison."""
    questions, figures = load_questions(outcomes), {"runs": runs, "report": [], "comparison": []}
    for inputs, prompts in SIZES:
        row = {"inputs": inputs, "prompts": prompts}
        for case in COMPILES:
            claims = [report_claims(simulate(case, questions, inputs, prompts, s), s) for s in range(runs)]
            row[case.title] = 100 * sum(claims) / runs
            print(f"{inputs} inputs, {case.title}: {row[case.title]}%", file=sys.stderr)
        figures["report"].append(row)
    for inputs in TEST_SIZES:
        row = {"inputs": inputs}
        for case in COMPARISONS:
            claims = [comparison_claims(simulate(case, questions, inputs, 2, s), case) for s in range(runs)]
            row[case.title] = 100 * sum(claims) / runs
        figures["comparison"].append(row)
    for name in ("report", "comparison"):
        print(f"{name}:\n{tabulate(figures[name], headers='keys')}\n")
    publish("false_claims", figures, folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
