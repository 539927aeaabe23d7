"""A second model and a rule, to set beside the fake student."""

import dspy

from tests.fakes import QUESTION, Engine, formatted, lm_of

PRICES = {"fake/model": (1, 2), "fake/adder": (10, 20)}


def candidates():
    return {"models": {"adder": lm_of(specialist("sum"), "fake/adder")}, "programs": {"rule": Rule()}}


def specialist(kind):
    """A model that gets one kind of question right, whatever it is told."""

    def reply(text):
        asked, a, b = QUESTION.findall(text)[-1]
        return formatted(
            text, str({"sum": int(a) + int(b), "product": int(a) * int(b)}[kind]) if asked == kind else "0"
        )

    return Engine(reply)


def multiply(question):
    kind, a, b = QUESTION.findall(question)[-1]
    return str(int(a) * int(b)) if kind == "product" else "?"


class Rule(dspy.Module):
    def forward(self, question):
        return dspy.Prediction(answer=multiply(question))
