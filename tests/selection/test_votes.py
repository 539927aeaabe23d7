from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aps_dspy import Outcome, OutcomeTable
from aps_dspy.selection import Policy, Strategy, replay
from tests.tables import WORDS, drive


def mode(answers):
    counts = Counter(answer for answer in answers if answer is not None)
    return max(counts, key=counts.get, default=None)


@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1, max_size=6))
def test_stopping_early_keeps_the_papers_answer_and_asks_nothing_needless(answers):
    cascade = drive(Policy.fixed(list(map(str, range(len(answers)))), k=len(answers)).cascade(""), answers)
    assert answers[cascade.winner] == mode(answers)
    fewer = answers[: len(cascade.answers) - 1]
    assert len({mode([*fewer, *rest]) for rest in product("abcd", repeat=len(answers) - len(fewer))}) > 1


def simulated(inputs, seed):
    """Prompts 0 and 1 always agree. A wrong answer is often a decimal, which a right one never is."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(inputs):
        right = rng.random(5) < [0.8, 0, 0.7, 0.7, 0.7]
        row = [
            Outcome(float(ok), "7" if ok else f"{j + 10}" + ".5" * (rng.random() < 0.8))
            for j, ok in enumerate(right)
        ]
        rows.append([row[0], row[0], *row[2:]])
    return OutcomeTable([f"Input {i}" for i in range(inputs)], list("abcde"), rows)


@pytest.fixture(scope="module")
def learned():
    return Strategy(WORDS, k=5).fit(simulated(400, seed=0))


def test_the_learned_vote_beats_the_papers_with_fewer_calls(learned):
    test, paper = simulated(500, seed=1), Strategy(WORDS, k=5, voting="majority").fit(simulated(400, seed=0))
    ours, theirs = (replay(policy, test) for policy in (learned, paper))
    assert ours.scores.mean() > theirs.scores.mean() + 0.05 and ours.calls.mean() < theirs.calls.mean() - 1


def test_a_prompt_that_repeats_anothers_mistakes_is_asked_later(learned):
    first, second, *_ = (ranked.prompt for ranked in learned.rank("Input"))
    assert first == "a" and second != "b"


def test_votes_sent_together_are_those_that_asking_one_by_one_would_need(learned):
    test = simulated(100, seed=2)
    together = [
        len(drive(learned.cascade(text), row).answers)
        for text, row in zip(test.inputs, test.answers, strict=True)
    ]
    assert together == replay(learned, test).calls.tolist()
    assert Policy.model_validate_json(learned.model_dump_json()) == learned
