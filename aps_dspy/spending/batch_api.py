"""Send requests through OpenAI's Batch API.

The journal notes a batch before it is created, under a tag that the batch carries, and adds its id once that
is known. After a crash at any point, the batch is found again and is never submitted twice.
"""

import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

import openai
from dspy.lm15 import LM15Error, Request, Response, response_from_openai_chat
from dspy.utils.exceptions import ContextWindowExceededError, LMError, LMProviderError, LMServerError

from aps_dspy.base.errors import APSError
from aps_dspy.base.progress import stage
from aps_dspy.dspy_internals import request_kwargs
from aps_dspy.spending.billing import Endpoint
from aps_dspy.spending.faults import Halt, without_secrets
from aps_dspy.spending.journal import Journal
from aps_dspy.spending.prices import request_text, rough_tokens

ENDPOINT: Final = "/v1/chat/completions"
MAX_REQUESTS = 50_000
MAX_BYTES = 200_000_000
FIRST_POLL, LONGEST_POLL = 0.1, 60.0
LISTINGS = 5  # A new batch may be missing from the list for a moment.
HOUR, DAY = 3600, 86_400
FINISHED = ("completed", "failed", "expired", "cancelled")
OPEN_BATCHES = "open batches"
STATED_QUEUE_LIMIT = re.compile(r"Limit: ([\d,]+) enqueued tokens")
QUEUE_MARGIN = 0.8  # Our count of tokens is rough.


class BatchRequest(NamedTuple):
    """`added_limit` is a token limit that the dollar cap put on the request, and not the user."""

    request: Request
    added_limit: int | None = None


class BatchResult(NamedTuple):
    key: str
    reply: Response | LMError
    added_limit: int | None


class QueueFull(Exception):
    """The account can't have this many tokens waiting. The batch was neither run nor billed."""


