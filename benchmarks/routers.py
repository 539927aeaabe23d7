"""Other ways to use a recorded table. A router picks a prompt for each test embedding."""

from collections import Counter

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.recorded import Answered, Split


def by_cluster(x: np.ndarray, scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    clusters = KMeans(10, n_init=2, random_state=0).fit(x)
    best = np.array(
        [scores[clusters.labels_ == label].sum(axis=0) + 1e-3 * scores.mean(axis=0) for label in range(10)]
    )
    return best.argmax(axis=1)[clusters.predict(test)]


def by_neighbours(x: np.ndarray, scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    return (KNeighborsRegressor(25).fit(x, scores).predict(test) + 1e-3 * scores.mean(axis=0)).argmax(axis=1)


def by_boosting(x: np.ndarray, scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    """One tree model from an input and a prompt to a score, as Prompt-OIRL's reward model."""
    width = scores.shape[1]

    def pairs(inputs: np.ndarray) -> np.ndarray:
        return np.hstack(
            [np.repeat(inputs, width, axis=0), np.tile(np.eye(width, dtype=np.float32), (len(inputs), 1))]
        )

    model = HistGradientBoostingRegressor(
        max_iter=50, max_depth=4, max_bins=16, early_stopping=False, random_state=0
    )
    return model.fit(pairs(x), scores.ravel()).predict(pairs(test)).reshape(-1, width).argmax(axis=1)


def lead_of_two(order: np.ndarray, test: Split) -> Answered:
    """Ask the best prompts in turn until one answer leads by two."""
    results = []
    for answers, scores, tokens in zip(test.answers, test.scores, test.costs, strict=True):
        for asked in range(1, len(order) + 1):
            tally = Counter(answers[j] for j in order[:asked] if answers[j]).most_common() + [("", 0)] * 2
            if (lead := tally[0][1] - tally[1][1]) >= 2 or lead > len(order) - asked:
                break
        winner = next(j for j in order if answers[j] == tally[0][0])
        results.append((scores[winner], asked, tokens[order[:asked]].sum()))
    return Answered(*np.array(results).T)


ROUTERS = {"cluster routing": by_cluster, "kNN": by_neighbours, "boosting": by_boosting}
