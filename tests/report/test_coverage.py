"""Over random models and data, the report's intervals hold what fresh inputs get about 95 times in 100."""

import random

import dspy
import pytest
from dspy.lm15 import ServerError

from aps_dspy.baselines import Original
from tests.fakes import exact, student
from tests.world import CODE, FLAGGED, PRICES, TOO_LONG, cases, chance, model, optimizer, served

pytestmark = pytest.mark.slow

WORLDS = 30
LEAST_HELD = 26  # At a true rate of 95%, fewer come by chance under 2 times in 100.


class World:
    """Two models with refusals and outages, on inputs with repeats and perhaps a rare class."""

    def __init__(self, seed):
        self.seed, draw = seed, random.Random(seed)
        self.long_share, self.risky_share = draw.uniform(0, 0.35), draw.uniform(0, 0.3)
        self.outages = {"cheap": draw.uniform(0, 0.1), "dear": draw.choice([0, 0.25])}
        self.rare_share = draw.choice([None, 0.1])
        self.repeats = draw.choice([0, 20])
        self.settings = {"k": draw.choice([1, 1, 3]), "budget": draw.choice([None, 0.3, 0.6])}
        skills = {"cheap": draw.uniform(0.5, 0.9), "dear": draw.uniform(0.7, 0.9)}
        self.lms = {name: self.model(name, skill, draw.uniform(-0.1, 0.1)) for name, skill in skills.items()}

    def gold(self, code):
        if self.rare_share is None:
            return code.upper()
        return "fraud" if chance(self.seed, code) < self.rare_share else "fine"

    def rows(self, count, start):
        def remark(code):
            is_long, is_risky = (
                chance("long", code) < self.long_share,
                chance("risk", code) < self.risky_share,
            )
            return "at length " * 30 * is_long + "is risky" * is_risky

        return cases(count, 10_000 * self.seed + start, self.gold, remark)

    def model(self, name, skill, prompt_gain):
        def refusal(text):
            if name == "cheap" and "at length" in text:
                return TOO_LONG
            if "Dare." in text and "risky" in text:
                return FLAGGED
            is_down = chance(name, "Dare." in text, CODE.findall(text)) < self.outages[name]
            return is_down and ServerError("The service is down.")

        def chance_of_right(text):
            return skill + prompt_gain * ("Dare." in text) - 0.2 * ("at length" in text)

        return model(name, chance_of_right, self.gold, refusal)

    def check(self):
        """Whether the intervals of the score and of the saving hold their values on fresh inputs."""
        train, fresh = self.rows(70, 0), self.rows(350, 1000)
        with dspy.context(lm=self.lms["dear"], disable_history=True):
            aps = optimizer(prompts=["Dare."], models={"cheap": self.lms["cheap"]}, **self.settings)
            program = aps.compile(student(), trainset=train + train[: self.repeats])
            self.outages = dict.fromkeys(self.outages, 0)
            scores, dollars = served(program, fresh)
            _, before = served(
                Original(metric=exact, prices=PRICES).compile(student(), trainset=train), fresh
            )
        found = program.report.assessment
        score, saving = found.selector.score, found.trade.over_original.amount
        return score.low <= scores.mean() <= score.high, saving.low <= (
            before - dollars
        ).mean() <= saving.high


@pytest.mark.filterwarnings("ignore:.*repeat an earlier input")
def test_the_reported_score_and_cost_hold_on_fresh_inputs(monkeypatch):
    monkeypatch.setattr("aps_dspy.spending.sender.FIRST_WAIT", 0)
    scores, costs = zip(*(World(seed).check() for seed in range(WORLDS)), strict=True)
    assert sum(scores) >= LEAST_HELD and sum(costs) >= LEAST_HELD
