"""A capped compile finds the replies of a released one, although today's order of the inputs is another."""

import shutil
from pathlib import Path

import dspy
import pytest

from aps_dspy import PlainAdapter
from aps_dspy.optimizer.run_folder import StoredOutcomes
from tests.fakes import aps, examples, student

V1_RUN = Path(__file__).parent / "fixtures" / "v1" / "run"


@pytest.mark.parametrize("has_finished", [True, False])
def test_the_released_sample_is_drawn_again(engine, has_finished):
    shutil.copytree(V1_RUN, "run")
    if not has_finished:
        Path("run/outcomes.json").unlink()
    released = StoredOutcomes.from_run(V1_RUN).inputs
    for _ in range(2):  # The first compile migrates the folder.
        with dspy.context(adapter=PlainAdapter()):
            aps(run_dir="run", max_calls=30).compile(student(), trainset=examples(12))
        assert StoredOutcomes.from_run("run").inputs == released[:10]
    assert not engine.requests
