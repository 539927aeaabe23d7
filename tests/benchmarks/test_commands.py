import numpy as np
import pytest

from benchmarks.recorded import Recording
from benchmarks.replay import against_best_fixed

pytestmark = pytest.mark.slow


def test_voting_on_recorded_outcomes_stays_above_its_floor(shared_data):
    recording, rows = Recording(shared_data / "outcomes" / "gsm8k-gpt35"), np.arange(600)
    gain, calls, _ = against_best_fixed(recording, rows, recording.run(recording.compile(rows, k=5))).mean(
        axis=1
    )
    assert gain >= 0.04 and calls <= 2.7
