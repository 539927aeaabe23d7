"""The paper's evaluator: a transformer with a scalar head that reads an input and a prompt together.

Its weights live in a safetensors folder, and a saved selector holds that folder's path and hash.
"""

import hashlib
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath
from aps_dspy.base.values import Floats
from aps_dspy.evaluators.evaluator import Evaluator, Scorer
from aps_dspy.evaluators.fixed import FixedEvaluator, FixedScorer
from aps_dspy.evaluators.preferences import informative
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
        from aps_dspy.evaluators.fine_tuning import score_pairs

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
class TransformerEvaluator(Evaluator):
    """The paper's evaluator. It fine-tunes `model` on preference pairs, which is slow without a GPU.

    The defaults are the paper's, but for the learning rate, margin and length, which it doesn't give.

    Attributes:
        model: A checkpoint's name on the Hugging Face hub, or its folder.
        epochs: Passes over all the pairs of a good and a bad prompt.
        batch_size: About how many pairs make one step. A step takes whole inputs, and at least one.
        learning_rate, betas, weight_decay: AdamW's settings. The rate is constant.
        margin: How far a good prompt should score above a bad one.
        max_length: The most tokens of an input and a prompt together.
        weights_dir: Where the trained weights are written. `save` copies them beside the selector's file.
        folds: How many more models the report trains. With 1 it holds out a fifth of the inputs, once.
    """

    is_slow: ClassVar[bool] = True

    model: str = "facebook/opt-125m"
    epochs: int = 30
    batch_size: int = 16
    learning_rate: float = 1e-5
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.1
    margin: float = 0.0
    max_length: int = 512
    weights_dir: StrPath = "~/.aps_dspy/weights"
    folds: int = 1

    def check(self) -> None:
        from aps_dspy.evaluators.fine_tuning import pretrained

        try:
            pretrained(self.model)
        except (OSError, ValueError) as error:
            raise APSError(f"The evaluator's model {self.model!r} can't be loaded: {error}") from None

    def fit(self, table: OutcomeTable, seed: int = 0) -> TransformerScorer | FixedScorer:
        from aps_dspy.evaluators.fine_tuning import train

        scores = table.by_input(table.scores)
        if not informative(scores).any():
            return FixedEvaluator().fit(table)
        model, tokenizer = train(
            self, [table.inputs[row] for row in table.distinct], table.prompts, scores, seed
        )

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

    from aps_dspy.evaluators.fine_tuning import pretrained

    _check(folder, sha256)
    model, tokenizer = pretrained(folder, use_safetensors=True)
    return model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu").eval(), tokenizer


def folder_hash(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")):
        with path.open("rb") as file:
            whole.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def store(write: Callable[[Path], object], parent: Path) -> Path:
    """Write a folder that is named by its hash, so that it appears whole and replaces no other weights."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
        write(draft := Path(scratch) / "weights")
        target = parent / folder_hash(draft)[:16]
        if target.exists() and folder_hash(target) != folder_hash(draft):
            shutil.rmtree(target)  # A damaged copy of these same weights.
        if not target.exists():
            draft.rename(target)
    return target.resolve()


def transformers_in(stored: Any) -> Iterator[dict[str, Any]]:
    """Each `TransformerScorer` in a selector's JSON, so that its folder can be changed in place."""
    if isinstance(stored, dict) and stored.get("kind") == "transformer":
        yield stored
    elif isinstance(stored, dict):
        for part in stored.values():
            yield from transformers_in(part)


def bundle(stored: dict[str, Any], file: Path) -> None:
    """Copy the weights beside the selector's file and name them by a relative path, so both can move."""
    parent = file.with_suffix(".weights")
    for scorer in transformers_in(stored):
        folder = store(partial(shutil.copytree, scorer["folder"]), parent)
        scorer["folder"] = f"{parent.name}/{folder.name}"


def unbundle(stored: Any, file: Path) -> None:
    for scorer in transformers_in(stored):
        scorer["folder"] = str((file.parent / str(scorer.get("folder"))).resolve())
