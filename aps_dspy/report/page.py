"""A report as one HTML page that needs no other file, with a plot of score against cost."""

from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from aps_dspy.base.rendering import image, render_page
from aps_dspy.report import report as wording
from aps_dspy.report.assessment import Assessment, CostBenefit, Result
from aps_dspy.report.report import PER_INPUTS, Report

WIDE_RANGE = 30  # Where the dearest costs this many times the cheapest, the axis is logarithmic.


def report_page(report: Report) -> str:
    """The verdict, the tables and a plot of score against cost. The page runs no script and loads nothing."""
    found = report.assessment
    plot = _plot(found, found.trade) if found and found.trade else None
    return render_page("report/page.html", report=report, found=found, image=plot, wording=wording)


Offsets = tuple[tuple[int, int], ...]  # Of a name from its mark, in points. Neighbours take them in turn.
ABOVE: Offsets = ((4, 9),)
BESIDE: Offsets = ((-11, -3), (6, -3))
BELOW: Offsets = ((4, -14), (4, -24), (4, -34))


class _Plot:
    """Draws results on one pair of axes."""

    def __init__(self, axes: Axes, found: Assessment, trade: CostBenefit) -> None:
        self.axes, self.unit, self.scale = axes, trade.unit, 100 if found.percent else 1

    def cost(self, result: Result) -> float:
        """Calls stand in where the variants' costs can't be compared."""
        if self.unit is None:
            return result.calls
        return result.cost(self.unit) * (PER_INPUTS if self.unit == "dollars" else 1)

    def draw(self, results: dict[str, Result], label: str, offsets: Offsets, **style: Any) -> None:
        """Each result with its interval, and its name beside it."""
        if not results:
            return
        ordered = sorted(results.items(), key=lambda item: self.cost(item[1]))
        costs, scores = [self.cost(result) for _, result in ordered], [result.score for _, result in ordered]
        means = [self.scale * score.mean for score in scores]
        spread = [
            [self.scale * (score.mean - score.low) for score in scores],
            [self.scale * (score.high - score.mean) for score in scores],
        ]
        style.setdefault("linestyle", "")
        self.axes.errorbar(costs, means, spread, label=label, elinewidth=0.7, **style)
        for (name, _), cost, mean, offset in zip(ordered, costs, means, cycle(offsets)):
            self.axes.annotate(
                name, (cost, mean), offset, textcoords="offset points", size=8, c=style["color"]
            )


@image
def _plot(found: Assessment, trade: CostBenefit) -> Figure:
    """A variant is marked with its number in the report's table."""
    figure = Figure(figsize=(9, 4.8))
    plot = _Plot(axes := figure.subplots(), found, trade)
    singles = {str(number): single.alone for number, single in enumerate(trade.singles) if single.alone}
    selectors = [*found.alternatives, trade.own]
    budgeted = {f"{share:g}": one for one in selectors if (share := one.budget or one.output_budget)}
    unbudgeted = {one.setting: one for one in selectors if not (one.budget or one.output_budget)}

    plot.draw(singles, "each variant alone", BESIDE, color="#566074", marker="s")
    plot.draw(
        dict(budgeted), f"k={trade.own.k}, at each budget", ABOVE, color="C0", marker="o", linestyle="-"
    )
    plot.draw(dict(unbudgeted), "no budget", BELOW, color="C2", marker="^")
    plot.draw(
        {"": trade.own}, "this selector", ABOVE, color="C3", marker="o", markersize=14, fillstyle="none"
    )

    costs = [plot.cost(result) for result in (*singles.values(), *selectors)]
    if min(costs) > 0 and max(costs) > WIDE_RANGE * min(costs):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        axes.set_xlim(left=-0.02 * max(costs))
    per = f"{PER_INPUTS:,} inputs" if trade.unit == "dollars" else "each input"
    axes.set(xlabel=f"{trade.unit or 'calls'} for {per}", ylabel=found.measure)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
