"""Ridge regression at any shrinkage, with exact leave-one-out predictions, from one decomposition."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from aps_dspy.base.values import Floats
from aps_dspy.inputs.features import Kind

SHRINKAGES = (0.3, 1, 3, 10, 30, 100, 300)


class Fit(NamedTuple):
    """Weights on a basis's coordinates, and each row's prediction by a model that didn't see it."""

    basis: "Basis"
    weights: Floats
    bias: Floats
    held_out: Floats
    error: float


class Basis:
    """The principal components of one or more kinds of feature, each kind scaled to the same variance."""

    def __init__(self, blocks: Mapping[Kind, NDArray[np.float32]]) -> None:
        self.blocks = {
            kind: (block.mean(axis=0), _scale(block) / len(blocks) ** 0.5) for kind, block in blocks.items()
        }
        data = np.hstack([(blocks[kind] - mean) * scale for kind, (mean, scale) in self.blocks.items()])
        wide = len(data) < data.shape[1]  # Decompose the smaller side, so that time grows only with the rows.
        variances, vectors = eigh(data @ data.T if wide else data.T @ data, driver="evd")
        kept = np.flatnonzero(variances > 1e-3)[::-1]
        self.variances, vectors = variances[kept].astype(float), vectors[:, kept]
        self.directions = data.T @ vectors / np.sqrt(variances[kept]) if wide else vectors
        self.coordinates = data @ self.directions

    def on_features(self, weights: Floats, bias: Floats) -> tuple[dict[Kind, Floats], Floats]:
        """The same model as weights on the raw features."""
        stacked, by_kind = self.directions @ weights, {}
        for kind, (mean, scale) in self.blocks.items():
            by_kind[kind], stacked = stacked[: len(mean)] * scale, stacked[len(mean) :]
            bias = bias - mean @ by_kind[kind]
        return by_kind, bias


def ridge(basis: Basis, targets: Floats, shrinkage: float) -> Fit:
    bias, x = targets.mean(axis=0), basis.coordinates
    gain = (1 / (basis.variances + shrinkage)).astype(np.float32)
    weights = gain[:, None] * (x.T @ (targets - bias).astype(np.float32))
    leverage = np.einsum("ij,j,ij->i", x, gain, x) + 1 / len(x)
    misses = (targets - bias - x @ weights) / (1 - leverage).clip(1e-6)[:, None]
    return Fit(basis, weights, bias, targets - misses, float(np.mean(misses**2)))


def constant_error(targets: Floats) -> float:
    """The leave-one-out error of the column means, which a model of the input has to beat."""
    return float(targets.var(axis=0).mean() * (len(targets) / (len(targets) - 1)) ** 2)


def _scale(block: NDArray[np.float32]) -> float:
    return 1 / max(float(block.var(axis=0).sum()), 1e-6) ** 0.5
