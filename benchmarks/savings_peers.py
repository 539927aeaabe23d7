"""BARGAIN and TRACER, learning from a dear model's recorded answers. `benchmarks.savings` runs this file.

`tracer-llm` pins an old numpy, so it runs in an environment of its own, and imports nothing of ours:

    python -m venv peers && peers/bin/pip install bargain==0.1.3 tracer-llm==0.3.3

Both packages get their embeddings and answers in process, so neither makes a request.
"""

import json
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import tracer
from BARGAIN import BARGAIN_A, Oracle, Proxy
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

TARGETS = (0.95, 0.9)
INVERSE_PENALTIES = (10, 100, 1000)
BARGAIN_SEEDS = 10  # It samples the rows that it calibrates on. TRACER fixes its own seed.
TREES = ("dt", "rf", "et", "gbt")  # TRACER's command line leaves these out too.


class Rows(NamedTuple):
    """Inputs, with the answers of the dear model and of the cheap one."""

    inputs: np.ndarray
    embeddings: np.ndarray
    dear: np.ndarray
    cheap: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows._make(field[rows] for field in self)


class Run(NamedTuple):
    """A method's answer to each test input, and which models it paid for there."""

    method: str
    package: str
    answers: list[str]
    asked_dear: list[bool]
    asked_cheap: bool = False


class RecordedProxy(Proxy):
    """A record is the number of a test row, as it is for the oracle."""

    def __init__(self, answers: np.ndarray, scores: np.ndarray) -> None:
        super().__init__(verbose=False, max_workers=1)
        self.answers, self.scores = answers, scores

    def proxy_func(self, row: int) -> tuple[str, float]:
        return self.answers[row], self.scores[row]


class RecordedOracle(Oracle):
    def __init__(self, answers: np.ndarray) -> None:
        super().__init__(verbose=False, max_workers=1)
        self.answers = answers

    def oracle_func(self, row: int, proxy_output: str) -> tuple[bool, str]:
        return proxy_output == self.answers[row], self.answers[row]


def installed(package: str) -> str:
    return f"{package} {version(package)}"


class Learner:
    """Logistic regression on the embeddings, the words and the word pairs."""

    def __init__(self, train: Rows, inverse_penalty: float) -> None:
        # The default pattern drops words of one character, such as the number of a product's list.
        self.words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), min_df=2).fit(train.inputs)
        self.model = LogisticRegression(C=inverse_penalty, max_iter=300)
        self.model.fit(self._features(train), train.dear)

    def chances(self, rows: Rows) -> np.ndarray:
        """Rows by classes."""
        return self.model.predict_proba(self._features(rows))

    def answers(self, rows: Rows) -> np.ndarray:
        return self.model.predict(self._features(rows))

    def _features(self, rows: Rows) -> np.ndarray:
        return np.hstack([rows.embeddings, self.words.transform(rows.inputs).toarray()], dtype=np.float32)


def tuned_learner(train: Rows) -> Learner:
    """With the penalty whose surest answers agree most, over all cut-offs, on held-out training rows."""
    parts = train_test_split(np.arange(len(train.inputs)), test_size=0.2, random_state=0)
    fitted, held_out = map(train.take, parts)

    def merit(inverse_penalty: float) -> float:
        learner = Learner(fitted, inverse_penalty)
        surest_first = np.argsort(-learner.chances(held_out).max(axis=1))
        agrees = (learner.answers(held_out) == held_out.dear)[surest_first]
        return float(np.mean(agrees.cumsum() / np.arange(1, len(agrees) + 1)))

    return Learner(train, max(INVERSE_PENALTIES, key=merit))


def bargain_runs(train: Rows, test: Rows) -> Iterator[Run]:
    """The proxy is the learner. APS also has a cheap model, so that is a second, rated by the learner."""
    learner = tuned_learner(train)
    chances = learner.chances(test)
    chance_of_cheap = (chances * (learner.model.classes_ == test.cheap[:, None])).sum(axis=1)
    proxies = (
        ("BARGAIN", RecordedProxy(learner.answers(test), chances.max(axis=1)), False),
        ("BARGAIN with the cheap model", RecordedProxy(test.cheap, chance_of_cheap), True),
    )
    for name, proxy, asks_cheap in proxies:
        for target in TARGETS:
            for seed in range(BARGAIN_SEEDS):
                cascade = BARGAIN_A(proxy, RecordedOracle(test.dear), target, verbose=False, seed=seed)
                answers, asked = cascade.process(list(range(len(test.inputs))), return_oracle_usage=True)
                yield Run(f"{name}, target {target}", installed("bargain"), answers, asked, asks_cheap)


def tracer_run(train: Rows, test: Rows, target: float) -> Run:
    """Where it certifies no router, the dear model answers everything."""
    config = tracer.FitConfig(target, frontier_targets=(target,), verbose=False, skip_candidates=TREES)
    answers, handled = test.dear, np.zeros(len(test.inputs), dtype=bool)
    with TemporaryDirectory() as folder:
        traces, artifacts = Path(folder, "traces.jsonl"), Path(folder, "router")
        pairs = zip(train.inputs, train.dear, strict=True)
        traces.write_text("\n".join(json.dumps({"input": text, "teacher": answer}) for text, answer in pairs))
        if tracer.fit(traces, artifacts, train.embeddings, config).manifest.selected_method:
            routed = tracer.load_router(artifacts).predict_batch(test.embeddings)
            answers, handled = np.where(routed["handled"], routed["labels"], test.dear), routed["handled"]
    return Run(f"TRACER, target {target}", installed("tracer-llm"), answers.tolist(), (~handled).tolist())


def main(folder: Path) -> None:
    """Reads train.npz and test.npz, and writes runs.json beside them."""
    train, test = (Rows(**np.load(folder / f"{part}.npz")) for part in ("train", "test"))
    runs = [*bargain_runs(train, test), *(tracer_run(train, test, target) for target in TARGETS)]
    (folder / "runs.json").write_text(json.dumps([run._asdict() for run in runs]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
