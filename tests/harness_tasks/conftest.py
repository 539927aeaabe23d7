from functools import partialmethod

import pytest
from lm_eval.tasks import TaskManager

from tests.benchmark_files import data  # noqa: F401
from tests.cli.conftest import run  # noqa: F401


@pytest.fixture(autouse=True)
def only_our_tasks(monkeypatch):
    """Listing lm-eval's own tasks takes seconds, and no test names one."""
    monkeypatch.setattr(TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False))
