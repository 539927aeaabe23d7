"""Send requests through OpenAI's Batch API, and put the replies in the journal.

The journal notes a batch before it is created, under a tag that the batch carries. After a crash at any
point, the batch is found again by that tag and is never submitted twice.
"""

import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Final

import openai
from dspy.lm15 import LM15Error, Request, Response, response_from_openai_chat
from tqdm.auto import tqdm

from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import request_kwargs, resolve
from aps_dspy.spending.faults import without_secrets
from aps_dspy.spending.meter import Meter
from aps_dspy.spending.metered import Metered

ENDPOINT: Final = "/v1/chat/completions"
MAX_REQUESTS = 50_000
MAX_BYTES = 200_000_000
FIRST_POLL, LONGEST_POLL = 0.1, 60.0
FINISHED = ("completed", "failed", "expired", "cancelled")
OPEN_BATCHES = "open batches"


class BatchAPI:
    def __init__(self, lm: Metered, meter: Meter) -> None:
        assert meter.journal
        self.lm, self.meter, self.journal = lm, meter, meter.journal
        options = lm.kwargs
        self.client = openai.OpenAI(
            api_key=options.get("api_key"), base_url=options.get("api_base") or options.get("base_url")
        )

    def submit(self, requests: Mapping[str, Request]) -> None:
        """Start as many batches as the size limits need. Keys become the requests' ids."""
        for lines in self._chunks(requests):
            file = self.client.files.create(file=("aps.jsonl", b"".join(lines.values())), purpose="batch")
            tag = uuid.uuid4().hex
            self._note({**self._open, tag: {"keys": list(lines), "since": file.created_at}})
            # The SDK would retry a creation whose reply was lost, and so pay for it twice.
            self.client.with_options(max_retries=0).batches.create(
                input_file_id=file.id, endpoint=ENDPOINT, completion_window="24h", metadata={"aps_tag": tag}
            )

    def collect(self) -> Iterator[tuple[str, Response | None]]:
        """Wait for every open batch. Each of its keys comes with a reply, or None if that request failed."""
        for tag, entry in self._open.items():
            batch = self._find(tag, entry["since"])
            if batch:
                batch = self._wait(batch)
                replies = dict(self._replies(batch.output_file_id))
                yield from ((key, replies.get(key)) for key in entry["keys"] if batch.status != "failed")
            self._note({other: kept for other, kept in self._open.items() if other != tag})
            if batch and batch.status in ("failed", "cancelled"):
                reasons = "; ".join(
                    error.message or "" for error in (batch.errors and batch.errors.data or [])[:3]
                )
                message = f"Batch {batch.id} {batch.status}. {reasons} Run again to submit what is missing."
                raise APSError(without_secrets(message, [self.lm]))

    @property
    def _open(self) -> dict[str, Any]:
        return self.journal.get(OPEN_BATCHES) or {}

    def _note(self, batches: dict[str, Any]) -> None:
        self.journal.put(OPEN_BATCHES, batches)

    def _chunks(self, requests: Mapping[str, Request]) -> Iterator[dict[str, bytes]]:
        lines: dict[str, bytes] = {}
        size, model = 0, resolve(self.lm).model
        for key, request in requests.items():
            body = {"model": model, **request_kwargs(request, "chat")}
            line = (
                json.dumps({"custom_id": key, "method": "POST", "url": ENDPOINT, "body": body}).encode()
                + b"\n"
            )
            if lines and (len(lines) == MAX_REQUESTS or size + len(line) > MAX_BYTES):
                yield lines
                lines, size = {}, 0
            lines[key], size = line, size + len(line)
        if lines:
            yield lines

    def _find(self, tag: str, since: int) -> Any:
        """Batches are listed newest first, and ours is no older than its input file."""
        for batch in self.client.batches.list(limit=100):
            if (batch.metadata or {}).get("aps_tag") == tag:
                return batch
            if batch.created_at < since - 3600:
                break
        return None

    def _wait(self, batch: Any) -> Any:
        pause = FIRST_POLL
        with tqdm(desc=f"Waiting for {batch.id}", unit="request", leave=False, delay=2) as bar:
            while batch.status not in FINISHED:
                self.meter.stopped.wait(pause)
                batch, pause = self.client.batches.retrieve(batch.id), min(2 * pause, LONGEST_POLL)
                if counts := batch.request_counts:
                    bar.total = counts.total
                    bar.update(counts.completed + counts.failed - bar.n)
        return batch

    def _replies(self, file_id: str | None) -> Iterator[tuple[str, Response]]:
        """They come in any order. An expired batch has those that were ready in time."""
        for line in self.client.files.content(file_id).content.splitlines() if file_id else ():
            try:
                result = json.loads(line)
                if (response := result.get("response")) and response["status_code"] == 200:
                    yield (
                        result["custom_id"],
                        response_from_openai_chat(response["body"], model=self.lm.model),
                    )
            except (ValueError, KeyError, LM15Error):
                continue  # Like any failed request, it is sent again.
