"""Which weights a model's name stands for today, found without loading them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from aps_dspy.base.errors import APSError

# The files of a folder that decide a reply: weights, settings, the vocabulary and the chat template.
MODEL_FILES = ("*.safetensors", "*model*.bin", "*config.json", "tokenizer*", "chat_template*")
UNLIMITED_CONTEXT = 1 << 20  # For a model that states none, such as Mamba.


class Checkpoint:
    """A model on the Hugging Face hub or in a folder. Each fact about it is looked up once, on first use."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def version(self) -> str:
        """The commit of a hub model, or a hash of a folder's files."""
        folder = Path(self.name)
        with self.explaining_failure():
            return _hash_of(folder) if folder.is_dir() else _hub_commit(self.name)

    @cached_property
    def context(self) -> int:
        """The most tokens that a request and its reply may hold together."""
        from transformers import AutoConfig

        config = self.load(AutoConfig).get_text_config()
        return getattr(config, "max_position_embeddings", None) or UNLIMITED_CONTEXT

    def placement(self, device: str | None, dtype: str | None) -> tuple[Any, str]:
        """The device and the dtype that it runs with, where these were asked for."""
        import torch
        from transformers import AutoConfig

        accelerator = torch.accelerator.current_accelerator(check_available=True)
        try:
            target = torch.device(device or accelerator or "cpu")
            torch.empty(0, device=target)
        except (AssertionError, ImportError, RuntimeError):  # Each backend is missing in its own way.
            at_hand = f"'cpu' and {accelerator.type!r}" if accelerator else "only 'cpu'"
            raise APSError(f"device={device!r} can't be used. This machine has {at_hand}.") from None
        # In half precision, rounding depends on the shape of a batch enough to change a close choice.
        dtype = dtype or ("float32" if target.type == "cpu" else "auto")
        if dtype == "auto":
            dtype = str(self.load(AutoConfig).dtype or "float32").removeprefix("torch.")
        return target, dtype

    def load(self, auto_class: Any, **options: Any) -> Any:
        """One part of this version of the model, such as its `AutoTokenizer`."""
        revision = self.version  # A folder has no revisions, but its hash must be of the files now loaded.
        with self.explaining_failure():
            return auto_class.from_pretrained(
                self.name, revision=revision, trust_remote_code=False, **options
            )

    @contextmanager
    def explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The hub, the tokenizer and the weights each fail in their own way.
            cause = " ".join(str(error).split())
            raise APSError(f"The model {self.name!r} can't be loaded: {cause}") from error


def _hash_of(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern) if path.is_file()}):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def _hub_commit(name: str) -> str:
    from transformers.utils import cached_file

    # The hub's cache keeps each file under snapshots/<commit>/. Offline, this is the last commit fetched.
    return Path(cached_file(name, "config.json")).parent.name
