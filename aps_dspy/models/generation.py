"""Write a batch of replies, each as it would be written alone. This module imports torch."""

from typing import Any

import torch
from dspy.lm15 import ContextLengthError, InvalidRequestError, Request
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Cache,
    DynamicLayer,
    GenerationConfig,
    LogitsProcessorList,
    StoppingCriteriaList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from aps_dspy.inputs.encoder import quiet_loading
from aps_dspy.models.batching import Job, room
from aps_dspy.models.chat import ChatTemplate
from aps_dspy.models.checkpoint import Checkpoint
from aps_dspy.models.prefill import prefill

DEFAULT_TOP_K = 50  # As in transformers.


class Generator:
    """A loaded model and its tokenizer. Only one thread may use it."""

    def __init__(self, checkpoint: Checkpoint, device: str | None, dtype: str | None) -> None:
        target = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        # In half precision, rounding depends on the shape of a batch enough to change a close choice.
        dtype = dtype or ("float32" if target.type == "cpu" else "auto")
        with quiet_loading():
            self.tokenizer = checkpoint.load(AutoTokenizer)
            self.model = checkpoint.load(AutoModelForCausalLM, dtype=dtype).to(target)
        self.template = ChatTemplate(self.tokenizer)
        self.context = checkpoint.context

        own = self.model.generation_config
        ends = own.eos_token_id if isinstance(own.eos_token_id, list) else [own.eos_token_id]
        self.ends = {self.tokenizer.eos_token_id, *ends} - {None}
        # Sampling and stopping are decided for each row here, so only the model's rules on tokens are kept.
        self.model.generation_config = GenerationConfig(
            repetition_penalty=own.repetition_penalty,
            suppress_tokens=own.suppress_tokens,
            bad_words_ids=own.bad_words_ids,
        )

        cache = self._kind_of_cache()
        # Models with a state of their own making, such as RWKV, take padding for text.
        self.can_batch = isinstance(cache, Cache)
        # A sliding window or a recurrent layer keeps less than every token.
        self.keeps_every_token = self.can_batch and all(type(layer) is DynamicLayer for layer in cache.layers)

    def job(self, request: Request, limit: int) -> Job:
        """A reply to `request` of at most `limit` tokens, not yet begun."""
        prompt, seed = self.template.tokens(request), request.config.seed
        if not prompt:
            raise InvalidRequestError("The request holds no text.")
        if len(prompt) >= self.context:
            raise ContextLengthError(f"{len(prompt)} tokens exceed the model's {self.context}.")
        random = None if seed is None else torch.Generator().manual_seed(seed)
        return Job(prompt, request.config, min(limit, self.context - len(prompt)), random)

    @torch.inference_mode()
    def advance(self, batch: list[Job]) -> None:
        """Write until every job is finished, the batch is full, or the rest are better off in a new batch."""
        rows = [job.tokens for job in batch]
        width = max(map(len, rows))
        # Each row is padded with its own first token, which a repetition penalty counts anyway.
        padded = [row[:1] * (width - len(row)) + row for row in rows]
        mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        options = {}
        if self.keeps_every_token and len(batch) > 1 and width > 1:
            options["cache"] = prefill(self.model, [row[:-1] for row in rows])
        steps = _Steps(self, batch)
        self.model.generate(
            torch.tensor(padded, device=self.model.device),
            attention_mask=torch.tensor(mask, device=self.model.device),
            max_new_tokens=min(room(batch, self.context), max(job.remaining for job in batch)),
            logits_processor=LogitsProcessorList([steps.choose]),
            stopping_criteria=StoppingCriteriaList([steps.should_stop]),
            use_cache=True,
            **options,
        )

    def append(self, job: Job, token: int) -> None:
        """Add a token to a reply, and note if that finishes it."""
        job.written.append(token)
        stops = job.config.stop
        if token in self.ends or (stops and any(stop in self._decode(job) for stop in stops)):
            job.finish_reason = "stop"
        elif not job.remaining:
            job.finish_reason = "length"

    def text(self, job: Job) -> str:
        """The reply, up to its first stop string."""
        whole = self._decode(job)
        end = min((whole.index(stop) for stop in job.config.stop if stop in whole), default=len(whole))
        return whole[:end]

    def _decode(self, job: Job) -> str:
        tokens = [token for token in job.written if token not in self.ends]
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    @torch.inference_mode()
    def _kind_of_cache(self) -> Any:
        token = torch.zeros(1, 1, dtype=torch.long, device=self.model.device)
        return self.model(token, attention_mask=torch.ones_like(token), use_cache=True).get("cache")


class _Steps:
    """The two hooks by which `model.generate` lets each row choose its own tokens and its own end."""

    def __init__(self, generator: Generator, batch: list[Job]) -> None:
        self.generator, self.batch = generator, batch
        self.wasted_tokens = 0

    def choose(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Choose each row's next token, and return scores that allow no other. Axes: row, vocabulary."""
        chosen = scores.argmax(dim=-1).tolist()
        for row, job in enumerate(self.batch):
            if job.finish_reason:
                self.wasted_tokens += 1
                continue
            if job.config.temperature:
                chosen[row] = _sample(job, scores[row : row + 1].cpu())
            self.generator.append(job, chosen[row])
        forced = torch.full_like(scores, -torch.inf)
        forced[range(len(chosen)), chosen] = 0
        return forced

    def should_stop(self, tokens: torch.Tensor, scores: Any, **unused: Any) -> torch.Tensor:
        """Stop once finished rows have cost as much as reading the unfinished ones again would."""
        to_read_again = sum(job.length for job in self.batch if not job.finish_reason)
        return torch.full((len(self.batch),), self.wasted_tokens >= to_read_again, device=tokens.device)


def _sample(job: Job, scores: torch.Tensor) -> int:
    config = job.config
    for warper in (
        TemperatureLogitsWarper(float(config.temperature)),
        TopKLogitsWarper(config.top_k or DEFAULT_TOP_K),
        TopPLogitsWarper(1.0 if config.top_p is None else config.top_p),
    ):
        scores = warper(None, scores)
    return int(torch.multinomial(scores.softmax(dim=-1), 1, generator=job.random))
