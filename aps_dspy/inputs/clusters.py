"""Group similar inputs: k-means on sentence embeddings."""

import warnings
from collections.abc import Sequence

import numpy as np

from aps_dspy.inputs.encoder import embed

MAX_CLUSTERED = 2000
MIN_CLUSTER_SIZE = 5


def cluster_count(wanted: int, texts: Sequence[str]) -> int:
    return max(1, min(wanted, len(set(texts)) // MIN_CLUSTER_SIZE))


def cluster(texts: Sequence[str], count: int, encoder: str, seed: int) -> list[list[int]]:
    """The positions of the texts in each cluster, nearest the centre first."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        distances = KMeans(count, n_init=4, random_state=seed).fit_transform(embed(texts, encoder))
    nearest, order = distances.argmin(axis=1), np.argsort(distances.min(axis=1), kind="stable")
    groups = [order[nearest[order] == label].tolist() for label in range(count)]
    return [group for group in groups if group]
