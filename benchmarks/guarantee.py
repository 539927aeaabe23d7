"""How often the guarantee of `max_loss` is broken, on hosted models' recorded answers.

A draw takes training rows at random from a whole table. It is broken if the selector that comes back loses
more than `max_loss` against the original on all the other rows. At 90% confidence, a tenth may be.

Most draws use the real `fit` on a table of outcomes, and replay its policy. A table can't hold the local
classifier, so fewer draws use the real `compile` and the real program, which take far longer.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import exp
from pathlib import Path
from typing import NamedTuple

import cyclopts
import dspy
import numpy as np
from scipy.stats import binomtest
from tabulate import tabulate

from aps_dspy import APS, LinearEvaluator, Outcome, OutcomeTable, PromptSelector, Variant
from aps_dspy.selection import replay
from benchmarks import DATA, RESULTS, publish
from benchmarks.recorded import Split
from benchmarks.savings import HostedModels, Row, Setting, is_gold, means

WINOGRANDE = Setting("winogrande", "gpt-4-turbo", ("llama-3-70b",), max_loss=0.05)
PRODUCTS = Setting("products", "claude-3.5-sonnet", ("gpt-4o-mini",), max_loss=0.1)
BANKING = Setting("banking77", "gpt-4/3-shot", ("gpt-3.5/1-shot",), max_loss=0.05)


class NoRefits(LinearEvaluator):
    """The default evaluator, without the report's slow refits. It gives the same selector."""

    folds = 0


class Draw(NamedTuple):
    """Whether a cheaper policy passed, and the selector's loss and share of the cost on the other rows."""

    passed: bool
    loss: float
    share: float


class Case:
    """A setting, with its training and test rows as one population to draw from."""

    def __init__(self, folder: Path, setting: Setting, labels: bool = False) -> None:
        self.setting, self.labels, self.models = setting, labels, HostedModels(folder, setting)
        self.whole = Split(setting.table, self.models.train.rows + self.models.test.rows, self.models.columns)

    @cached_property
    def table(self) -> OutcomeTable:
        """The dear model is the original. Without labels, the score is agreement with it."""
        whole, others = self.whole, self.setting.others
        columns = [self.models.dear, *map(self.models.names.index, others)]
        return OutcomeTable(
            whole.inputs,
            rows=[[self._outcome(i, j) for j in columns] for i in range(len(whole.rows))],
            ids=[row.get("group") or row["input"] for row in whole.rows],
            variants=[Variant(), *(Variant(model=name) for name in others)],
        )

    def fitted(self, drawn: np.ndarray, rest: np.ndarray, seed: int) -> Draw:
        optimizer = APS(
            metric=is_gold if self.labels else None,
            models={name: self.models.lms[name] for name in self.setting.others},
            k=3,
            max_loss=self.setting.max_loss,
            evaluator=NoRefits(),
            seed=seed,
        )
        with dspy.context(**self.models.context):
            program = optimizer.fit(dspy.Predict("question -> answer"), self.table.take(drawn))
        unseen = self.table.take(rest)
        played = replay(program.selection.require_policy(), unseen)
        loss = float(np.mean(unseen.scores[:, 0] - played.scores))
        return Draw(has_passed(program), loss, played.dollars.sum() / unseen.dollars[:, 0].sum())

    def compiled(self, drawn: np.ndarray, rest: np.ndarray, seed: int) -> Draw:
        """With the local classifier, and no labels."""
        program = self.models.compile([self.whole.rows[i] for i in drawn], seed=seed)
        figures = self.models.figures(program, [self.whole.rows[i] for i in rest])
        return Draw(has_passed(program), 1 - figures["agreement"] / 100, figures["dollars"] / 100)

    def _outcome(self, i: int, j: int) -> Outcome:
        whole = self.whole
        answers, logprobs = whole.answers[i], whole.rows[i].get("logprobs")
        outcome = {
            "score": whole.scores[i, j] if self.labels else float(answers[j] == answers[self.models.dear]),
            "answer": answers[j] or None,
            "input_tokens": int(whole.input_tokens[i, j]),
            "output_tokens": int(whole.output_tokens[i, j]),
            "dollars": whole.costs[i, j],
        }
        if logprobs and logprobs[j] is not None:
            outcome["certainty"] = exp(logprobs[j])
        return Outcome(**outcome)


def has_passed(program: PromptSelector) -> bool:
    assert program.report and program.report.guarantee
    return program.report.guarantee.passed


def summary(case: Case, method: Callable[[np.ndarray, np.ndarray, int], Draw], size: int, count: int) -> Row:
    """All but the counts are percentages. The upper limit is that of an exact 95% interval."""
    draws = []
    for seed in range(count):
        order = np.random.default_rng([size, seed]).permutation(len(case.whole.rows))
        draws.append(method(order[:size], order[size:], seed))
    is_broken = [bool(draw.loss > (case.setting.max_loss or 0)) for draw in draws]
    each = [
        {
            "broken": 100 * broken,
            "passed": 100 * draw.passed,
            "loss": 100 * draw.loss,
            "dollars": 100 * draw.share,
        }
        for draw, broken in zip(draws, is_broken, strict=True)
    ]
    return {
        "table": case.setting.table,
        "labels": case.labels,
        "max_loss": case.setting.max_loss,
        "selector": method.__name__,
        "inputs": size,
        "draws": count,
        **means(each),
        "broken, upper limit": round(100 * binomtest(sum(is_broken), count).proportion_ci().high, 1),
        "worst loss": round(100 * float(max(draw.loss for draw in draws)), 2),
    }


def summaries(folder: Path, sizes: tuple[int, ...], draws: int, compiles: int) -> Iterator[Row]:
    for case in (Case(folder, WINOGRANDE, labels=True), Case(folder, PRODUCTS)) if draws else ():
        yield from (summary(case, case.fitted, size, draws) for size in sizes)
    if compiles:
        case = Case(folder, BANKING)
        yield from (summary(case, case.compiled, size, compiles) for size in sizes)


def main(
    savings_outcomes: Path = DATA / "savings",
    sizes: tuple[int, ...] = (300, 1500),
    draws: int = 200,
    compiles: int = 10,
    output: Path = RESULTS,
) -> None:
    """Count the broken guarantees, and publish the figures.

    Args:
        sizes: The training rows of a draw.
        draws: For each size and table, the draws that use `fit`.
        compiles: For each size, the draws that use `compile`.
    """
    figures = []
    for row in summaries(savings_outcomes, sizes, draws, compiles):
        print(row, flush=True)
        figures.append(row)
    print(tabulate(figures, headers="keys"))
    publish("guarantee", figures, "scikit-learn", "sentence-transformers", folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
