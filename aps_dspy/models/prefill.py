"""Read a batch of prompts into one key-value cache, with little padding and each shared start read once.

This is sound only where every layer keeps a key and a value for every token. What such a layer holds for a
token depends on the tokens before it alone, so prompts can be read in groups, and lined up afterwards.
This module imports torch.
"""

import copy
import os
from typing import Any

import torch
from transformers import DynamicCache

Prompt = list[int]

# One more pass through the model takes roughly as long as reading this many more tokens in a pass.
PASS_TOKENS_ON_CPU = 16
PASS_TOKENS_ON_GPU = 256


def prefill(model: Any, prompts: list[Prompt]) -> DynamicCache:
    """The cache that reading `prompts` as one batch, padded on the left, would leave."""
    shared = _shared_length(prompts)
    start = DynamicCache()
    _read(model, start, [prompts[0][:shared]])

    rests = [prompt[shared:] for prompt in prompts]
    pass_tokens = PASS_TOKENS_ON_CPU if model.device.type == "cpu" else PASS_TOKENS_ON_GPU
    width = max(map(len, prompts))
    layers: list[list[torch.Tensor]] = []  # Keys and values, each with the axes row, head, token, channel.
    for rows in _groups(rests, pass_tokens):
        cache = copy.deepcopy(start)
        _read_group(model, cache, [rests[row] for row in rows])
        read = [(layer.keys, layer.values) for layer in cache.layers]
        layers = layers or [[_blank(states, len(prompts), width) for states in pair] for pair in read]
        for targets, sources in zip(layers, read, strict=True):
            for target, source in zip(targets, sources, strict=True):
                for row, states in zip(rows, source, strict=True):
                    length = len(prompts[row])
                    target[row, :, width - length :] = states[:, :length]
    # The cache copies each layer, so each is let go as it is handed over.
    return DynamicCache(layers.pop(0) for _ in range(len(layers)))


def _groups(prompts: list[Prompt], pass_tokens: int) -> list[list[int]]:
    """The rows to read together. Sorting makes neighbours of the prompts that start alike."""

    def cost(rows: list[int]) -> int:
        group = [prompts[row] for row in rows]
        shared, width = _shared_length(group), max(map(len, group))
        return pass_tokens + shared + len(group) * (width - shared)

    groups: list[list[int]] = []
    for row in sorted(range(len(prompts)), key=prompts.__getitem__):
        if groups and cost([*groups[-1], row]) <= cost(groups[-1]) + cost([row]):
            groups[-1].append(row)
        else:
            groups.append([row])
    return groups


def _read_group(model: Any, cache: DynamicCache, prompts: list[Prompt]) -> None:
    shared, width = _shared_length(prompts), max(map(len, prompts))
    _read(model, cache, [prompts[0][:shared]])
    cache.batch_repeat_interleave(len(prompts))
    # Padding on the right needs no mask, since no token attends to a later one.
    _read(model, cache, [prompt[shared:] + [0] * (width - len(prompt)) for prompt in prompts])


def _read(model: Any, cache: DynamicCache, rows: list[Prompt]) -> None:
    if rows[0]:
        tokens = torch.tensor(rows, device=model.device)
        seen = torch.ones(len(rows), cache.get_seq_length() + len(rows[0]), device=model.device)
        model(tokens, attention_mask=seen.long(), cache=cache, use_cache=True, logits_to_keep=1)


def _shared_length(prompts: list[Prompt]) -> int:
    return len(os.path.commonprefix(prompts))


def _blank(states: torch.Tensor, rows: int, width: int) -> torch.Tensor:
    _, heads, _, channels = states.shape
    return states.new_zeros(rows, heads, width, channels)
