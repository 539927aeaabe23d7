"""Ridge regression at any shrinkage, with exact leave-one-out predictions, from one decomposition.

On principal components, ridge regression is one division for each component. A row's leave-one-out residual
is its residual divided by one minus its leverage: Rifkin and Lippert, "Notes on Regularized Least Squares"
(2007), as in scikit-learn's `RidgeCV`. Unlike that, this takes targets with gaps, and shares its
decomposition between the scores and the costs. The intercept is not shrunk.

Targets are inputs by variants, with NaN for a gap. Coordinates are inputs by components.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from aps_dspy.base.values import Floats
from aps_dspy.evaluators.gaps import known_mean
from aps_dspy.inputs.features import VARIANCE_SHARES, FeatureKind

SHRINKAGES = (0.3, 1, 3, 10, 30, 100, 300)
RESOLUTION = 1e-5  # In single precision, a component under this share of the largest is rounding error.
FEW_GAPS = 0.1  # A column with a smaller share of gaps isn't worth a decomposition of its own.
TINY = 1e-6  # Keeps a divisor above zero.

Singles = NDArray[np.float32]


class Components:
    """The principal components of a matrix, largest first.

    Attributes:
        mean: The matrix's mean row.
        directions: Its columns by components, each a unit vector.
        coordinates: Its rows by components.
        variances: The sum of squares along each component.
    """

    def __init__(self, matrix: Singles) -> None:
        self.mean = matrix.mean(axis=0)
        centred = matrix - self.mean
        wide = len(matrix) < matrix.shape[1]  # Decompose the smaller side: time then grows only with rows.
        variances, vectors = scipy.linalg.eigh(
            centred @ centred.T if wide else centred.T @ centred, driver="evd"
        )
        kept = np.flatnonzero(variances > RESOLUTION * variances.max(initial=1))[::-1]
        self.variances, vectors = variances[kept], vectors[:, kept]
        self.directions = centred.T @ vectors / np.sqrt(self.variances) if wide else vectors
        self.coordinates = centred @ self.directions


class FeatureSpace(Components):
    """The principal components of one or more kinds of feature, each scaled to its share of the variance."""

    def __init__(self, blocks: Mapping[FeatureKind, Singles]) -> None:
        self.sizes = {kind: block.shape[1] for kind, block in blocks.items()}
        variances = [max(float(block.var(axis=0).sum()), TINY) for block in blocks.values()]
        shares = np.array([VARIANCE_SHARES[kind] for kind in blocks])
        scales = np.sqrt(shares / shares.sum() / variances)
        self.scales = np.repeat(scales, list(self.sizes.values()))  # One for each feature.
        super().__init__(np.hstack(list(blocks.values())) * self.scales.astype(np.float32))
        self._parts: dict[bytes, Components] = {}

    def part(self, rows: NDArray[np.bool_]) -> Components:
        """The principal components of the coordinates of some rows."""
        if rows.tobytes() not in self._parts:
            self._parts[rows.tobytes()] = Components(self.coordinates[rows])
        return self._parts[rows.tobytes()]

    def on_features(self, weights: Floats, bias: Floats) -> tuple[dict[FeatureKind, Floats], Floats]:
        """A model of the coordinates, as weights on each kind of raw feature and a bias."""
        on_scaled = self.directions @ weights
        ends = np.cumsum(list(self.sizes.values()))
        by_kind = np.split(on_scaled * self.scales[:, None], ends[:-1])
        return dict(zip(self.sizes, by_kind, strict=True)), bias - self.mean @ on_scaled


class LinearFit(NamedTuple):
    """A linear model of a space's coordinates."""

    space: FeatureSpace
    weights: Floats  # Components by variants.
    bias: Floats  # One for each variant.
    held_out: Floats  # Inputs by variants: each prediction by a model that did not see that input.
    error: float  # The mean squared error of `held_out`, over the known targets.


def ridge(space: FeatureSpace, targets: Floats, shrinkage: float) -> LinearFit:
    """Fit each column of `targets` to the rows that have a value in it."""
    weights, bias, held_out = _solve(space, _with_column_means(targets), shrinkage)
    for rows, columns in _columns_with_many_gaps(targets):
        part, cells = space.part(rows), np.ix_(np.flatnonzero(rows), np.array(columns))
        on_part, part_bias, part_held_out = _solve(part, targets[cells], shrinkage)
        weights[:, columns] = part.directions @ on_part
        bias[columns] = part_bias - part.mean @ weights[:, columns]
        held_out[:, columns] = space.coordinates @ weights[:, columns] + bias[columns]
        held_out[cells] = part_held_out
    return LinearFit(space, weights, bias, held_out, squared_error(held_out, targets))


def constant_error(targets: Floats) -> float:
    """The leave-one-out error of the column means, which a model of the input has to beat."""
    counts = (~np.isnan(targets)).sum(axis=0)
    residuals = targets - known_mean(targets, axis=0)
    return float(np.nanmean((residuals * counts / (counts - 1).clip(1)) ** 2))


def squared_error(predicted: Floats, targets: Floats) -> float:
    """The mean over the known targets."""
    return float(np.nanmean((predicted - targets) ** 2))


def _solve(components: Components, targets: Floats, shrinkage: float) -> tuple[Floats, Floats, Floats]:
    """Weights, bias and leave-one-out predictions, for targets with no gap."""
    coordinates, bias = components.coordinates, targets.mean(axis=0)
    gain = (1 / (components.variances + shrinkage)).astype(np.float32)
    weights = gain[:, None] * (coordinates.T @ (targets - bias).astype(np.float32))
    leverage = np.einsum("ic,c,ic->i", coordinates, gain, coordinates) + 1 / len(coordinates)
    residuals = targets - bias - coordinates @ weights
    return weights, bias, targets - residuals / (1 - leverage).clip(TINY)[:, None]


def _with_column_means(targets: Floats) -> Floats:
    """In a few gaps the column's mean does little more than add a little shrinkage."""
    return np.where(np.isnan(targets), known_mean(targets, axis=0), targets)


def _columns_with_many_gaps(targets: Floats) -> Iterator[tuple[NDArray[np.bool_], list[int]]]:
    """Masks of rows, each with the columns that are known in just those rows."""
    known, alike = ~np.isnan(targets), defaultdict(list)
    counts = known.sum(axis=0)
    for column in np.flatnonzero((counts > 1) & (counts < (1 - FEW_GAPS) * len(known))):
        alike[known[:, column].tobytes()].append(int(column))
    for columns in alike.values():
        yield known[:, columns[0]], columns
