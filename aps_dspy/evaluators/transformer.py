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
from aps_dspy.evaluators.distinct import Distinct
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer
from aps_dspy.evaluators.preferences import informative
from aps_dspy.evaluators.training_settings import TrainingSettings
from aps_dspy.evaluators.weights import folder_hash, store
from aps_dspy.outcomes.table import OutcomeTable

_scoring = threading.Lock()  # A fast tokenizer can't be shared between threads.


class TransformerScorer(Scorer):
    """A trained model in `folder`, whose files have the hash `sha256`. It reads each variant as a prompt."""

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
        with _scoring:
            _load(self.folder, self.sha256)


@dataclass(frozen=True)
class TransformerEvaluator(TrainingSettings, Evaluator):
    """The paper's evaluator. It fine-tunes `model` on preference pairs, which is slow without a GPU.

    `TrainingSettings` explains the settings for training.

    Attributes:
        weights_dir: Where the trained weights are written. `save` copies them beside the selector's file.
        folds: How many more models the report trains. With 1 it holds out a fifth of the inputs, once.
    """

    weights_dir: StrPath = "~/.aps_dspy/weights"
    folds: int = 1

    def check(self) -> None:
        from aps_dspy.evaluators.training import pretrained

        try:
            pretrained(self.model)
        except (OSError, ValueError) as error:
            raise APSError(f"The evaluator's model {self.model!r} can't be loaded: {error}") from None

    def fit(self, table: OutcomeTable, seed: int = 0) -> TransformerScorer | FixedScorer:
        from aps_dspy.evaluators.training import train

        distinct = Distinct.of(table)
        scores = distinct.mean(table.scores)
        if not informative(scores).any():
            return FixedEvaluator().fit(table)
        model, tokenizer = train(self, distinct.texts, table.prompts, scores, seed)

        def write(path: Path) -> None:
            model.save_pretrained(path)
            tokenizer.save_pretrained(path)

        folder = store(write, Path(self.weights_dir).expanduser())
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
