"""A second model and a rule, to set beside the fake student."""

from tests.fakes import lm_of

PRICES = {"fake/model": (1, 2), "fake/adder": (10, 20)}


def candidates():
    return {"models": {"adder": lm_of(specialist("sum"), "fake/adder")}, "programs": {"rule": Rule()}}