class BatchAPI:
    """One model's batches, sent one after another, at the address and with the key that DSPy would use."""

    def __init__(self, endpoint: Endpoint, journal: Journal, halt: Halt) -> None:
        self.endpoint, self.journal, self.halt = endpoint, journal, halt
        self._queue_tokens = float("inf")
        settings = endpoint.lm.kwargs
        self.client = openai.OpenAI(
            api_key=settings.get("api_key"),
            base_url=endpoint.address or os.environ.get("OPENAI_API_BASE") or None,
            organization=settings.get("organization"),
            project=settings.get("project"),
            default_headers=settings.get("extra_headers") or settings.get("headers"),
        )

    def send(self, requests: Mapping[str, BatchRequest]) -> Iterator[BatchResult]:
        """A result for each request, from as many batches as the limits on their size need."""
        waiting = dict(requests)
        while waiting:
            lines, tokens = self._next_batch(waiting)
            tag = self._submit(lines, waiting)
            try:
                yield from self._collect(tag)
            except QueueFull as error:
                if len(lines) == 1:
                    raise APSError(f"{error} Run again when the account's other batches are done.") from None
                stated = STATED_QUEUE_LIMIT.search(str(error))
                limit = QUEUE_MARGIN * int(stated[1].replace(",", "")) if stated else tokens
                self._queue_tokens = limit if limit < QUEUE_MARGIN * tokens else tokens / 2
            else:
                waiting = {key: request for key, request in waiting.items() if key not in lines}

    def resume(self) -> Iterator[BatchResult]:
        """The results of the batches that an earlier process left open."""
        for tag in self._open:
            try:
                yield from self._collect(tag)
            except QueueFull:
                continue  # Its requests are sent again with the others.

    @property
    def _open(self) -> dict[str, Any]:
        return self.journal.get(OPEN_BATCHES) or {}

    def _note(self, tag: str, entry: dict[str, Any] | None) -> None:
        others = {other: kept for other, kept in self._open.items() if other != tag}
        self.journal.put(OPEN_BATCHES, others | ({tag: entry} if entry else {}))

    def _next_batch(self, waiting: Mapping[str, BatchRequest]) -> tuple[dict[str, bytes], int]:
        """The lines of the leading requests that fit into one batch, and their input tokens."""
        lines: dict[str, bytes] = {}
        size = tokens = 0
        for key, (request, _) in waiting.items():
            body = {"model": self.endpoint.served_name, **request_kwargs(request, "chat")}
            entry = {"custom_id": key, "method": "POST", "url": ENDPOINT, "body": body}
            line = json.dumps(entry).encode() + b"\n"
            own_tokens = rough_tokens(request_text(request))
            fits = size + len(line) <= MAX_BYTES and tokens + own_tokens <= self._queue_tokens
            if lines and (len(lines) == MAX_REQUESTS or not fits):
                break
            lines[key], size, tokens = line, size + len(line), tokens + own_tokens
        return lines, tokens

    def _submit(self, lines: dict[str, bytes], requests: Mapping[str, BatchRequest]) -> str:
        file = self.client.files.create(file=("aps.jsonl", b"".join(lines.values())), purpose="batch")
        limits = {key: requests[key].added_limit for key in lines if requests[key].added_limit}
        tag, entry = uuid.uuid4().hex, {"keys": list(lines), "limits": limits, "since": file.created_at}
        self._note(tag, entry)
        try:
            # The SDK would retry a creation whose reply was lost, and so pay for it twice.
            batch = self.client.with_options(max_retries=0).batches.create(
                input_file_id=file.id, endpoint=ENDPOINT, completion_window="24h", metadata={"aps_tag": tag}
            )
        except openai.APIStatusError as error:
            if error.status_code < 500:  # It is certain that no batch was made.
                self._note(tag, None)
            raise
        self._note(tag, entry | {"id": batch.id})
        return tag

    def _collect(self, tag: str) -> Iterator[BatchResult]:
        """Wait for a batch. The journal forgets it only once the caller has taken every result."""
        entry = self._open[tag]
        batch = self._find(tag, entry)
        batch = batch and self._wait(batch)
        if batch and batch.status != "failed":
            replies = dict(self._replies(batch.error_file_id)) | dict(self._replies(batch.output_file_id))
            lost = LMServerError(f"Batch {batch.id} is {batch.status} and holds no reply to the request.")
            for key in entry["keys"]:
                yield BatchResult(key, replies.get(key, lost), entry.get("limits", {}).get(key))
        self._note(tag, None)
        if batch and batch.status in ("failed", "cancelled"):
            errors = (batch.errors and batch.errors.data or [])[:3]
            reasons = "; ".join(error.message or "" for error in errors)
            message = without_secrets(f"Batch {batch.id} {batch.status}. {reasons}", [self.endpoint.lm])
            if any(error.code == "token_limit_exceeded" for error in errors) or STATED_QUEUE_LIMIT.search(
                reasons
            ):
                raise QueueFull(message)
            raise APSError(f"{message} Run again to submit what is missing.")

    def _find(self, tag: str, entry: dict[str, Any]) -> Any:
        """None if the batch was never made, or is so old that it has been deleted."""
        for attempt in range(LISTINGS):
            if attempt:
                self.halt.wait(FIRST_POLL * 2**attempt)
            if "id" not in entry:
                if batch := self._listed(tag, entry["since"]):
                    return batch
                continue
            try:
                return self.client.batches.retrieve(entry["id"])
            except openai.NotFoundError:
                if attempt == LISTINGS - 1 and time.time() < entry["since"] + DAY:
                    raise
        return None

    def _listed(self, tag: str, since: int) -> Any:
        """Batches are listed newest first, and ours is no older than its input file."""
        for batch in self.client.batches.list(limit=100):
            if (batch.metadata or {}).get("aps_tag") == tag:
                return batch
            if batch.created_at < since - HOUR:
                break
        return None

    def _wait(self, batch: Any) -> Any:
        pause = FIRST_POLL
        with stage(waiting := f"Waiting for {batch.id}") as progress:
            while batch.status not in FINISHED:
                self.halt.wait(pause)
                batch, pause = self.client.batches.retrieve(batch.id), min(2 * pause, LONGEST_POLL)
                if counts := batch.request_counts:
                    progress.stage = f"{waiting} ({counts.completed + counts.failed} of {counts.total} done)"
        return batch

    def _replies(self, file_id: str | None) -> Iterator[tuple[str, Response | LMError]]:
        """They come in any order. A request whose line is missing or damaged is sent again."""
        try:
            lines = self.client.files.content(file_id).content.splitlines() if file_id else []
        except openai.APIStatusError as error:
            if error.status_code not in (404, 410):
                raise
            lines = []  # OpenAI deletes the files after 30 days.
        for line in lines:
            try:
                result = json.loads(line)
                yield result["custom_id"], self._reply(result)
            except (AttributeError, KeyError, TypeError, ValueError, LM15Error):
                continue

    def _reply(self, result: dict[str, Any]) -> Response | LMError:
        model, response = self.endpoint.lm.model, result.get("response") or {}
        status, body = response.get("status_code"), response.get("body") or {}
        if status == 200:
            return response_from_openai_chat(body, model=model)
        error = body.get("error") or result.get("error") or {}
        message = without_secrets(str(error.get("message")), [self.endpoint.lm])
        if error.get("code") == "context_length_exceeded":
            return ContextWindowExceededError(message=message, model=model, status=status)
        return LMProviderError(message, model=model, status=status)
