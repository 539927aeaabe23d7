"""The replay benchmark's gains, against what they cost."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Row = dict[str, Any]

# The start of a method's name, and the label of its line.
ONE_MODEL = {
    "APS k": "APS, voting",
    "the paper's vote": "the paper's vote",
    "lead of two": "lead of two",
    "APS output": "APS, output budget",
}
STYLE: Any = {"svg.hashsalt": "aps", "svg.fonttype": "none"}


@matplotlib.rc_context(STYLE)
def plot_one_model(figures: list[Row], path: Path) -> None:
    """Each table with reply lengths, by calls and by output tokens. APS's lines start at its one call."""
    figures = [row for row in figures if row.get("tokens") and row["inputs"] == "all"]
    if not (names := list(dict.fromkeys(row["table"] for row in figures))):
        return
    figure = Figure(figsize=(3.2 * len(names), 6), layout="constrained")
    for name, panels in zip(names, figure.subplots(2, len(names), squeeze=False).T, strict=True):
        rows = [row for row in figures if row["table"] == name]
        for start, label in ONE_MODEL.items():
            first = [row for row in rows if row["method"] == "APS" and start.startswith("APS")]
            points = first + [row for row in rows if row["method"].startswith(start)]
            for panel, cost in zip(panels, ("calls", "tokens"), strict=True):
                _line(panel, points, cost, label)
        panels[0].set(title=name, xlabel="calls for each input")
        panels[1].set(xlabel="output tokens, % of best fixed")
    _save(figure, "points over the best fixed prompt", path)


@matplotlib.rc_context(STYLE)
def plot_priced(figures: list[Row], path: Path) -> None:
    """Each priced table, by dollars."""
    figures = [
        row for row in figures if "budget" in row and row["inputs"] == "all" and row["table"] != "mean"
    ]
    if not (names := list(dict.fromkeys(row["table"] for row in figures))):
        return
    figure = Figure(figsize=(3.6 * len(names), 3.6), layout="constrained")
    for name, panel in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        rows = [row for row in figures if row["table"] == name]
        for method in dict.fromkeys(row["method"] for row in rows):
            _line(panel, [row for row in rows if row["method"] == method], "dollars", method)
        panel.set(title=name, xlabel="dollars, % of best column")
    _save(figure, "points over the best column", path)


def _line(panel: Axes, points: list[Row], cost: str, label: str) -> None:
    costs, gains, margins = ([row[name] for row in points] for name in (cost, "gain", "margin"))
    panel.errorbar(costs, gains, margins, marker="o", markersize=4, elinewidth=0.4, label=label)


def _save(figure: Figure, gain: str, path: Path) -> None:
    for panel in figure.axes:
        panel.axhline(0, color="grey", linewidth=0.6)
    figure.supylabel(gain)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    figure.savefig(path, metadata={"Date": None})
