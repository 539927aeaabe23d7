from pathlib import Path

import numpy as np
import pytest

from aps_dspy import GridResults
from aps_dspy.cli import ModelFlags
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from benchmarks import paper
from benchmarks.recorded import Recording
from benchmarks.replay import against_best_fixed
from tests.benchmark_files import data  # noqa: F401
from tests.tables import table

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore:.*gave no demo")
def test_the_papers_tables_at_small_settings(server, capsys):
    model = ModelFlags(model="mine", api_base=server.url, threads=4)
    settings = {
        "benchmarks": ("multiarith",),
        "evaluator": "linear",
        "sizes": paper.Sizes(2, 2, 6),
        "model": model,
    }
    paper.main(**settings, dry_run=True)
    assert "total" in capsys.readouterr().out and not server.bodies
    paper.main(**settings, output=Path("out"))
    tables = Path("out/tables.md").read_text(encoding="utf-8")
    assert tables.count("\n| ") == 4 + (4 + 4 + 4 + 8)  # Four headers, and the rows.
    assert len(GridResults.load("out/grid.json")["multiarith"].trials) == 16


def test_voting_on_recorded_outcomes_stays_above_its_floor(shared_data):
    recording, rows = Recording(shared_data / "outcomes" / "gsm8k-gpt35"), np.arange(600)
    gain, calls, _ = against_best_fixed(recording, rows, recording.run(recording.compile(rows, k=5))).mean(
        axis=1
    )
    assert gain >= 0.04 and calls <= 2.7


def test_rows_with_one_outcome_table_share_one_trained_evaluator():
    evaluator = paper.TrainedOnce(DEFAULT_ENCODER, epochs=1, weights_dir="weights")
    assert evaluator.fit(table()) is evaluator.fit(table()) is not evaluator.fit(table(), seed=1)
