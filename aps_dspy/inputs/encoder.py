"""Sentence embeddings, and a fingerprint that tells whether an encoder still has the same weights."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from aps_dspy.base.errors import APSError
from aps_dspy.base.progress import stage
from aps_dspy.base.values import Frozen, Matrix

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MAX_CHARACTERS = 1000  # About the 256 tokens that the default encoder reads.

# Saved fingerprints are vectors of this text, so it can never change.
PROBE = (
    "What is the sum of 17 and 250? Classify this review: the parcel came late, but I love it! "
    "Translate 'good morning' into French. Which drug lowers blood pressure? def f(x): return x[0]"
)
# How far the probe's unit vector may move. Rounding on other hardware moves it less, even in half precision.
TOLERANCE = 0.02

Key = tuple[str, str]  # An encoder and a text.
Vectors = NDArray[np.float32]

_memo: LRUCache[Key, Vectors] = LRUCache(maxsize=50_000)
_pending: dict[Key, Future[Vectors]] = {}  # Waiting for the encoder, or in it now.
_changed = threading.Condition()  # Guards both.
_encoding = threading.Lock()  # Held by the one thread that runs an encoder, for all that are waiting.


class Fingerprint(Frozen):
    """What an encoder makes of one fixed text. Save it beside anything that was learned from its vectors.

    Unlike a hash of the files, it stays the same when another library version saves the model again.
    """

    probe: Matrix


def fingerprint(encoder: str = DEFAULT_ENCODER) -> Fingerprint:
    """The fingerprint of the weights that this process has under the name `encoder`."""
    return Fingerprint(probe=Matrix.of(embed([PROBE], encoder).astype(float)))


def check_encoder(encoder: str, expected: Fingerprint | None = None) -> None:
    """Load `encoder` now. Raises `APSError` if that fails, or if its fingerprint is not `expected`."""
    found = fingerprint(encoder).probe
    if expected is None:
        return
    if found.shape != expected.probe.shape or np.linalg.norm(found.array - expected.probe.array) > TOLERANCE:
        raise APSError(
            f"The encoder {encoder!r} has other weights than when this selector was fitted. "
            "Put the earlier weights back, or fit the selector again."
        )


def embed(texts: Sequence[str], encoder: str = DEFAULT_ENCODER) -> Vectors:
    """One unit vector for each text. A long text is read at its two ends, where the question usually is.

    A text is encoded once, and the texts of concurrent callers share a batch.
    """
    keys, known = [_key(text, encoder) for text in texts], dict[Key, Vectors]()
    while missing := [key for key in keys if key not in known]:
        with _changed:
            known |= {key: _memo[key] for key in missing if key in _memo}
            awaited = {key: _pending.setdefault(key, Future()) for key in missing if key not in known}
        for key, future in awaited.items():
            _encode_or_wait(future, encoder)
            if not future.cancelled():  # Else the thread that had it was interrupted.
                known[key] = future.result()
    return np.array([known[key] for key in keys], dtype=np.float32)


def _encode_or_wait(future: Future[Vectors], encoder: str) -> None:
    """Encode all the texts that are waiting, unless another thread is at it."""
    with _changed:
        _changed.wait_for(lambda: future.done() or not _encoding.locked())
        if future.done():
            return
        batch = {key: waiting for key, waiting in _pending.items() if key[0] == encoder}
        _encoding.acquire()
    try:
        vectors = _encode([text for _, text in batch], encoder)
        remember([text for _, text in batch], vectors, encoder)
        for waiting, vector in zip(batch.values(), vectors, strict=True):
            waiting.set_result(vector)
    except Exception as error:
        for waiting in batch.values():
            waiting.set_exception(error)
    finally:
        with _changed:
            for key in batch:
                _pending.pop(key).cancel()
            _encoding.release()
            _changed.notify_all()


def remember(texts: Sequence[str], vectors: Vectors, encoder: str = DEFAULT_ENCODER) -> None:
    """Hand back vectors that `embed` gave earlier, so that this process need not compute them."""
    with _changed:
        for text, vector in zip(texts, vectors, strict=True):
            _memo[_key(text, encoder)] = vector


def clip(text: str, limit: int) -> str:
    """At most `limit` characters: the start and the end of `text`."""
    return text if len(text) <= limit else f"{text[: limit // 2]} {text[1 - limit // 2 :]}"


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Hide transformers' bar for loading weights, which would tear through ours. Downloads keep theirs."""
    from transformers.utils import logging

    previous = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


def _key(text: str, encoder: str) -> Key:
    """Tokenizers refuse half an emoji, which would fail the whole batch."""
    return encoder, clip(text, MAX_CHARACTERS).encode(errors="replace").decode()


def _unlock() -> None:
    """A forked process has the locks, but not the threads that held them."""
    global _changed, _encoding
    _changed, _encoding = threading.Condition(), threading.Lock()
    _pending.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)


def _encode(texts: list[str], encoder: str) -> Vectors:
    return _load(encoder)(texts)


@cache
def _load(encoder: str) -> Callable[[list[str]], Vectors]:
    try:
        with stage("Loading the encoder"):
            if encoder == DEFAULT_ENCODER:
                from aps_dspy.inputs.minilm import MiniLM

                return MiniLM()

            from sentence_transformers import SentenceTransformer

            with quiet_loading():
                model: Any = SentenceTransformer(encoder, trust_remote_code=False).eval()
            return partial(model.encode, batch_size=16, normalize_embeddings=True, show_progress_bar=False)
    except Exception as error:  # The hub, the tokenizer and the weights each fail in their own way.
        cause = " ".join([*getattr(error, "__notes__", []), *str(error).split()])
        raise APSError(f"The encoder {encoder!r} can't be loaded: {cause}") from error
