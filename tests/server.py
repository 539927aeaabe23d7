"""An OpenAI-compatible server on loopback, with chat completions, the Batch API and faults on demand."""

import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dspy

from tests.fakes import Model

KEY = "sk-test-0123456789abcdef"


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply = Model()
        self.fault = lambda text: None  # A status code, or "hang", "drop", "half", "null" or "short".
        self.latency = 0
        self.bodies, self.keys, self.answered = [], set(), []
        self.in_flight, self.peaks = 0, []
        self.files, self.batches = {}, []
        self.batch_status = lambda number: "completed"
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

    def completion(self, body):
        """The fault, and the body of the reply."""
        contents = [message["content"] for message in body["messages"]]
        text = "\n".join(c if isinstance(c, str) else c[0]["text"] for c in contents)
        with self.lock:
            self.bodies.append(body)
            fault = self.fault(text)
            if not fault:
                self.answered.append(text)
        reply = {"null": None, "short": "<ans"}.get(fault, "" if fault else self.reply(text))
        choice = {"index": 0, "message": {"role": "assistant", "content": reply}}
        return fault, {
            "id": "chatcmpl-1",
            "model": body["model"],
            "choices": [choice | {"finish_reason": "length" if fault == "short" else "stop"}],
            "usage": {"prompt_tokens": len(text) // 4, "completion_tokens": len(reply or "") // 4 + 1},
        }

    def run_batch(self, request):
        number, lines = len(self.batches), self.files[request["input_file_id"]].splitlines()
        status, results = self.batch_status(number), []
        for line in map(json.loads, {"failed": [], "expired": lines[: len(lines) // 2]}.get(status, lines)):
            fault, body = self.completion(line["body"])
            if not isinstance(fault, int):
                results.append(
                    {"custom_id": line["custom_id"], "response": {"status_code": 200, "body": body}}
                )
        random.Random(0).shuffle(results)
        self.files[f"out-{number}"] = "\n".join(map(json.dumps, results)).encode()
        errors = {"data": [{"message": "Enqueued token limit reached."}]} if status == "failed" else None
        batch = {"id": f"batch_{number}", "created_at": int(time.time()), "status": status, "errors": errors}
        self.batches.append(request | batch | {"output_file_id": f"out-{number}", "size": len(lines)})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def send(self, body, status=200, short=False):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if short else data)
        self.close_connection = short

    def do_GET(self):
        server, name = self.server, self.path.split("/")[3:]
        if not name:
            listed = [batch | {"status": "in_progress"} for batch in reversed(server.batches)]
            self.send({"object": "list", "data": listed, "has_more": False})
        else:
            self.send(server.files[name[0]] if "/files/" in self.path else server.batches[int(name[0][6:])])

    def do_POST(self):
        server, data = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        server.keys.add(self.headers["Authorization"])
        if self.path.endswith("/files"):
            server.files[name := f"file-{len(server.files)}"] = b"\n".join(
                re.findall(rb'\{"custom_id".*', data)
            )
            self.send({"id": name, "created_at": int(time.time())})
        elif self.path.endswith("/batches"):
            server.run_batch(json.loads(data))
            self.send(server.batches[-1], short=server.lose_creation)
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
        if isinstance(fault, int):
            self.send({"error": {"message": f"Refused {self.headers['Authorization']}"}}, fault)
        elif fault in ("drop", "hang"):
            self.close_connection = True
        else:
            self.send(body, short=fault == "half")
