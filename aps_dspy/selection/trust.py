"""A vote that weighs its answers, and stops when another call isn't worth its price."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import mul
from typing import Literal

from aps_dspy.base.values import Frozen
from aps_dspy.selection.majority import Answers

Terms = tuple[float, float, float, float, float, float]


class Trust(Frozen):
    """A conditional logit gives each answer so far its chance of being right, beside "none of them"."""

    kind: Literal["trust"] = "trust"
    weights: Terms
    forms: dict[str, float]  # The log odds that an answer of each form is right, against the average.
    worth: tuple[
        Terms, ...
    ]  # After each vote: the gain from going on, less its price, as weights on `state`.

    def winner(self, answers: Answers, scores: Sequence[float]) -> int:
        chances = self.chances(answers, scores)
        return max(chances, key=chances.__getitem__, default=0)

    def done(self, answers: Answers, scores: Sequence[float]) -> bool:
        if len(answers) > len(self.worth):
            return True
        chances = self.chances(answers, scores)
        return (
            bool(chances) and sum(map(mul, self.worth[len(answers) - 1], state(list(chances.values())))) <= 0
        )

    def needed(self, answers: Answers, scores: Sequence[float]) -> int:
        """Two votes go out together if no reply to the first could end the vote."""
        if self.done(answers, scores):
            return 0
        replies = {None, *answers, *self.forms, "\0"}  # A form is an answer of its own form.
        return 1 if any(self.done([*answers, reply], scores) for reply in replies) else 2

    def chances(self, answers: Answers, scores: Sequence[float]) -> dict[int, float]:
        """By the place of each answer's first vote."""
        odds = {
            place: math.exp(min(sum(map(mul, self.weights, terms)), 50))
            for place, terms in evidence(answers, scores, self.forms).items()
        }
        total = 1 + sum(odds.values())
        return {place: value / total for place, value in odds.items()}


def evidence(answers: Answers, scores: Sequence[float], forms: Mapping[str, float]) -> dict[int, Terms]:
    """What speaks for each answer: its votes, its voters' scores on this input, and its form."""
    voters: dict[str, list[int]] = {}
    for place, answer in enumerate(answers):
        if answer is not None:
            voters.setdefault(answer, []).append(place)
    return {
        places[0]: (
            1,
            len(places),
            math.log(len(places)),
            math.log(len(answers)),
            10 * sum(scores[place] for place in places),
            forms.get(form(answer), 0),
        )
        for answer, places in voters.items()
    }


def state(chances: Sequence[float]) -> Terms:
    first, second = sorted([*chances, 0, 0], reverse=True)[:2]
    return 1, first, first**2, second, second**2, first * second


@lru_cache(maxsize=4096)
def form(answer: str) -> str:
    """The answer with its numbers as 0 and its words as a: 12.5 is "0.0", seldom right where 12 is usual."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", answer[:200]))[:8]
