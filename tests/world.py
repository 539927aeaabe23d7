"""Scripted models whose true score and cost are known, for checking a report against the served program."""

import random
import re

import dspy
import numpy as np
from dspy.lm15 import ContextLengthError, InvalidRequestError
from dspy.utils.exceptions import AdapterParseError, LMError

from aps_dspy import APS, LinearEvaluator
from tests.fakes import Engine, exact, formatted, lm_of

WORDS = LinearEvaluator(features="words", loss="regression")
PRICES = {"fake/cheap": (0.1, 0.1), "fake/dear": (10, 10)}
CODE = re.compile(r"[Cc]ase (\w+)")
FLAGGED = InvalidRequestError("The request was flagged by the content filter.")
TOO_LONG = ContextLengthError("The input is too long.")


def chance(*parts):
    """A number from 0 to 1 that is the same whenever `parts` are."""
    return random.Random(repr(parts)).random()


def code(number):
    """Letters, since inputs that differ only in a number may be taken for one."""
    return "".join(random.Random(number).choices("bcdfghklmnprstvz", k=8))


def cases(count, start=0, gold=str.upper, remark=lambda code: ""):
    names = map(code, range(start, start + count))
    rows = [dspy.Example(question=f"Case {name} {remark(name)}".strip(), answer=gold(name)) for name in names]
    return [row.with_inputs("question") for row in rows]


def model(name, skill, gold=str.upper, refusal=lambda text: None):
    """`skill` is its chance of being right, or a function from a request's text to that."""

    def reply(text):
        if error := refusal(text):
            raise error
        if '"Your task is to"' in text:
            return f"Your task is to {code(len(text))} the {code(len(text) + 1)}."
        asked = CODE.findall(text)[-1]
        is_right = chance(name, asked) < (skill(text) if callable(skill) else skill)
        return formatted(text, gold(asked) if is_right else f"not {name}")

    return lm_of(Engine(reply), f"fake/{name}", num_retries=0)


def optimizer(**settings):
    return APS(**{"metric": exact, "prompts": [], "evaluator": WORDS, "prices": PRICES} | settings)


def served(program, rows):
    """The score and the dollars of each row, as the user's own calls get them. An error scores 0."""
    results = []
    for row in rows:
        try:
            prediction = program(**row.inputs())
            results.append((exact(row, prediction), prediction.aps.dollars or 0))
        except (AdapterParseError, LMError):
            results.append((0, 0))
    return np.array(results, dtype=float).T
