"""The results as one HTML page that needs no other file."""

from base64 import b64encode

import jinja2

from aps_dspy.comparison import plots, tables
from aps_dspy.comparison.findings import Findings


def page(results: Findings) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("aps_dspy.comparison", "."), autoescape=True)
    environment.filters["image"] = lambda svg: f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    # Trials of one seed can be read side by side.
    first = [trials[0] for trials in results.by_method.values()]
    disputed = [
        i for i in range(len(results.items)) if len({t.outcomes[i].score for t in first} - {None}) > 1
    ]
    return environment.get_template("report.html").render(
        results=results,
        plots=plots,
        tables=tables,
        trials=first,
        mapped=next((trial for trial in first if trial.heat_map), None),
        disputed=disputed,
    )
