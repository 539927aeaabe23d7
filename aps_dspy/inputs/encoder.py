"""Sentence embeddings, and a fingerprint that tells whether an encoder still has the same weights."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from aps_dspy.base.errors import APSError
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

_memo: LRUCache[tuple[str, str], NDArray[np.float32]] = LRUCache(maxsize=50_000)
_lock = threading.RLock()  # Neither the memo nor a fast tokenizer can be shared between threads.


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


def embed(texts: Sequence[str], encoder: str = DEFAULT_ENCODER) -> NDArray[np.float32]:
    """One unit vector for each text. A long text is read at its two ends, where the question usually is."""
    clipped = [clip(text, MAX_CHARACTERS) for text in texts]
    with _lock:
        known = {text: _memo[encoder, text] for text in clipped if (encoder, text) in _memo}
        if new := list(dict.fromkeys(text for text in clipped if text not in known)):
            vectors = _encode(new, encoder)
            remember(new, vectors, encoder)
            known.update(zip(new, vectors, strict=True))
    return np.array([known[text] for text in clipped], dtype=np.float32)


def remember(texts: Sequence[str], vectors: NDArray[np.float32], encoder: str = DEFAULT_ENCODER) -> None:
    """Hand back vectors that `embed` gave earlier, so that this process need not compute them."""
    with _lock:
        for text, vector in zip(texts, vectors, strict=True):
            _memo[encoder, clip(text, MAX_CHARACTERS)] = vector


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


def _encode(texts: list[str], encoder: str) -> NDArray[np.float32]:
    return _load(encoder).encode(texts, batch_size=16, normalize_embeddings=True, show_progress_bar=False)


@cache
def _load(encoder: str) -> Any:
    from sentence_transformers import SentenceTransformer

    try:
        with quiet_loading():
            return SentenceTransformer(encoder, trust_remote_code=False).eval()
    except Exception as error:  # The hub, the tokenizer and the weights each fail in their own way.
        cause = " ".join(str(error).split())
        raise APSError(f"The encoder {encoder!r} can't be loaded: {cause}") from error
