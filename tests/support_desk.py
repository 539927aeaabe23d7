"""Invented tickets in four classes, and scripted models that sort them, for the tests of saving."""

import random
import re
from dataclasses import replace

import dspy
import numpy as np
from dspy.lm15 import TokenLogprob

from aps_dspy import APS
from tests.fakes import Engine, formatted, lm_of
from tests.world import PRICES, WORDS, chance

THINGS = {
    "billing": ["invoice", "refund", "charge", "receipt", "payment", "subscription fee"],
    "delivery": ["parcel", "courier", "shipment", "tracking link", "package", "postal address"],
    "login": ["password", "username", "sign-in code", "account lock", "passkey", "authenticator"],
    "product": ["battery", "screen", "charger cable", "speaker", "keyboard", "power button"],
}
OPENINGS = ["I have trouble with my", "Something is wrong with the", "I need help about a", "Check my"]
PLACES = ["Oslo", "Lima", "Cairo", "Quito", "Hanoi", "Perth", "Dakar", "Riga", "Tunis", "Malta"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
TICKET = re.compile(rf"(?:{'|'.join(OPENINGS)}) [^\n<]+")
FOREIGN = "A table for six at half past eight, near the window"


def ticket(number, vague=0.15):
    """The text of a vague one doesn't show its class, though an able model knows it."""
    draw = random.Random(number)
    thing = "order" if draw.random() < vague else draw.choice(draw.choice(list(THINGS.values())))
    return f"{draw.choice(OPENINGS)} {thing}, bought in {draw.choice(PLACES)} on {draw.choice(DAYS)}"


def class_of(text):
    named = [name for name, things in THINGS.items() if any(f" {thing}," in text for thing in things)]
    return named[0] if named else list(THINGS)[int(4 * chance("class", text))]


def inputs(count, start=0, **options):
    texts = dict.fromkeys(ticket(number, **options) for number in range(start, start + 2 * count))
    return [{"question": text} for text in texts][:count]


def labelled(count, start=0, **options):
    rows = inputs(count, start, **options)
    return [dspy.Example(**row, answer=class_of(row["question"])).with_inputs("question") for row in rows]


class Sorter(Engine):
    """Right with the chance `skill`. If it `knows`, its token probabilities show when it is wrong."""

    def __init__(self, name, skill, knows=False):
        super().__init__(self.sort)
        self.name, self.skill, self.knows = name, skill, knows

    def answer(self, text):
        asked = (TICKET.findall(text) or [FOREIGN])[-1].strip()
        others = [name for name in THINGS if name != class_of(asked)]
        is_right = chance(self.name, asked) < self.skill
        return class_of(asked) if is_right else others[int(3 * chance("slip", self.name, asked))], is_right

    def sort(self, text):
        if '"Your task is to"' in text:
            return f"Your task is to sort tickets in manner {len(self.texts)}."
        return formatted(text, self.answer(text)[0])

    def complete(self, request):
        response = super().complete(request)
        if not self.knows or request.config.logprobs is None:
            return response
        answer, is_right = self.answer(request.messages[-1].text)
        before, _, after = response.text.rpartition(answer)
        parts = [(before, -2.0), (answer, -0.01 if is_right else -0.9), (after, -1.0)]
        return replace(response, logprobs=tuple(TokenLogprob(*part) for part in parts if part[0]))


def sorter(name, skill, **options):
    return lm_of(Sorter(name, skill, **options), f"fake/{name}", num_retries=0)


def desk(**settings):
    """By default a classifier is the only other variant."""
    return APS(**{"prompts": [], "local": True, "evaluator": WORDS, "prices": PRICES} | settings)


def answers_and_dollars(program, rows):
    predictions = [program(question=row["question"]) for row in rows]
    return np.array([each.answer for each in predictions]), sum(each.aps.dollars for each in predictions)
