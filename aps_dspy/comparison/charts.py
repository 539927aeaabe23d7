"""The charts on a comparison's page. `percent` says that scores are shown in points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from aps_dspy.base.rendering import image
from aps_dspy.comparison.trials import Difference, HeatMap, Summary

MARKERS = "osD^vP*X<"  # Nine shapes and ten colours, so pairs repeat late.
# Hollow, because methods that return the same program land on one point.
MARK: Any = {"fillstyle": "none", "markersize": 10, "elinewidth": 0.8, "linestyle": ""}


@image
def score_against_cost(summaries: Sequence[Summary], percent: bool, priced: bool) -> Figure:
    figure, scale = Figure(figsize=(10, 4)), 100 if percent else 1
    panels = figure.subplots(1, 3, sharey=True)
    marks = {}
    for number, summary in enumerate(summaries):
        if score := summary.score:
            spread = [[scale * (score.mean - score.low)], [scale * (score.high - score.mean)]]
            style = MARK | {"marker": MARKERS[number % len(MARKERS)], "color": f"C{number}"}
            for panel, (title, cost) in zip(panels, _costs(summary, priced).items(), strict=True):
                marks[summary.method] = panel.errorbar(cost, scale * score.mean, spread, **style)
                panel.set_xlabel(title)
    for panel in panels:  # Costs are read from zero.
        panel.update_datalim([(0, panel.dataLim.y0 if marks else 0)])
        panel.autoscale_view()
    panels[0].set_ylabel("score")
    figure.legend(marks.values(), marks.keys(), loc="outside right upper", frameon=False)
    return figure


@image
def leads(leader: str, pairs: Sequence[Difference], percent: bool) -> Figure:
    """How far the leader is ahead of each other method."""
    scale = 100 if percent else 1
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
    return figure


@image
def heat_map(found: HeatMap) -> Figure:
    scores = np.array(found.scores, dtype=float)
    figure = Figure(figsize=(min(4 + 0.55 * scores.shape[1], 14), 1.2 + 0.42 * len(scores)))
    axes = figure.subplots()
    low, high = np.nanmin(scores, initial=0), np.nanmax(scores, initial=1)
    axes.imshow(scores, cmap="Blues", aspect="auto", vmin=low, vmax=high)
    for (row, column), score in np.ndenumerate(scores):
        colour = "white" if score > low + 0.6 * (high - low) else "black"
        label = "" if np.isnan(score) else f"{score:.2f}"
        axes.text(column, row, label, ha="center", va="center", fontsize=8, color=colour)
    axes.set_xticks(range(scores.shape[1]))
    axes.set_yticks(
        range(len(scores)), [f"cluster {n} ({size} inputs)" for n, size in enumerate(found.sizes, 1)]
    )
    axes.set_xlabel("variant")
    return figure


def _costs(summary: Summary, priced: bool) -> dict[str, float]:
    """The three costs to plot, by the titles of their axes."""
    if priced:
        size = {"dollars for 1,000 inputs": 1000 * (summary.dollars or 0)}
    else:
        size = {"tokens for each input": summary.tokens}
    return {"calls for each input": summary.calls, **size, "calls to compile": summary.compile_calls}
