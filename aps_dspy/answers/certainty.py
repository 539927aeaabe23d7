"""How sure a variant is of its own answer: by its classifier, its own word, or its tokens' probabilities."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from itertools import accumulate
from typing import Any, NamedTuple

import dspy
from dspy.lm15 import Response

from aps_dspy.answers.reader import AnswerReader, decided

CONFIDENCE = "confidence"  # The output in which a program may say how sure it is.
CHANCES = "aps_chances"  # The attribute in which a classifier's prediction has its likeliest votes.


class Certainty(NamedTuple):
    """It need not be calibrated, since a compile learns what it is worth.

    Attributes:
        value: Higher is surer. None is unknown.
        from_tokens: It is the probability of the answer's tokens, which a request has to ask for.
        chances: A classifier's likeliest votes, each with its probability.
    """

    value: float | None = None
    from_tokens: bool = False
    chances: tuple[tuple[str | None, float], ...] = ()


UNKNOWN = Certainty()


def certainty_of(
    prediction: Any, vote: str | None, reader: AnswerReader, reply: Response | None
) -> Certainty:
    """`reply` is the last that the program was given."""
    if vote is None:
        return UNKNOWN
    if chances := getattr(prediction, "__dict__", {}).get(CHANCES):
        return Certainty(chances[0][1], chances=tuple(chances))
    answers = {name: prediction[name] for name in reader.voting(prediction)} or {"": prediction}
    if (stated := _stated(prediction, answers)) is not None:
        return Certainty(stated)
    if not (reply and reply.logprobs):
        return UNKNOWN
    if reader.extractor:  # The answer may be one word of a long text.
        answers = {"": vote}
    found = [_probability(answer, name, reply) for name, answer in answers.items()]
    known = [chance for chance in found if chance is not None]
    return Certainty(math.prod(known), from_tokens=True) if known == found else UNKNOWN


def _stated(prediction: Any, answers: Mapping[str, Any]) -> float | None:
    """The output `confidence`, or that of a decision such as `dspy.Choice`."""
    said = [getattr(answer, CONFIDENCE, None) for answer in answers.values()]
    if isinstance(prediction, Mapping | dspy.Example) and CONFIDENCE not in answers:
        said.insert(0, prediction.get(CONFIDENCE))
    for value in said:
        with suppress(TypeError, ValueError):
            if 0 <= (number := float(str(value).strip(" %"))) < math.inf:
                return number
    return None


def _probability(answer: Any, field: str, reply: Response) -> float | None:
    """That of the tokens which spell the answer. None if they can't be found.

    The tokens cover tags and thoughts too, so the answer is taken where it last follows its field's name.
    """
    answer = decided(answer)
    text = str(answer.value if isinstance(answer, Enum) else answer).strip().encode()
    tokens = reply.logprobs or ()
    pieces = [bytes(token.bytes) if token.bytes else token.token.encode() for token in tokens]
    spelled = rb"(?<![a-z0-9])(" + re.escape(text) + rb")(?![a-z0-9])"
    for pattern in (re.escape(field.encode()) + rb"\W*?" + spelled, spelled):
        if matches := list(re.finditer(pattern, b"".join(pieces), re.IGNORECASE)):
            start, stop = matches[-1].span(1)
            ends = accumulate(map(len, pieces))
            spans = zip(tokens, pieces, ends, strict=True)
            return math.exp(
                sum(t.logprob for t, piece, end in spans if end > start and end - len(piece) < stop)
            )
    return None
