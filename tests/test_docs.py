"""Runs the examples and commands of each page, with every model pointed at the loopback server."""

import json
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import dspy
import pytest

import aps_dspy
from aps_dspy.cli import main
from tests.benchmark_files import data  # noqa: F401
from tests.fakes import examples
from tests.server import KEY

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EARLIER_PAGES = sorted(ROOT.glob("tests/earlier_manual/*.md"))
GUIDES = [page for page in PAGES if page.name != "figures.md"]  # Its commands need real models.


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("aps ")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@pytest.fixture
def files(isolated):
    """The files that the pages read, with our own questions."""
    for task in ("banking77", "induction-mix"):
        Path(task).mkdir()
        for split, rows in {"train": examples(30), "test": examples(6, start=100)}.items():
            Path(task, f"{split}.jsonl").write_text("".join(json.dumps(row.toDict()) + "\n" for row in rows))
    questions = "".join(f"{row.question},{row.answer}\n" for row in examples(30))
    Path("questions.csv").write_text("question,answer\n" + questions)
    tickets = "".join(f"Help,{row.question},{row.question.split()[3]}\n" for row in examples(30))
    Path("tickets.csv").write_text("subject,body,category\n" + tickets)
    Path("logs.csv").write_text("text\n" + "".join(f"{row.question}\n" for row in examples(30)))
    Path("new_tickets.csv").write_text("subject,body\nHelp,What is the sum of 1 and 2?\n")


@pytest.fixture
def loopback(server, monkeypatch):
    """Hosted and embedded models are all the server's, and `dspy.configure` lasts only for the test."""
    real = dspy.LM
    address = {"api_base": server.url, "api_key": KEY, "model_type": "chat", "cache": False}
    monkeypatch.setattr(dspy, "LM", lambda name, **options: real(name, **options | address))
    monkeypatch.setattr(aps_dspy, "local_lm", lambda name, **options: dspy.LM(f"openai/{name}", **options))
    with ExitStack() as stack:
        monkeypatch.setattr(
            dspy, "configure", lambda **settings: stack.enter_context(dspy.context(**settings))
        )
        yield


@pytest.mark.slow
@each([page for page in PAGES + EARLIER_PAGES if blocks(page, "python")])
def test_the_examples_run(page, files, loopback):
    names = {}
    for example in blocks(page, "python"):
        exec(example, names)
    assert len(names) > 1


@pytest.mark.slow
@each([page for page in GUIDES if commands(page)])
def test_the_commands_run(page, files, loopback, server, capsys):
    if page.name == "classifier.md":
        server.reply = lambda text: "billing"
    for command in commands(page):
        arguments = [re.sub(r"http://localhost:\d+/v1", server.url, argument) for argument in command]
        assert main(arguments) == 0, capsys.readouterr().err


@each(PAGES)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
