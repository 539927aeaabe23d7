"""A vote that weighs its answers and stops when another is not worth its cost, and how it is learned."""

from typing import Literal

import numpy as np

from aps_dspy.base.values import Floats, Frozen, Mask
from aps_dspy.selection.logit import Options, Terms, Weights, fit_logit, log_odds, odds, weighted_sum
from aps_dspy.selection.votes import Decisions, Votes, at

ADVANTAGE_SCALE = 10  # Advantages are about a tenth, and the prior suits terms of about 1.
# The terms of stopping that rest on the variants' expected scores, and not on their answers.
FROM_EXPECTED = frozenset({"next", "next by first", "best to come", "best to come by first"})

# With little data the weights stay near these, which amount to a plain count. Any other term starts at 0.
PRIOR = {"votes": 0.5, "log votes": 1.0, "log asked": -1.0, "form": 0.5, "certainty of voters": 0.5}
PRIOR_STRENGTH = 3  # In inputs.
STOPPING_SHRINKAGE = 1e-3  # Just enough to solve for terms that don't vary.
# A held-out prediction moves a little against its own row's score. Unshrunk, the regression would read that.
EXPECTED_SHRINKAGE = 0.3
DOUBT = 0.4  # See `_with_doubtful_inputs`.


class WeightedVote(Frozen):
    """Gives each answer so far a chance of being right, so that a minority answer can win.

    Attributes:
        weights: A conditional logit model of which answer is right, on `answer_terms`.
        stopping: For each step but the last, a linear model of what going on would gain, on `stopping_terms`.
    """

    kind: Literal["weighted"] = "weighted"
    weights: Weights
    stopping: tuple[Weights, ...]

    def decide(self, votes: Votes) -> Decisions:
        """The likeliest answer after each step, and whether to stop there."""
        chances = answer_chances(votes, self.weights)
        stops = np.ones(votes.answers.shape, dtype=bool)
        for step in range(votes.answers.shape[1] - 1):
            terms = stopping_terms(votes, chances, step)
            stops[:, step] = stops_at(votes, step, terms, self.stopping[step])
        return Decisions(chances.argmax(axis=1), chances.max(axis=1), stops)


def answer_terms(votes: Votes) -> Terms:
    """What speaks for the answer that each place gave. The arrays broadcast to inputs by places by steps."""
    agrees = votes.agreement()
    asked = np.arange(1, agrees.shape[1] + 1)
    voters = agrees.cumsum(axis=2).clip(1)
    expected = log_odds(votes.expected)[:, None, :]
    return {
        "constant": np.ones(1),
        "votes": voters,
        "log votes": np.log(voters),
        "log asked": np.log(asked),
        "advantage": ADVANTAGE_SCALE * (agrees * votes.advantages[:, None, :]).cumsum(axis=2),
        "form": votes.form_odds[:, :, None],
        "expected of voters": (agrees * expected).cumsum(axis=2) / voters,
        "expected of others": (~agrees * expected).cumsum(axis=2) / asked,
        "mean expected": log_odds(votes.mean_expected)[:, :, None],
        "certainty of voters": (agrees * votes.certainty[:, None, :]).cumsum(axis=2),
        "certainty of others": (~agrees * votes.certainty[:, None, :]).cumsum(axis=2),
        "backing": votes.backing[:, :, None],
    }


def answer_chances(votes: Votes, weights: Weights) -> Floats:
    """Inputs by places by steps: the chance that the answer which the place was first to give is right."""
    answer_odds = odds(answer_terms(votes), weights) * votes.standing()
    return answer_odds / (1 + answer_odds.sum(axis=1, keepdims=True))


def stopping_terms(votes: Votes, chances: Floats, step: int) -> Terms:
    """For each input: the chances of the two likeliest answers, and what the variants still to come offer."""
    ranked = np.sort(chances[:, :, step], axis=1)
    first, second = ranked[:, -1], ranked[:, -2]
    to_come = votes.expected[:, step + 1 :]
    following, best = to_come[:, 0], to_come.max(axis=1)
    return {
        "constant": np.ones_like(first),
        "first": first,
        "first squared": first**2,
        "second": second,
        "second squared": second**2,
        "first by second": first * second,
        "next": following,
        "next by first": following * first,
        "best to come": best,
        "best to come by first": best * first,
        "later penalty": votes.penalties[:, step + 2 : step + 3].sum(axis=1).clip(max=1),
    }


