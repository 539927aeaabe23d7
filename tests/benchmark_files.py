"""Stand-ins for the benchmarks' files. Importing the fixture gives them to every test of a module."""

import json
from pathlib import Path

import pytest

from tests.fakes import examples


@pytest.fixture(autouse=True)
def data(isolated, monkeypatch):
    """Files in the benchmarks' layout, with our own questions."""
    shapes = {
        "gsm8k": lambda row: {"answer": f"WORKED\n#### {row.answer}"},
        "multiarith": lambda row: {"final_ans": row.answer},
        "aqua": lambda row: {"options": ["A)0", f"B){row.answer}"], "rationale": "SECRET", "correct": "B"},
    }
    for name, shape in shapes.items():
        Path("data", name).mkdir(parents=True)
        for split, rows in {
            "train": examples(),
            "train_sample": examples(),
            "test": examples(4, start=100),
        }.items():
            lines = [json.dumps({"question": row.question, **shape(row)}) + "\n" for row in rows]
            Path("data", name, f"{split}.jsonl").write_text("".join(lines))
    monkeypatch.setenv("APS_DATA_DIR", str(Path("data").resolve()))
