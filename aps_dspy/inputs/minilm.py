"""The default encoder on ONNX Runtime, which starts far sooner than torch and takes a third of the memory.

Its vectors are those of sentence-transformers, to seven digits.
"""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub as hub
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

REPOSITORY, COMMIT = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
WEIGHTS = "onnx/model.onnx"
MAX_TOKENS = 256  # As sentence-transformers has it for this model.
BATCH_TOKENS = 256  # Larger batches are no faster on a CPU, and take more memory.


class MiniLM:
    """all-MiniLM-L6-v2, with its weights pinned to one commit."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(_downloaded("tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.no_padding()
        try:
            self.session = _session(_converted())
        except (
            Exception
        ):  # The cache is read-only, full or damaged. The download loads too, only more slowly.
            self.session = _session(_downloaded(WEIGHTS))

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One unit vector for each text."""
        encodings = [self.tokenizer.encode(text) for text in texts]
        order = np.argsort([len(encoding) for encoding in encodings], kind="stable")
        batches: list[list[Encoding]] = [[]]
        for row in order:
            if batches[-1] and (len(batches[-1]) + 1) * len(encodings[row]) > BATCH_TOKENS:
                batches.append([])
            batches[-1].append(encodings[row])
        # Python gives a pool no more work once the main thread has ended, though a server's may run on.
        if len(batches) == 1 or not threading.main_thread().is_alive():
            return np.vstack(list(map(self._vectors, batches)))[order.argsort()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.vstack(list(pool.map(self._vectors, batches)))[order.argsort()]

    def _vectors(self, batch: Sequence[Encoding]) -> NDArray[np.float32]:
        """The mean of each text's token vectors."""
        ids, mask = np.zeros((2, len(batch), max(map(len, batch))), dtype=np.int64)
        for row, encoding in enumerate(batch):
            ids[row, : len(encoding)], mask[row, : len(encoding)] = encoding.ids, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(["last_hidden_state"], inputs)
        sums = np.einsum("rtd,rt->rd", tokens, mask.astype(np.float32))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _downloaded(name: str) -> str:
    """Looking in the cache first spares starting an HTTP client."""
    if isinstance(cached := hub.try_to_load_from_cache(REPOSITORY, name, revision=COMMIT), str):
        return cached
    try:
        return hub.hf_hub_download(REPOSITORY, name, revision=COMMIT)
    except Exception as error:
        error.add_note(f"It needs {name} from {REPOSITORY} on the Hugging Face hub.")
        raise


def _converted() -> Path:
    """The model with its weights in a file of their own, which is mapped and not read. It is made once."""
    parent = hub.cached_assets_path("aps-dspy", "minilm")
    if not (folder := parent / f"{COMMIT}-{onnxruntime.__version__}").exists():
        with TemporaryDirectory(dir=parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            _session(_downloaded(WEIGHTS), save_as=draft / "model.onnx")
            with suppress(OSError):  # Another process was quicker.
                draft.rename(folder)
    return folder / "model.onnx"


def _session(model: Path | str, save_as: Path | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # A pool of its own would not survive a fork, so batches run side by side on our threads instead.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED  # For any CPU.
    if save_as:
        options.optimized_model_filepath = str(save_as)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
