"""What we take from inside DSPy. A failure here means that a new release has moved or changed it."""

import ast
import asyncio
import dataclasses
import importlib
from pathlib import Path

import dspy
import pytest

SOURCE = Path(__file__).parents[1] / "aps_dspy" / "dspy_internals.py"
IMPORTS = [
    (node.module, alias.name)
    for node in ast.parse(SOURCE.read_text()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
]
ADVICE = f"in DSPy {dspy.__version__}. Find where it went, and mend aps_dspy/dspy_internals.py."


@pytest.mark.parametrize(("module", "name"), IMPORTS)
def test_the_name_is_still_there(module, name):
    try:
        exec(f"from {module} import {name}")
    except ImportError:
        pytest.fail(f"{module}.{name} is missing {ADVICE}")


def test_every_lm_call_passes_through_execute(engine, monkeypatch):
    """The caps rest on this: see aps_dspy/spending/interception.py."""
    execution = importlib.import_module("dspy.clients.execution")
    calls, execute, aexecute = [], execution.execute, execution.aexecute
    monkeypatch.setattr(execution, "execute", lambda lm, call: calls.append(call) or execute(lm, call))
    monkeypatch.setattr(execution, "aexecute", lambda lm, call: calls.append(call) or aexecute(lm, call))
    dspy.settings.lm("Hello")
    asyncio.run(dspy.settings.lm.acall("Hello"))
    assert len(calls) == len(engine.requests) == 2, f"LM calls bypass execute {ADVICE}"
    fields = {field.name for field in dataclasses.fields(calls[0])}
    assert {"request", "options", "cache", "rollout_id", "n"} <= fields, f"PreparedCall has changed {ADVICE}"
