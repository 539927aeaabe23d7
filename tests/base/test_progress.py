import re
import time

import dspy
import pytest

from tests.fakes import aps, exact, examples, student


@pytest.fixture
def quick_bar(monkeypatch):
    monkeypatch.setattr("aps_dspy.base.progress.QUIET_SECONDS", 0)
    monkeypatch.setattr("aps_dspy.base.progress.REFRESH_SECONDS", 0.005)


def test_a_compile_has_one_bar_with_its_stage_total_and_dollars(engine, quick_bar, capsys):
    def slow(example, prediction):
        time.sleep(0.01)
        return exact(example, prediction)

    optimizer = aps(metric=slow, prompts=None, max_calls=150, num_threads=2, prices={"fake/model": (1, 2)})
    with dspy.context(disable_history=True):
        optimizer.compile(student(), trainset=examples())
    frames = re.findall(r"\r([A-Z][\w ]+): .*?(\d+)/(\d+) \[([^\r]*)", capsys.readouterr().err)
    stages, done, totals, remarks = zip(*frames, strict=True)
    assert "Labelling" in stages and len(set(stages)) > 1 and len(set(totals)) == 1
    assert list(map(int, done)) == sorted(map(int, done)) and int(done[-1]) > 100
    assert "$" in remarks[-1]
