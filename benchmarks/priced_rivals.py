"""Other ways to spend a budget on a priced table. Each learns from some training rows and answers the test.

`allowance` is the mean cost of an input, in dollars.
"""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import cross_val_predict

from benchmarks.recorded import Answered, Recording, Split

MOST_CALLS = 4
SHRINKAGES = (0.3, 1, 3, 10, 30)
THRESHOLDS = 101
ROUNDING = 1 + 1e-9  # A budget of exactly one column's cost admits that column.


def mix(recording: Recording, rows: np.ndarray, allowance: float) -> Answered:
    """A coin toss between the two columns that do best together. The expected result is given."""
    scores, costs = recording.train.scores[rows].mean(axis=0), recording.train.costs[rows].mean(axis=0)
    options = []
    for cheap, dear in product(range(len(costs)), repeat=2):
        if costs[cheap] <= allowance and (cheap == dear or costs[dear] > allowance):
            chance = (allowance - costs[cheap]) / (costs[dear] - costs[cheap]) if cheap != dear else 0
            shares = np.bincount([cheap, dear], [1 - chance, chance], len(costs))
            options.append(shares)
    shares, test = max(options, key=lambda shares: shares @ scores), recording.test
    return Answered(test.scores @ shares, np.ones(len(test.rows)), test.costs @ shares)


class TwoModelRouter:
    """In the manner of RouteLLM (Ong et al., 2024): one weak column, one strong one, and a threshold.

    Ridge regression on embeddings predicts what the strong gains over the weak, and the inputs above the
    threshold go to the strong. The pair and the threshold are those that do best out of fold.
    """

    def __init__(self, recording: Recording, rows: np.ndarray) -> None:
        train, self.test = recording.train, recording.test
        self.scores, self.costs, x = train.scores[rows], train.costs[rows], train.embeddings[rows]
        model = RidgeCV(SHRINKAGES).fit(x, self.scores)
        self.held_out = cross_val_predict(Ridge(model.alpha_), x, self.scores)
        self.predicted = model.predict(self.test.embeddings)

    def __call__(self, allowance: float) -> Answered:
        _, weak, strong, threshold = max(self._options(allowance))
        gains = self.predicted[:, strong] - self.predicted[:, weak]
        return self.test.answered_by(np.where(gains > threshold, strong, weak))

    def _options(self, allowance: float) -> Iterator[tuple[float, int, int, float]]:
        rows = np.arange(len(self.scores))
        for weak, strong in combinations(np.argsort(self.costs.mean(axis=0)), 2):
            gains = self.held_out[:, strong] - self.held_out[:, weak]
            for threshold in [-np.inf, *np.quantile(gains, np.linspace(0, 1, THRESHOLDS)), np.inf]:
                picks = np.where(gains > threshold, strong, weak)
                if self.costs[rows, picks].mean() <= allowance * ROUNDING:
                    yield self.scores[rows, picks].mean(), weak, strong, threshold


def agreement_cascade(recording: Recording, rows: np.ndarray, allowance: float) -> Answered:
    """The best chain of up to four columns, from cheap to dear, that stops when two agree.

    If none do, the last answer stands. The chain is mixed with the next best to use the whole budget.
    """
    train, test = recording.train, recording.test
    by_cost = np.argsort(train.costs[rows].mean(axis=0))
    chains = [chain for calls in range(1, MOST_CALLS + 1) for chain in combinations(by_cost, calls)]
    answers = _numbered(train)
    tried = [_until_two_agree(np.array(chain), train, answers) for chain in chains]
    scores, costs = np.array([(one.scores[rows].mean(), one.costs[rows].mean()) for one in tried]).T

    within = costs <= allowance * ROUNDING
    gaps = np.where(within[:, None] & ~within, costs - costs[:, None], np.inf)  # Cheap chains by dear ones.
    chances = (allowance - costs[:, None]).clip(0) / gaps
    mixed = np.where(within[:, None], scores[:, None] + chances * (scores - scores[:, None]), -np.inf)
    cheap, dear = np.unravel_index(mixed.argmax(), mixed.shape)
    first, second = (_until_two_agree(np.array(chains[j]), test, _numbered(test))[:3] for j in (cheap, dear))
    return Answered(*((1 - chances[cheap, dear]) * np.array(first) + chances[cheap, dear] * np.array(second)))


def _numbered(split: Split) -> np.ndarray:
    """Each answer as the first column that gave it. An empty one agrees with nothing."""
    return np.array([[row.index(one) if one else j for j, one in enumerate(row)] for row in split.answers])


def _until_two_agree(chain: np.ndarray, split: Split, answers: np.ndarray) -> Answered:
    asked, rows = answers[:, chain], np.arange(len(answers))
    stops = np.tril(asked[:, :, None] == asked[:, None, :], -1).any(axis=2)
    stops[:, -1] = True
    last = stops.argmax(axis=1)
    return Answered(
        split.scores[rows, chain[last]], last + 1.0, split.costs[:, chain].cumsum(axis=1)[rows, last]
    )
