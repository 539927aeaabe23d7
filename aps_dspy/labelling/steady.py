"""Give cells the costs of steady use."""

from collections.abc import Sequence

from aps_dspy.labelling.cell import Cell
from aps_dspy.labelling.charged import charged
from aps_dspy.spending.spend import in_steady_use


def steadily_priced(rows: Sequence[Sequence[Cell]]) -> list[list[Cell]]:
    """Their outcomes change where the provider's cache was still cold. Their charges stay the real ones."""
    steady = iter(in_steady_use([(cell.variant, cell.charges) for row in rows for cell in row]))

    def priced(cell: Cell) -> Cell:
        charges = next(steady)
        return cell if charges == cell.charges else cell._replace(outcome=charged(cell.outcome, charges))

    return [[priced(cell) for cell in row] for row in rows]
