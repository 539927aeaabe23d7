"""Ask math-verify, in a process of its own.

An expression such as 9^9^9^9 can keep SymPy busy for ever. math-verify guards against that with signals,
which work only on the main thread, and metrics run on worker threads. A process can be ended from anywhere.

That process runs this file as a script. It must start quickly, so the top imports only the standard library.
"""

import atexit
import contextlib
import dataclasses
import faulthandler
import json
import os
import re
import subprocess
import sys
import threading
from functools import lru_cache
from typing import Any

SECONDS_PER_REQUEST = 5.0
RELATIVE_ERROR = 1e-5


@lru_cache(maxsize=4096)
def are_equal(gold: str, stated: str) -> bool:
    """Whether two LaTeX expressions are equal. They are not if that takes too long to tell."""
    return bool(_verifier().ask("are_equal", gold, stated))


@lru_cache(maxsize=4096)
def standard_form(expression: str) -> str | None:
    """One spelling for a LaTeX expression and its equals; None if it can't be read or simplified in time."""
    return _verifier().ask("standard_form", expression)


class _Verifier:
    """Starts the process on first use, and again after a request that it did not survive."""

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
    from aps_dspy.base.errors import APSError

    command = [sys.executable, "-P", __file__]  # -P keeps this folder off the import path.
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


_verifiers: dict[int, _Verifier] = {}  # By process id: a forked child must not share its parent's pipes.


def _verifier() -> _Verifier:
    return _verifiers.setdefault(os.getpid(), _Verifier())


atexit.register(lambda: _verifier().stop())


# The rest runs in the other process.


def _verify(gold: str, stated: str) -> bool:
    import math_verify

    expected, found = _parsed(gold), _parsed(stated)
    if expected is None or found is None:
        return False
    is_equal = math_verify.verify(expected, found, timeout_seconds=None)
    return is_equal and ("%" in gold + stated or not _differ_in_size(expected, found))


def _differ_in_size(expected: Any, found: Any) -> bool:
    """math-verify rounds to fixed places, so to it all tiny numbers, such as 2^-99 and 2^-98, are equal."""
    if not all(getattr(side, "is_number", False) and side.is_finite for side in (expected, found)):
        return False
    return bool(abs(expected - found).evalf() > RELATIVE_ERROR * abs(expected).evalf())


def _simplified(expression: str) -> str | None:
    import sympy

    parsed = _parsed(expression)
    if parsed is None:
        return None
    if isinstance(parsed, sympy.Eq) and parsed.lhs.is_Symbol and parsed.rhs.is_number:
        parsed = parsed.rhs  # "x = 2" votes for 2.
    if isinstance(parsed, sympy.Expr):
        decimals = {number: sympy.Rational(str(number)) for number in parsed.atoms(sympy.Float)}
        parsed = sympy.expand(parsed.xreplace(decimals).doit())
    return str(parsed) if isinstance(parsed, sympy.Rational) else sympy.latex(parsed)


def _parsed(latex: str) -> Any:
    """The whole expression or None. In a box, math-verify does not settle for a part of it."""
    import math_verify

    # Left to itself, math-verify takes the variable in 2m for a unit and drops it.
    has_unit = bool(re.search(r"\\(?:text|mbox|mathrm)|[0-9] [a-z]{2,}$", latex))
    usual = math_verify.LatexExtractionConfig().normalization_config
    normalization = dataclasses.replace(usual, units=has_unit)
    config = [math_verify.LatexExtractionConfig(boxed_match_priority=0, normalization_config=normalization)]
    found = math_verify.parse(
        rf"\boxed{{{latex}}}", config, "no_fallback", "first_match", parsing_timeout=None
    )
    return found[0] if found else None


def _serve() -> None:
    """Each line in is a JSON request, and each line out is its result."""
    results, sys.stdout = sys.stdout, sys.stderr  # Whatever a library prints is no result.
    import math_verify  # noqa: F401  A broken installation ends the process before its first reply.

    for line in sys.stdin:
        task, seconds, *expressions = json.loads(line)
        if seconds:  # This timer needs no Python to run, so it also ends one endless multiplication.
            faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            result = _verify(*expressions) if task == "are_equal" else _simplified(*expressions)
        except Exception:  # SymPy raises errors of every kind on expressions that make no sense.
            result = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    _serve()
