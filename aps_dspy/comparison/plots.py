"""The report's charts, as SVG."""

import io
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from aps_dspy.comparison.records import HeatMap

if TYPE_CHECKING:
    from aps_dspy.comparison.results import Results

STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a method's name is text.
    "svg.hashsalt": "aps",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
MARKERS = "osD^vP*X<>"
# Hollow, because methods that return the same program land on one point.
MARK: Any = {"fillstyle": "none", "markersize": 10, "elinewidth": 0.8, "linestyle": ""}


@matplotlib.rc_context(STYLE)
def score_against_cost(results: "Results") -> str:
    figure, scale = Figure(figsize=(10, 4)), 100 if results.percent else 1
    panels = figure.subplots(1, 3, sharey=True)
    titles = ("calls for each input", "tokens for each input", "calls to compile")
    marks = {}
    for number, summary in enumerate(results.summaries):
        if score := summary.score:
            spread = [[scale * (score.mean - score.low)], [scale * (score.high - score.mean)]]
            style = MARK | {"marker": MARKERS[number % 9], "color": f"C{number}"}
            for panel, cost in zip(
                panels, (summary.calls, summary.tokens, summary.compile_calls), strict=True
            ):
                marks[summary.method] = panel.errorbar(cost, scale * score.mean, spread, **style)
    for panel, title in zip(panels, titles, strict=True):
        panel.set_xlabel(title)
        panel.update_datalim([(0, panel.dataLim.y0 if marks else 0)])
        panel.autoscale_view()
    panels[0].set_ylabel("score")
    figure.legend(marks.values(), marks.keys(), loc="outside right upper", frameon=False)
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def leads(results: "Results") -> str:
    """How far the leader is ahead of each other method."""
    leader, scale = results.leader.method, 100 if results.percent else 1
    pairs = [pair for pair in results.differences if leader in (pair.better, pair.worse)]
    figure = Figure(figsize=(8, 1.2 + 0.35 * len(pairs)))
    axes = figure.subplots()
    for row, pair in enumerate(pairs):
        sign, colour = scale if pair.better == leader else -scale, "C0" if pair.significant else "grey"
        axes.plot([sign * pair.gain.low, sign * pair.gain.high], [row, row], color=colour)
        axes.plot(sign * pair.gain.mean, row, "o", color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(pairs)), [pair.against(leader) for pair in pairs])
    axes.set_ylim(len(pairs) - 0.5, -0.6)
    axes.set_xlabel(f"lead of {leader} (blue: significant after correction)")
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def heat_map(found: HeatMap) -> str:
    scores = np.array(found.scores)
    figure = Figure(figsize=(min(4 + 0.55 * scores.shape[1], 14), 1.2 + 0.42 * len(scores)))
    axes = figure.subplots()
    low, high = min(scores.min(), 0), max(scores.max(), 1)
    axes.imshow(scores, cmap="Blues", aspect="auto", vmin=low, vmax=high)
    for (row, column), score in np.ndenumerate(scores):
        colour = "white" if score > low + 0.6 * (high - low) else "black"
        axes.text(column, row, f"{score:.2f}", ha="center", va="center", fontsize=8, color=colour)
    axes.set_xticks(range(scores.shape[1]))
    axes.set_yticks(
        range(len(scores)), [f"cluster {n} ({size} inputs)" for n, size in enumerate(found.sizes, 1)]
    )
    axes.set_xlabel("prompt")
    return _svg(figure)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
