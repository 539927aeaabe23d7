import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from aps_dspy import APSError, PromptSelector
from aps_dspy.evaluators import Evaluator, FixedScorer, Scorer, check_evaluator
from tests.fakes import accuracy, aps, examples, student


class ByWord(Scorer):
    kind: str = "by word"
    means: dict[str, list[float]]

    @property
    def width(self):
        return len(self.means["sum"])

    def score(self, texts):
        return np.array([self.means["sum" if "sum" in text else "other"] for text in texts])


@dataclass  # Neither frozen nor hashable.
class WordEvaluator(Evaluator):
    scorer: type = ByWord

    def fit(self, table, seed=0):
        sums = np.array(["sum" in text for text in table.inputs])
        totals = {"sum": np.nansum(table.scores[sums], 0), "other": np.nansum(table.scores[~sums], 0)}
        return self.scorer(means=totals)


class Nameless(ByWord):
    pass


class OneRow(ByWord):
    kind: str = "one row"

    def score(self, texts):
        return super().score(texts)[0]


class Impostor(ByWord):
    kind: str = "fixed"


def test_a_users_evaluator_compiles_saves_and_loads(engine):
    program = aps(evaluator=WordEvaluator()).compile(student(), trainset=examples())
    program.save("selector.json")
    again = PromptSelector(student())
    again.load("selector.json")
    assert again.report.gain_claimed and accuracy(again, examples(6, start=100)) == 1

    text = Path("selector.json").read_text()
    Path("selector.json").write_text(text.replace(json.dumps("by word"), json.dumps("elsewhere")))
    with pytest.raises(APSError, match="import its class"):
        again.load("selector.json")


@pytest.mark.parametrize(
    ("scorer", "cause"),
    [(dict, "must return"), (Nameless, "kind of its own"), (OneRow, "a row for each"), (Impostor, "trial")],
)
def test_one_that_could_not_work_is_refused_before_any_call(engine, scorer, cause):
    with pytest.raises(APSError, match=cause):
        check_evaluator(WordEvaluator(scorer))
    assert not engine.requests and FixedScorer(scores=(1,)).kind == "fixed"
