import shlex
from pathlib import Path

import pytest

from aps_dspy.cli import main
from tests.fakes import PROMPTS, examples
from tests.server import KEY


@pytest.fixture
def run(server, capsys, monkeypatch):
    """Runs a command line, in which @ stands for the server's flags. Returns its status and output."""
    monkeypatch.setenv("APS_API_KEY", KEY)
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    for name, rows in {"train.csv": examples(), "test.csv": examples(6, start=100)}.items():
        Path(name).write_text("Problem,Gold\n" + "".join(f"{row.question},{row.answer}\n" for row in rows))

    def run(line):
        status = main(shlex.split(line.replace(" @", f" --model mine --api-base {server.url}")))
        return status, *capsys.readouterr()

    return run