def stops_at(votes: Votes, step: int, terms: Terms, weights: Weights) -> Mask:
    """Whether going on would gain no more than the next variant's penalty.

    It never stops where only free variants have been asked, and all have abstained.
    """
    # With no answer yet, all that the next variant is expected to score is gain.
    answered, has_paid = terms["first"] > 0, votes.penalties[:, : step + 1].any(axis=1)
    gains = np.minimum(weighted_sum(terms, weights), 1 - terms["first"])
    gains = np.where(answered, gains, votes.expected[:, step + 1])
    return (gains <= votes.penalties[:, step + 1]) & (answered | has_paid)


def learn_weights(votes: Votes, quality: Floats, copies: int = 1) -> Weights:
    """Learn which answers are right. Each step of each input is one case.

    `quality` is inputs by places, from 0 for wrong to 1 for right. `copies` is how many times each input
    appears, in different orders.
    """
    standing, terms = votes.standing(), answer_terms(votes)
    inputs, places, steps = np.nonzero(standing)
    k = quality.shape[1]
    cases, right = inputs * k + steps, quality[inputs, places]
    options = Options(
        terms=np.column_stack([np.broadcast_to(term, standing.shape)[standing] for term in terms.values()]),
        cases=cases,
        right=right / np.bincount(cases, right)[cases].clip(1),  # Different answers may both be right.
    )
    prior = {name: PRIOR.get(name, 0.0) for name in terms}
    return fit_logit(options, prior, PRIOR_STRENGTH * k * copies)


def learn_stopping(votes: Votes, weights: Weights, call_penalty: float = 0) -> WeightedVote:
    """Optimal stopping by least-squares backward induction (Longstaff and Schwartz, 2001).

    From the last step to the first, regress what going on gained, less the penalties after the next one, on
    what was known at that step. Gains are in the model's chances once all have voted, which are far less
    noisy than right and wrong. `call_penalty` is added for every further variant, whatever it costs.
    """
    chances = answer_chances(votes, weights)
    inputs, k = votes.answers.shape
    worth = np.take_along_axis(chances[:, :, -1], chances.argmax(axis=1), axis=1)  # Of each step's leader.
    paid = votes.penalties.cumsum(axis=1)
    last_steps, stopping = np.full(inputs, k - 1), []
    for step in reversed(range(k - 1)):
        later_penalties = at(paid, last_steps) - paid[:, step + 1] + call_penalty * (last_steps - step)
        gains = at(worth, last_steps) - worth[:, step] - later_penalties

        terms = stopping_terms(votes, chances, step)
        answered = terms["first"] > 0
        x = np.column_stack(list(terms.values()))[answered]
        y = gains[answered]
        if votes.certainty.any():
            x, y = _with_doubtful_inputs(x, y, stopping_terms(votes, DOUBT * chances, step))
        shrinkage = [EXPECTED_SHRINKAGE if name in FROM_EXPECTED else STOPPING_SHRINKAGE for name in terms]
        solved = np.linalg.solve(x.T @ x + np.diag(shrinkage), x.T @ y)
        stopping.append(dict(zip(terms, solved.tolist(), strict=True)))
        last_steps = np.where(stops_at(votes, step, terms, stopping[-1]), step, last_steps)
    return WeightedVote(weights=weights, stopping=tuple(reversed(stopping)))


def _with_doubtful_inputs(x: Floats, y: Floats, doubtful: Terms) -> tuple[Floats, Floats]:
    """A prior for answers that are less sure than any in training: the next variant's answer replaces them.

    `doubtful` has every input again with lower chances. Together they count as one input.
    """
    weight = len(doubtful["first"]) ** -0.5
    gains = (doubtful["next"] - doubtful["first"]).clip(0)
    return np.vstack([x, weight * np.column_stack(list(doubtful.values()))]), np.append(y, weight * gains)
