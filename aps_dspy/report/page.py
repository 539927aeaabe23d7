"""A report as one HTML page that needs no other file."""

from base64 import b64encode

import jinja2

from aps_dspy.report import wording
from aps_dspy.report.plot import trade_plot
from aps_dspy.report.report import Report

# Every page that we write holds this, so that a command can tell one from a file of the user's.
GENERATOR = '<meta name="generator" content="aps-dspy report">'


def report_page(report: Report) -> str:
    """The verdict, the tables and a plot of score against cost. The page runs no script and loads nothing."""
    found, image = report.assessment, None
    if found and found.trade:
        image = "data:image/svg+xml;base64," + b64encode(trade_plot(found, found.trade).encode()).decode()
    environment = jinja2.Environment(loader=jinja2.PackageLoader("aps_dspy.report", "."), autoescape=True)
    return environment.get_template("page.html").render(
        report=report, found=found, image=image, wording=wording, generator=GENERATOR
    )
