"""Group similar inputs: k-means on sentence embeddings."""

import warnings
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from aps_dspy.inputs.encoder import embed

MAX_CLUSTERED = 2000
MIN_CLUSTER_SIZE = 5
KINDS_SAMPLE = 300
MIN_SILHOUETTE = 0.1  # Below this, clusters are cuts through one cloud of inputs and no kinds of their own.


def cluster_count(wanted: int, texts: Sequence[str]) -> int:
    """`wanted`, or fewer where the clusters would be too small."""
    return max(1, min(wanted, len(set(texts)) // MIN_CLUSTER_SIZE))


def count_kinds(texts: Sequence[str], most: int, encoder: str) -> int:
    """How many plainly different kinds the texts are of, by the best silhouette (Rousseeuw, 1987)."""
    return _count_kinds(tuple(dict.fromkeys(texts))[:KINDS_SAMPLE], most, encoder)


@lru_cache(maxsize=8)  # An estimate and the compile that follows ask the same.
def _count_kinds(sample: tuple[str, ...], most: int, encoder: str) -> int:
    counts = range(2, cluster_count(most, sample) + 1)
    if not counts:
        return 1

    from sklearn.metrics import silhouette_score

    vectors, silhouettes = embed(sample, encoder), {1: MIN_SILHOUETTE}
    for count in counts:
        nearest = _distances(vectors, count, seed=0).argmin(axis=1)
        if len(set(nearest)) == count:
            silhouettes[count] = silhouette_score(vectors, nearest, metric="cosine")
    return max(silhouettes, key=silhouettes.__getitem__)


def cluster(texts: Sequence[str], count: int, encoder: str, seed: int) -> list[list[int]]:
    """The positions of the texts in each cluster, nearest the centre first."""
    distances = _distances(embed(texts, encoder), count, seed)
    nearest, order = distances.argmin(axis=1), np.argsort(distances.min(axis=1), kind="stable")
    groups = [order[nearest[order] == label].tolist() for label in range(count)]
    return [group for group in groups if group]


def _distances(vectors: NDArray[np.float32], count: int, seed: int) -> NDArray[np.float32]:
    """Texts by centres."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(count, n_init=4, random_state=seed).fit_transform(vectors)
