import numpy as np
import pytest

from benchmarks.priced_rivals import agreement_cascade, mix
from benchmarks.recorded import BriefReport, Recording
from benchmarks.replay import against_best_fixed, confidence_gap

pytestmark = pytest.mark.slow


def test_half_the_budget_matches_the_best_column_where_blind_rivals_lose(shared_data):
    recording, rows = Recording(shared_data / "priced" / "ciphers", embeddings=False), np.arange(300)
    answered = recording.run(
        recording.compile(rows, k=4, budget=0.5, evaluator=BriefReport(features="words"))
    )
    gain, _, share = against_best_fixed(recording, rows, answered).mean(axis=1)
    assert gain > -0.01 and share < 0.55 and confidence_gap(answered) < 0.08

    allowance = 0.5 * recording.train.costs[rows, recording.best_column(rows)].mean()
    for rival in (mix, agreement_cascade):
        theirs = rival(recording, rows, allowance)
        assert theirs.costs.mean() == pytest.approx(allowance, rel=0.1)
        assert theirs.scores.mean() < answered.scores.mean()
