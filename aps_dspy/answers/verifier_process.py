"""The script that `verifier.py` runs. Each line in is a JSON request, and each line out is its result."""

import dataclasses
import faulthandler
import json
import re
import sys
from typing import Any

RELATIVE_ERROR = 1e-5


def are_equal(gold: str, stated: str) -> bool:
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


def standard_form(expression: str) -> str | None:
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


def main() -> None:
    results, sys.stdout = sys.stdout, sys.stderr  # Whatever a library prints is no result.
    import math_verify  # noqa: F401  A broken installation ends the process before its first reply.

    for line in sys.stdin:
        task, seconds, *expressions = json.loads(line)
        if seconds:  # This timer needs no Python to run, so it also ends one endless multiplication.
            faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            result = {"are_equal": are_equal, "standard_form": standard_form}[task](*expressions)  # type: ignore[operator]
        except Exception:  # SymPy raises errors of every kind on expressions that make no sense.
            result = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    main()
