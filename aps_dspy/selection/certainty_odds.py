"""What each variant's own certainty is worth: how it moves the log odds that its answer is right."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import logit

from aps_dspy.answers.certainty import Certainty
from aps_dspy.base.statistics import estimated_lead
from aps_dspy.base.values import Floats, Frozen
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.logit import Options, fit_logit, log_odds
from aps_dspy.selection.votes import Answers

SUREST = 1e-7  # Providers round a probability that is nearer to 1.
UNLISTED = 3e-4  # The chance of an answer that a classifier doesn't list among its likeliest.
DOUBTFUL_SHARE = 0.02
PRIOR_STRENGTH = 1  # In inputs.

Certainties = Sequence[Sequence[Certainty]]  # Inputs by variants.


class CertaintyOdds(Frozen):
    """A line on the log odds of one variant's certainty. It gives 0 where that is as usual.

    Attributes:
        full: What stands for being sure, such as 100 for a percentage.
        from_tokens: Whether it was learned from token probabilities, so that serving must ask for them.
        doubtful: What one of the least sure answers in training got.
        unknown: What an answer gets whose certainty is missing.
    """

    slope: float
    offset: float
    full: float = 1
    from_tokens: bool = False
    doubtful: float = 0
    unknown: float = 0

    def reads(self, certainty: Certainty) -> bool:
        """Whether it is known, and of the kind that was learned from."""
        return certainty.value is not None and certainty.from_tokens == self.from_tokens

    def of(self, certainty: Certainty) -> float:
        if certainty.value is None or not self.reads(certainty):
            return self.unknown
        return self.offset + self.slope * float(_log_odds(np.array(certainty.value / self.full)))

    @classmethod
    def learned(cls, certainties: Sequence[Certainty], quality: Floats) -> Self | None:
        """None unless the surer answers clearly score better. `quality` is from 0 to 1, or NaN."""
        rows = [i for i, one in enumerate(certainties) if one.value is not None and not np.isnan(quality[i])]
        if not rows:
            return None
        values, quality = np.array([certainties[i].value for i in rows]), quality[rows]
        usual = float(log_odds(np.array(quality.mean())))
        if certainties[rows[0]].chances:  # A classifier's probabilities are calibrated already.
            return cls(slope=1, offset=-usual)
        full = max(values.max(), 1)
        said = _log_odds(values / full)
        agreement = (said - said.mean()) * (quality - quality.mean())
        if np.ptp(said) == 0 or estimated_lead(agreement, np.zeros_like(agreement)) <= 0:
            return None
        terms = np.column_stack([np.ones_like(said), said - said.mean()])
        prior = {"usual": usual, "slope": 0.0}
        found = fit_logit(Options(terms, np.arange(len(rows)), quality), prior, PRIOR_STRENGTH)
        offset = found["usual"] - usual - found["slope"] * said.mean()
        from_tokens = certainties[rows[0]].from_tokens
        doubtful = offset + found["slope"] * np.quantile(said, DOUBTFUL_SHARE)
        return cls(slope=found["slope"], offset=offset, full=full, from_tokens=from_tokens, doubtful=doubtful)


def learn_certainties(table: OutcomeTable, quality: Floats) -> dict[int, CertaintyOdds]:
    """For the variants whose certainty tells anything."""
    rows = table.distinct
    columns = zip(*(table.certainties[row] for row in rows), strict=True)
    found = {j: CertaintyOdds.learned(column, quality[rows, j]) for j, column in enumerate(columns)}
    return {j: odds for j, odds in found.items() if odds}


def backing(answers: Answers, certainties: Certainties) -> Floats:
    """For each answer, the log of a classifier's chance for it, against that for its own answer.

    Even a classifier that is unsure can tell a near miss from an answer that is out of the question.
    """
    found = np.zeros((len(answers), len(answers[0]) if len(answers) else 0))
    for row, given, sure in zip(found, answers, certainties, strict=True):
        if listed := next((one.chances for one in sure if one.chances), ()):
            chances = dict(reversed(listed))
            row[:] = np.log([chances.get(answer, UNLISTED) / listed[0][1] for answer in given])
    return found


def _log_odds(chances: Floats) -> Floats:
    return logit(chances.clip(SUREST, 1 - SUREST))
