"""A model server on loopback, with faults on demand.

It speaks OpenAI's chat completions, model list and Batch API, Anthropic's messages and Gemini's
generateContent.
"""

import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dspy

from tests.fakes import Model, aps, examples, student
from tests.provider_errors import Sent, openai

KEY = "sk-test-0123456789abcdef"
ANTHROPIC_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
ENDINGS = {"short": "length", "error": "error", "abort": "abort", "content_filter": "content_filter"}


class Server(ThreadingHTTPServer):
    """Attributes that a test may set:

    reply: From a request's text to the reply's.
    fault: From the text to None, a status, a `Sent`, a key of `ENDINGS`, "hang", "drop", "half" or "null".
    thinking: From a request's text to the tokens written before the reply. A token limit cuts them off.
    keeps_limits: False lets a reply pass its token limit.
    amend: From a chat completion and its request to the one that is sent, with other usage or a tier.
    context: Requests with a higher token limit are refused, as vLLM does.
    listing, served, fingerprint: What it says about its model. By default it only repeats the name asked for.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply = Model()
        self.fault = lambda text: None
        self.thinking = lambda text: 0
        self.keeps_limits, self.amend = True, lambda completion, request: completion
        self.latency, self.context, self.image_tokens = 0, float("inf"), 765
        self.listing, self.served, self.fingerprint = None, None, lambda: None
        self.bodies, self.keys, self.answered = [], set(), []
        self.input_tokens = self.output_tokens = self.in_flight = 0
        self.peaks = []
        self.files, self.batches = {}, []
        self.batch_status = lambda number: "completed"
        self.queue_limit = float("inf")  # Input tokens in one batch.
        self.lists_batches = True
        self.lose_creation = False  # The batch is made, but the client never hears so.
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that time out or are killed hang up."""

    def lm(self, name="openai/gpt-4o-mini", **options):
        return dspy.LM(
            name, **{"api_base": self.url, "api_key": KEY, "model_type": "chat", "cache": False} | options
        )

    def billed(self, input_price, output_price):
        """Dollars so far, at these prices for a million tokens."""
        return (input_price * self.input_tokens + output_price * self.output_tokens) / 1e6

    def completion(self, body):
        """The fault, and the body of the reply as a chat completion."""
        text, limit = text_of(body), body.get("max_tokens") or body.get("max_completion_tokens")
        with self.lock:
            self.bodies.append(body)
            fault = self.fault(text)
            if limit and limit > self.context:
                fault = openai(400, "BadRequestError", f"'max_tokens' is too large: {limit}.")
            if not fault:
                self.answered.append(text)
        if isinstance(fault, int | Sent):
            return fault, None
        reply = "" if fault else self.reply(text)
        reply, ending = (
            (None if fault == "null" else "<ans" if fault in ENDINGS else reply),
            ENDINGS.get(fault),
        )
        read = len(text) // 4 + self.image_tokens * json.dumps(body).count('"type": "image')
        written = self.thinking(text) + len(reply or "") // 4 + 1
        if self.keeps_limits and self.thinking(text) and limit and written > limit:
            reply, ending, written = "", "length", limit
        with self.lock:
            self.input_tokens += read
            self.output_tokens += written
        message = {"role": "assistant", "content": reply}
        completion = {
            "id": "chatcmpl-1",
            "model": self.served or body.get("model"),
            "system_fingerprint": self.fingerprint(),
            "choices": [{"index": 0, "message": message, "finish_reason": ending or "stop"}],
            "usage": {"prompt_tokens": read, "completion_tokens": written},
        }
        return fault, self.amend(completion, body)

    def run_batch(self, request):
        number = len(self.batches)
        lines = [json.loads(line) for line in self.files[request["input_file_id"]].splitlines()]
        status, error = self.batch_status(number), {"code": "invalid_request", "message": "Line 1 is wrong."}
        if sum(len(text_of(line["body"])) // 4 for line in lines) > self.queue_limit:
            message = f"Enqueued token limit reached. Limit: {self.queue_limit:,} enqueued tokens."
            status, error = "failed", {"code": "token_limit_exceeded", "message": message}
        results = {"out": [], "errors": []}
        for line in {"failed": [], "expired": lines[: len(lines) // 2]}.get(status, lines):
            fault, body = self.completion(line["body"])
            sent = Sent(200, body) if body else as_sent(fault, "Refused")
            response = {"status_code": sent.status, "body": sent.body}
            results["out" if body else "errors"].append(
                {"custom_id": line["custom_id"], "response": response}
            )
        for name, entries in results.items():
            random.Random(0).shuffle(entries)
            self.files[f"{name}-{number}"] = "\n".join(map(json.dumps, entries)).encode()
        batch = {
            "id": f"batch_{number}",
            "created_at": int(time.time()),
            "status": status,
            "size": len(lines),
        }
        files = {"output_file_id": f"out-{number}", "error_file_id": f"errors-{number}"}
        self.batches.append(
            request | batch | files | {"errors": {"data": [error]} if status == "failed" else None}
        )


def compile_on(server, rows=40, lm=None, **settings):
    """Compile the usual student on this server. `lm` holds the arguments of `Server.lm`."""
    with dspy.context(lm=server.lm(**lm or {})):
        return aps(**settings).compile(student(), trainset=examples(rows))


def text_of(body):
    """Of a request in any of the three dialects."""
    parts = [
        body.get("system"),
        body.get("systemInstruction"),
        *body.get("messages", body.get("contents", [])),
    ]
    return "\n".join(_texts(parts))


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        yield from _texts([value.get(name) for name in ("content", "parts", "text")])


def as_sent(fault, message):
    return fault if isinstance(fault, Sent) else Sent(fault, {"error": {"message": message}})


def in_dialect(path, completion):
    choice, usage = completion["choices"][0], completion["usage"]
    text, cut = choice["message"]["content"], choice["finish_reason"] == "length"
    if path.endswith("/messages"):
        return {
            "model": completion["model"],
            "content": [{"type": "text", "text": text}],
            "stop_reason": "max_tokens" if cut else "end_turn",
            "usage": {ANTHROPIC_NAMES.get(name, name): value for name, value in usage.items()},
        }
    if path.endswith(":generateContent"):
        candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "MAX_TOKENS" if cut else "STOP"}
        counts = {
            "promptTokenCount": usage["prompt_tokens"],
            "candidatesTokenCount": usage["completion_tokens"],
        }
        return {"candidates": [candidate], "usageMetadata": counts}
    return completion


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def send(self, body, status=200, headers=None, short=False):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if short else data)
        self.close_connection = short

    def do_GET(self):
        server, (kind, *name) = self.server, self.path.partition("?")[0].split("/")[2:]
        if kind == "models" and server.listing is not None:
            self.send({"object": "list", "data": server.listing})
        elif kind == "batches" and not name:
            listed = [batch | {"status": "in_progress"} for batch in reversed(server.batches)]
            self.send({"object": "list", "data": listed * server.lists_batches, "has_more": False})
        elif kind == "batches":
            self.send(server.batches[int(name[0].removeprefix("batch_"))])
        elif kind == "files" and name[0] in server.files:
            self.send(server.files[name[0]])
        else:
            self.send({"error": {"message": "Not found"}}, 404)

    def do_POST(self):
        server, data = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.keys.add(self.headers["Authorization"])
        if self.path.endswith("/files"):
            name = f"file-{len(server.files)}"
            server.files[name] = b"\n".join(re.findall(rb'\{"custom_id".*', data))
            self.send({"id": name, "created_at": int(time.time())})
        elif self.path.endswith("/batches"):
            server.run_batch(json.loads(data))
            self.send(server.batches[-1] | {"status": "validating"}, short=server.lose_creation)
        else:
            self.chat(json.loads(data))

    def chat(self, request):
        server = self.server
        with server.lock:
            server.in_flight += 1
            server.peaks.append(server.in_flight)
        fault, body = server.completion(request)
        time.sleep(0.6 if fault == "hang" else server.latency)
        with server.lock:
            server.in_flight -= 1
        if body is None:
            sent = as_sent(fault, f"Refused {self.headers['Authorization']}")
            self.send(sent.body, sent.status, sent.headers)
        elif fault in ("drop", "hang"):
            self.close_connection = True
        else:
            self.send(in_dialect(self.path, body), short=fault == "half")
