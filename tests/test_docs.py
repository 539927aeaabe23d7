"""Runs the Python examples of each page, with every model pointed at the loopback server."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import dspy
import pytest

from tests.benchmark_files import data  # noqa: F401
from tests.fakes import examples
from tests.server import KEY

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture(autouse=True)
def guide_data(isolated):
    """The files that the guides read, with our own questions."""
    for task in ("banking77", "induction-mix"):
        Path(task).mkdir()
        for split, rows in {"train": examples(30), "test": examples(6, start=100)}.items():
            Path(task, f"{split}.jsonl").write_text("".join(json.dumps(row.toDict()) + "\n" for row in rows))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page, server, monkeypatch):
    real, names = dspy.LM, {}
    loopback = {"api_base": server.url, "api_key": KEY, "model_type": "chat", "cache": False}
    monkeypatch.setattr(dspy, "LM", lambda name, **options: real(name, **options | loopback))
    with ExitStack() as stack:
        monkeypatch.setattr(
            dspy, "configure", lambda **settings: stack.enter_context(dspy.context(**settings))
        )
        for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(example, names)
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
