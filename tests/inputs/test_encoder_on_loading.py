"""A selector checks its encoder when it is loaded, and not at its first request."""

import numpy as np
import pytest

from aps_dspy import APSError, LinearEvaluator, PromptSelector
from tests.fakes import aps, examples, student


@pytest.fixture
def install(monkeypatch):
    """Puts an encoder under every name, as a new process would find it."""

    def install(encode):
        monkeypatch.setattr("aps_dspy.inputs.encoder._memo", {})
        monkeypatch.setattr("aps_dspy.inputs.encoder._encode", lambda texts, name: encode(texts))

    return install


def by_kind(texts):
    return np.eye(2, dtype=np.float32)[[int("sum" in text) for text in texts]]


def absent(texts):
    raise APSError("The encoder can't be loaded.")


@pytest.mark.parametrize(
    ("later", "cause"), [(absent, "can't be loaded"), (lambda texts: -by_kind(texts), "other weights")]
)
def test_loading_refuses_an_encoder_that_is_gone_or_has_changed(engine, install, later, cause):
    install(by_kind)
    evaluator = LinearEvaluator(features="embeddings", encoder="mine")
    aps(evaluator=evaluator).compile(student(), trainset=examples()).save("selector.json")
    PromptSelector(student()).load("selector.json")
    install(later)
    with pytest.raises(APSError, match=cause):
        PromptSelector(student()).load("selector.json")
