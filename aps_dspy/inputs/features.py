"""Frozen features of an input: its sentence embedding, its words and letter groups, and its word pairs."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from aps_dspy.inputs.encoder import clip, embed

FeatureKind = Literal["embeddings", "words", "pairs"]

# How much each kind counts beside the others. On the recorded training rows, words told the most.
VARIANCE_SHARES: dict[FeatureKind, float] = {"words": 2, "pairs": 1, "embeddings": 1}
BUCKETS = 1024
MAX_CHARACTERS = 4000
WORD = re.compile(r"\w+")
TOKEN = re.compile(r"\w+|[^\w\s]")
DIGIT = re.compile(r"\d")


def features(texts: Sequence[str], kind: FeatureKind, encoder: str) -> NDArray[np.float32]:
    """One unit vector for each text."""
    if kind == "embeddings":
        return embed(texts, encoder)
    vectors = np.zeros((len(texts), BUCKETS), dtype=np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        present = (_pair_buckets if kind == "pairs" else _buckets)(clip(text, MAX_CHARACTERS))
        vector[present] = len(present) ** -0.5
    return vectors


@lru_cache(maxsize=20_000)
def _buckets(text: str) -> NDArray[np.uint16]:
    """Groups of three letters serve scripts without spaces, and notations such as chess moves."""
    text = text.casefold()
    words = [crc32(word.encode(errors="replace")) for word in WORD.findall(text)]
    codes = np.frombuffer(f"\n {DIGIT.sub('0', text)} \n".encode("utf-32-le", "replace"), "<u4").astype(
        np.uint64
    )
    triples = ((codes[:-2] * 1_000_003 + codes[1:-1]) * 1_000_003 + codes[2:]) * 0x9E3779B97F4A7C15 >> 32
    return np.unique(np.concatenate([np.array(words, dtype=np.uint64), triples]) % BUCKETS).astype(np.uint16)


@lru_cache(maxsize=20_000)
def _pair_buckets(text: str) -> NDArray[np.uint16]:
    """Neighbours tell apart inputs that have the same words, as "from A to B" and "from B to A" do."""
    tokens = ["", *TOKEN.findall(text.casefold()), ""]
    pairs = [crc32(f"{first} {second}".encode(errors="replace")) for first, second in pairwise(tokens)]
    return np.unique(np.array(pairs) % BUCKETS).astype(np.uint16)
