import os
from pathlib import Path

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import dspy  # noqa: E402
import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.fakes import Engine, lm_of  # noqa: E402
from tests.server import Server  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder of its own, no keys, and short waits between retries."""
    monkeypatch.chdir(tmp_path)
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE", "APS_API_KEY", "APS_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("aps_dspy.spending.sender.FIRST_WAIT", 0.001)


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the recorded data in ../shared/data, which is not part of the repository")
    return folder


@pytest.fixture
def engine():
    """The fake model, set as DSPy's LM."""
    engine = Engine()
    with dspy.context(lm=lm_of(engine)):
        yield engine


@pytest.fixture
def server():
    with Server() as running:
        yield running
