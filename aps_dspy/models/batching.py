"""Replies in progress, and the choice of those that are written together."""

from dataclasses import dataclass, field
from typing import Any

from dspy.lm15 import Config, TokenLogprob

# Memory grows with the tokens in a batch: its rows times its longest row, replies included.
BATCH_TOKENS = 8192  # On a CPU, where more is no faster. A GPU takes as many as its free memory holds.
# A longer row runs alone. Past this length Phi models rescale the positions of every row in the batch.
LONGEST_BATCHED = 4096
# Most replies end well before their limit, so a batch keeps room for only this many tokens at first.
FIRST_RESERVE = 256


@dataclass(eq=False)
class Job:
    """One reply in progress. If its batch ends first, it goes on in another from what it has written."""

    prompt: list[int]
    config: Config
    limit: int  # The most tokens that it may write.
    random: Any = None  # With a seed, a torch.Generator that no other job draws from.
    written: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)  # Of `written`, if the request asks for them.
    finish_reason: str | None = None

    @property
    def tokens(self) -> list[int]:
        return self.prompt + self.written

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.written)

    @property
    def remaining(self) -> int:
        return self.limit - len(self.written)

    def abandon(self, result: object) -> None:
        """Write no more, since nobody waits for it. Any thread may call this."""
        self.finish_reason = "stop"


def next_batch(jobs: list[Job], batch_size: int, context: int, batch_tokens: int) -> list[Job]:
    """The oldest job, and as many of those nearest to it in length as fit beside it."""
    oldest, *others = jobs
    batch = [oldest]
    for job in sorted(others, key=lambda job: abs(job.length - oldest.length)):
        larger = [*batch, job]
        if len(larger) <= batch_size and room(larger, context, batch_tokens) >= max(map(_reserve, larger)):
            batch = larger
    return batch


def room(batch: list[Job], context: int, batch_tokens: int) -> int:
    """How many more tokens each row of this batch has room for."""
    longest = max(job.length for job in batch)
    if len(batch) == 1:
        return context - longest
    return min(context, LONGEST_BATCHED, batch_tokens // len(batch)) - longest


def _reserve(job: Job) -> int:
    """It doubles as the reply grows, so that a long reply changes batches only a few times."""
    return min(job.remaining, max(FIRST_RESERVE, len(job.written)))
