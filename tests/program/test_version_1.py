"""Selectors that release 0.1.0 saved, beside what that release did with each on thirty inputs."""

import json
from pathlib import Path

import pytest

from aps_dspy import PromptSelector
from tests.fakes import student

FOLDER = Path(__file__).parents[1] / "fixtures" / "v1" / "behaviour"
RELEASED = json.loads((FOLDER / "behaviour.json").read_text())


@pytest.mark.parametrize("name", RELEASED["selectors"])
def test_it_ranks_asks_and_votes_as_it_did(name):
    program = PromptSelector(student())
    program.load(FOLDER / f"{name}.json")
    assert "with other settings" in str(program.report)
    for text, answers, then in zip(
        RELEASED["inputs"], RELEASED["answers"], RELEASED["selectors"][name], strict=True
    ):
        ranking = [
            [ranked.prompt, pytest.approx(ranked.score, abs=1e-5)] for ranked in program.rank(question=text)
        ]
        cascade, batches = program.selection.policy.cascade(text), []
        while batch := cascade.next():
            batches.append(batch)
            for variant in batch:
                cascade.record(variant, answers[variant])
        assert then == {"ranking": ranking, "batches": batches, "winner": cascade.winner}
        assert cascade.confidence is None
