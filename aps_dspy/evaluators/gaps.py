"""Compare the columns of a grid that has gaps. Grids are inputs by variants, with NaN for a gap.

A plain mean would favour a variant that missed the hard inputs. So each cell is taken as the sum of an effect
of its input and an effect of its variant: a two-way additive model, fitted to the known cells by least
squares. Its estimates serve learning alone. No reported figure rests on one.
"""

import numpy as np

from aps_dspy.base.statistics import unpaired
from aps_dspy.base.values import Floats

SWEEPS = 30  # Of alternating least squares, which settles in a few unless columns share almost no rows.


def fill(values: Floats) -> Floats:
    """Estimate each gap from its row and column. A column with no value gets the lowest in the grid."""
    known = ~np.isnan(values)
    if known.all() or not known.any():
        return np.nan_to_num(values)
    low, high = np.nanmin(values), np.nanmax(values)
    # One score can't tell how hard its input is.
    estimates = known_mean(values, axis=0) if unpaired(values) else _additive(values).clip(low, high)
    filled = np.where(known, values, estimates)
    return np.where(known.any(axis=0), filled, low)


def advantages(scores: Floats) -> Floats:
    """How far each score is above its input's mean, since how hard an input is says nothing of a variant.

    An input with only one score compares nothing, so its row becomes a gap.
    """
    compared = (~np.isnan(scores)).sum(axis=1, keepdims=True) > 1
    return np.where(compared, scores - fill(scores).mean(axis=1, keepdims=True), np.nan)


def known_mean(values: Floats, axis: int) -> Floats:
    """Like `np.nanmean`, but 0 where there is no value."""
    return np.nansum(values, axis) / (~np.isnan(values)).sum(axis).clip(1)


def _additive(values: Floats) -> Floats:
    of_input = np.zeros((len(values), 1))
    for _ in range(SWEEPS):
        of_variant = known_mean(values - of_input, axis=0)
        of_input = known_mean(values - of_variant, axis=1)[:, None]
    return of_input + of_variant
