"""Write a batch of replies, each as it would be written alone. This module imports torch."""

import copy
import os
from collections.abc import Iterable
from typing import Any

import torch
from dspy.lm15 import ContextLengthError, InvalidRequestError, Request, TokenLogprob, TopLogprob
from jinja2 import TemplateError
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Cache,
    DynamicCache,
    DynamicLayer,
    GenerationConfig,
    LogitsProcessorList,
    StoppingCriteriaList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from aps_dspy.inputs.encoder import quiet_loading
from aps_dspy.models.batching import BATCH_TOKENS, Job, room
from aps_dspy.models.checkpoint import Checkpoint

DEFAULT_TOP_K = 50  # As in transformers.
# One more pass through the model takes roughly as long as reading this many more tokens in a pass.
PASS_TOKENS_ON_CPU = 16
PASS_TOKENS_ON_GPU = 256

Prompt = list[int]


class Generator:
    """A loaded model and its tokenizer. Only one thread may use it."""

    def __init__(self, checkpoint: Checkpoint, device: str | None, dtype: str | None) -> None:
        target, dtype = checkpoint.placement(device, dtype)
        with quiet_loading():
            self.tokenizer = checkpoint.load(AutoTokenizer, clean_up_tokenization_spaces=False)
            self.model = checkpoint.load(AutoModelForCausalLM, dtype=dtype).to(target)
        self.template = ChatTemplate(self.tokenizer)
        self.context, self.batch_tokens = checkpoint.context, _batch_tokens(self.model)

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
            options["cache"] = _prefill(self.model, [row[:-1] for row in rows])
        steps = _Steps(self, batch)
        self.model.generate(
            torch.tensor(padded, device=self.model.device),
            attention_mask=torch.tensor(mask, device=self.model.device),
            max_new_tokens=min(
                room(batch, self.context, self.batch_tokens), max(job.remaining for job in batch)
            ),
            logits_processor=LogitsProcessorList([steps.choose]),
            stopping_criteria=StoppingCriteriaList([steps.should_stop]),
            use_cache=True,
            **options,
        )

    def append(self, job: Job, token: int, scores: torch.Tensor) -> None:
        """Add a token to a reply, and note if that finishes it. `scores` are those it was chosen by."""
        job.written.append(token)
        if job.config.logprobs is not None and token not in self.ends:
            job.logprobs.append(self._logprob(token, scores, job.config.logprobs))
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

    def _logprob(self, token: int, scores: torch.Tensor, alternatives: int) -> TokenLogprob:
        logprobs, decode = scores.float().log_softmax(dim=-1), self.tokenizer.decode
        top = [
            TopLogprob(decode(i), logprobs[i].item()) for i in logprobs.topk(alternatives).indices.tolist()
        ]
        return TokenLogprob(decode(token), logprobs[token].item(), token_id=token, top=tuple(top))

    def _decode(self, job: Job) -> str:
        tokens = [token for token in job.written if token not in self.ends]
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    @torch.inference_mode()
    def _kind_of_cache(self) -> Any:
        token = torch.zeros(1, 1, dtype=torch.long, device=self.model.device)
        return self.model(token, attention_mask=torch.ones_like(token), use_cache=True).get("cache")


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


def _batch_tokens(model: Any) -> int:
    """A batch that turns out too large is halved, so a rough figure will do."""
    if model.device.type != "cuda":  # The others share the machine's memory, or don't say how much is free.
        return BATCH_TOKENS
    config, (free, _) = model.config.get_text_config(), torch.cuda.mem_get_info(model.device)
    # A key and a value in each layer, and as much again for the pass that reads a prompt.
    return free // (4 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize)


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
            self.generator.append(job, chosen[row], scores[row])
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


class ChatTemplate:
    """Writes requests as the model expects them. Where it has no system role, the user says that text."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.has_system_role = bool(tokenizer.chat_template) and _shows_system_text(tokenizer)

    def tokens(self, request: Request) -> list[int]:
        chat = self._chat(request)
        if not self.tokenizer.chat_template:
            return self.tokenizer("\n\n".join(turn["content"] for turn in chat))["input_ids"]
        reasoning = request.config.reasoning
        thinking = {"enable_thinking": reasoning.effort != "off"} if reasoning else {}
        try:
            return self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, **thinking)[
                "input_ids"
            ]
        except TemplateError as error:
            raise InvalidRequestError(f"The model's chat template refuses this request: {error}") from error

    def _chat(self, request: Request) -> list[dict[str, str]]:
        chat = [{"role": message.role, "content": _text(message.parts)} for message in request.messages]
        if not request.system:
            return chat
        system = request.system if isinstance(request.system, str) else _text(request.system)
        if self.has_system_role:
            return [{"role": "system", "content": system}, *chat]
        first, *later = chat
        if first["role"] == "user":
            return [{"role": "user", "content": f"{system}\n\n{first['content']}"}, *later]
        return [{"role": "user", "content": system}, *chat]


def _shows_system_text(tokenizer: Any) -> bool:
    """Some templates refuse a system message, and others drop it without a word."""
    probe = "Answer like a lighthouse keeper."
    chat = [{"role": "system", "content": probe}, {"role": "user", "content": "Hello."}]
    try:
        return probe in tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    except TemplateError:
        return False


def _text(parts: Iterable[Any]) -> str:
    if any(part.type != "text" for part in parts):
        raise InvalidRequestError("The local model reads text only.")
    return "".join(part.text for part in parts)


def _prefill(model: Any, prompts: list[Prompt]) -> DynamicCache:
    """The cache that reading `prompts` as one batch, padded on the left, would leave.

    It reads each shared start once, and little padding. That is sound only where every layer keeps a key and
    a value for every token. What such a layer holds for a token depends on the tokens before it alone, so
    prompts can be read in groups, and lined up afterwards.
    """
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
