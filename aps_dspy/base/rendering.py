"""Web pages that need no other file, and their plots. Import it late, as matplotlib is slow to load."""

import io
from base64 import b64encode
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import jinja2
import matplotlib
from matplotlib.figure import Figure

P = ParamSpec("P")

GENERATOR = '<meta name="generator" content="aps-dspy {}">'
PLOT_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a name is text.
    "svg.hashsalt": "aps",  # The same figures give the same file.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}


def image(draw: Callable[P, Figure]) -> Callable[P, str]:
    """Makes a function draw its figure in our style, and return it as the `src` of an `<img>`."""

    @wraps(draw)
    def source(*args: P.args, **kwargs: P.kwargs) -> str:
        with matplotlib.rc_context(PLOT_STYLE):
            draw(*args, **kwargs).savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"

    return source


def render_page(template: str, **values: Any) -> str:
    """`template` is a path in this package, such as "report/page.html", and extends "base/frame.html"."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("aps_dspy", "."), autoescape=True)
    generator = GENERATOR.format(template.partition("/")[0])
    return environment.get_template(template).render(generator=generator, **values)


def is_page(path: Path, folder: str) -> bool:
    """Whether this release or another rendered the file from a template in `folder`, such as "report"."""
    return GENERATOR.format(folder).encode() in path.read_bytes()
