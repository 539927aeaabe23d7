"""Ask math-verify, in a process of its own.

An expression such as 9^9^9^9 can keep SymPy busy for ever. math-verify guards against that with signals,
which work only on the main thread, and metrics run on worker threads. A process can be ended from anywhere.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

from aps_dspy.base.errors import APSError

SECONDS_PER_REQUEST = 5.0


class _Worker:
    """Starts `verifier_process.py` on first use, and again after a request that it did not survive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def ask(self, task: str, *expressions: str) -> Any:
        """The task's result, or None if it ran out of time."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._process = _started()
            reply = ""
            try:
                reply = _exchange(self._process, json.dumps([task, SECONDS_PER_REQUEST, *expressions]))
            finally:
                if not reply:  # Also after an interrupt, or the next request would get this one's reply.
                    self.stop()
            return json.loads(reply) if reply else None

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            with contextlib.suppress(OSError):
                self._process.communicate()
            self._process = None


def _started() -> "subprocess.Popen[str]":
    # Run by its path, it imports neither this package nor DSPy. -P keeps its folder off the import path.
    command = [sys.executable, "-P", str(Path(__file__).with_name("verifier_process.py"))]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
    if not _exchange(process, json.dumps(["standard_form", None, "x + 1"])):
        process.communicate()
        raise APSError("math-verify could not be started. Check that `import math_verify` works.")
    return process


def _exchange(process: "subprocess.Popen[str]", request: str) -> str:
    assert process.stdin and process.stdout
    try:
        print(request, file=process.stdin, flush=True)
    except OSError:
        return ""
    return process.stdout.readline()


_workers: dict[int, _Worker] = {}  # By process id: a forked child must not share its parent's pipes.


def _worker() -> _Worker:
    return _workers.setdefault(os.getpid(), _Worker())


atexit.register(lambda: _worker().stop())


@lru_cache(maxsize=4096)
def are_equal(gold: str, stated: str) -> bool:
    """Whether two LaTeX expressions are equal. They are not if that takes too long to tell."""
    return bool(_worker().ask("are_equal", gold, stated))


@lru_cache(maxsize=4096)
def standard_form(expression: str) -> str | None:
    """One spelling for a LaTeX expression and its equals; None if it can't be read or simplified in time."""
    return _worker().ask("standard_form", expression)
