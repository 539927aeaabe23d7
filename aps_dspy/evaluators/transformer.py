"""The paper's evaluator: a transformer with a scalar head that reads an input and a prompt together."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.base.values import Floats
from aps_dspy.evaluators.base import Evaluator, Scorer
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer
from aps_dspy.evaluators.preferences import informative
from aps_dspy.evaluators.weights import folder_hash, store
from aps_dspy.outcomes.table import OutcomeTable

_scoring = threading.Lock()  # A fast tokenizer can't be shared between threads.


class TransformerScorer(Scorer):
    kind: Literal["transformer"] = "transformer"
    prompts: tuple[str, ...]
    folder: str
    sha256: str
    max_length: int

    @property
    def width(self) -> int:
        return len(self.prompts)

    def score(self, texts: Sequence[str]) -> Floats:
        from aps_dspy.evaluators.training import score_pairs

        with _scoring:
            model, tokenizer = _load(self.folder, self.sha256)
            return np.array(
                [score_pairs(model, tokenizer, text, self.prompts, self.max_length) for text in texts]
            )

    def check(self) -> None:
        _check(self.folder, self.sha256)


@dataclass(frozen=True)
class TransformerEvaluator(Evaluator):
    """The defaults are the paper's, but for the learning rate and margin, which it doesn't give."""

    model: str = "facebook/opt-125m"
    epochs: int = 30
    batch_size: int = 16  # Pairs of a good and a bad prompt.
    learning_rate: float = 1e-5
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.1
    margin: float = 0.0
    max_length: int = 512
    weights_dir: StrPath = "~/.aps_dspy/weights"
    folds: int = 1  # Training is slow, so the report holds out one part.

    def check(self) -> None:
        from aps_dspy.evaluators.training import pretrained

        try:
            pretrained(self.model)
        except (OSError, ValueError) as error:
            raise APSError(f"The evaluator's model {self.model!r} can't be loaded: {error}") from None

    def fit(self, table: OutcomeTable, seed: int = 0) -> TransformerScorer | FixedScorer:
        from aps_dspy.evaluators.training import train

        if not informative(table.scores).any():
            return FixedEvaluator().fit(table)
        parts = train(self, table, seed)
        folder = store(
            lambda path: [part.save_pretrained(path) for part in parts], Path(self.weights_dir).expanduser()
        )
        return TransformerScorer(
            prompts=tuple(table.prompts),
            folder=str(folder),
            sha256=folder_hash(folder),
            max_length=self.max_length,
        )


def _check(folder: str, sha256: str) -> None:
    if not Path(folder).is_dir():
        raise APSError(f"The evaluator's weights are missing: there is no folder {folder}.")
    if folder_hash(Path(folder)) != sha256:
        raise APSError(f"The evaluator's weights in {folder} have changed since the selector was saved.")


@lru_cache(maxsize=4)
def _load(folder: str, sha256: str) -> tuple[Any, Any]:
    import torch

    from aps_dspy.evaluators.training import pretrained

    _check(folder, sha256)
    model, tokenizer = pretrained(folder, use_safetensors=True)
    return model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu").eval(), tokenizer
