"""A model that takes no time and a server that takes a fixed time, so that only our own work is measured."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from dspy.lm15 import Message, Request, Response, Usage

REPLY = "<answer>1</answer>"
LATENCY = 0.2  # Seconds.


class InstantEngine:
    def complete(self, request: Request) -> Response:
        usage = Usage(input_tokens=100, output_tokens=5)
        return Response(None, request.model, Message.assistant(REPLY), "stop", usage)


class AsyncInstant:
    """Any engine that takes no time, for `acall`."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    async def complete(self, request: Request) -> Response:
        return self.engine.complete(request)


class SlowHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(LATENCY)
        choice = {"message": {"role": "assistant", "content": REPLY}, "finish_reason": "stop"}
        body = json.dumps({"model": request["model"], "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Requests are not logged."""


class SlowServer(ThreadingHTTPServer):
    request_queue_size = 256


def serve(addresses: Any) -> None:
    """Serve chat completions on loopback until the process is ended. The address is put on the queue."""
    with SlowServer(("127.0.0.1", 0), SlowHandler) as server:
        addresses.put(f"http://127.0.0.1:{server.server_port}/v1")
        server.serve_forever()
