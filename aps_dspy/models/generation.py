"""Batched generation with transformers. This module imports torch."""

import os
from typing import Any

import torch
from dspy.lm15 import Config
from transformers import AutoModelForCausalLM, AutoTokenizer


class Generator:
    def __init__(self, name: str, device: str | None) -> None:
        target = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        # Half precision is slower than float32 on a processor without instructions for it.
        slow_half = target.type == "cpu" and not torch.cpu._is_avx512_bf16_supported()
        self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.model: Any = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32 if slow_half else "auto", trust_remote_code=False
        )
        self.model.to(target)
        self.context = getattr(self.model.config, "max_position_embeddings", 1 << 20)
        ends = self.model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}

    def tokens(self, chat: list[dict[str, str]]) -> list[int]:
        if not self.tokenizer.chat_template:
            return self.tokenizer("\n\n".join(message["content"] for message in chat))["input_ids"]
        return self.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]

    @torch.inference_mode()
    def generate(self, prompts: list[list[int]], config: Config, limit: int) -> list[tuple[str, int, bool]]:
        """For each prompt: the reply, its length in tokens, and whether it ended by itself."""
        # The start that all prompts share, such as the system message, is computed once. Padding follows it.
        shared = len(os.path.commonprefix([tokens[:-1] for tokens in prompts]))
        width, pad = max(map(len, prompts)), min(self.ends)
        ids = [tokens[:shared] + [pad] * (width - len(tokens)) + tokens[shared:] for tokens in prompts]
        mask = [
            [1] * shared + [0] * (width - len(tokens)) + [1] * (len(tokens) - shared) for tokens in prompts
        ]
        inputs = torch.tensor(ids, device=self.model.device)
        cache = None
        if shared:
            cache = self.model(inputs[:1, :shared], use_cache=True, logits_to_keep=1).cache
            cache.batch_repeat_interleave(len(prompts))
        sampling = {
            "temperature": config.temperature,
            "top_p": config.top_p or 1.0,
            "top_k": config.top_k or 50,
        }
        if config.seed is not None:
            torch.manual_seed(config.seed)
        written = self.model.generate(
            inputs,
            attention_mask=torch.tensor(mask, device=self.model.device),
            cache=cache,
            max_new_tokens=min(limit, self.context - width),
            do_sample=bool(config.temperature),
            eos_token_id=list(self.ends),
            pad_token_id=pad,
            stop_strings=list(config.stop) or None,
            tokenizer=self.tokenizer,
            **sampling if config.temperature else {},
        )
        return [self._reply(tokens, config.stop) for tokens in written[:, width:].tolist()]

    def _reply(self, tokens: list[int], stops: tuple[str, ...]) -> tuple[str, int, bool]:
        end = next((place for place, token in enumerate(tokens) if token in self.ends), None)
        whole = self.tokenizer.decode(tokens[:end], skip_special_tokens=True)
        text = min([whole, *(whole.split(stop)[0] for stop in stops)], key=len)
        return text, len(tokens) if end is None else end + 1, end is not None or text != whole
