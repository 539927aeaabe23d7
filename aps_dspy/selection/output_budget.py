"""Meet a budget for output tokens by charging each prompt for the expected length of its reply."""

from bisect import bisect_left

import numpy as np

from aps_dspy.base.values import Floats
from aps_dspy.evaluators import FixedScorer, Learned, LinearScorer, ridge
from aps_dspy.evaluators.fixed import best_fixed, fill
from aps_dspy.evaluators.linear import MIN_INPUTS, merge_repeats
from aps_dspy.inputs.encoder import DEFAULT_ENCODER
from aps_dspy.inputs.features import features
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.selection.policy import Policy
from aps_dspy.selection.replay import replay

BISECTIONS = 14


def learn_lengths(table: OutcomeTable) -> Learned:
    texts, row_of, tokens = merge_repeats(table.inputs, fill(table.output_tokens))
    if len(texts) >= MIN_INPUTS:
        basis = ridge.Basis({"words": features(texts, "words", DEFAULT_ENCODER)})
        best = min(
            (ridge.ridge(basis, tokens, amount) for amount in ridge.SHRINKAGES), key=lambda fit: fit.error
        )
        if best.error < ridge.constant_error(tokens):
            return Learned(LinearScorer.of(best), best.held_out[row_of])
    return Learned(FixedScorer(scores=tuple(tokens.mean(axis=0))), None)


def within_budget(
    policy: Policy, table: OutcomeTable, scores: Floats, lengths: Learned, share: float
) -> Policy:
    """The lowest price of a token at which all the votes fit the budget. Fewer votes may do better."""
    tokens = fill(table.output_tokens)
    full = tokens[:, best_fixed(table)].mean()
    expected = lengths.own_rows(table).clip(0)
    if not full:
        return _noted(policy, "The outcomes have no token counts, so output_budget is not applied.")

    def result(k: int, price: float) -> tuple[float, float]:
        values = scores - price * expected
        if k == 1:
            chosen = np.arange(len(values)), values.argmax(axis=1)
            return np.nanmean(table.scores[chosen]), tokens[chosen].mean() / full
        runs = replay(policy.model_copy(update={"k": k}).cascades_on(values), table)
        return float(np.nanmean(runs.scores)), runs.output_tokens.mean() / full

    typical = (np.ptp(scores) or 1) / full
    prices = np.concatenate([[0], typical * np.geomspace(1e-3, 1e3, 2**BISECTIONS - 1)])
    options = []
    for k in range(1, policy.k + 1):
        place = bisect_left(prices, True, key=lambda price: result(k, price)[1] <= share)  # noqa: B023
        if place == len(prices):
            break
        options.append((result(k, prices[place])[0], -k, prices[place]))
    _, k, price = max(options, default=(0, -1, prices[-1]))
    priced = policy.model_copy(update={"k": -k, "lengths": lengths.scorer, "token_price": float(price)})
    if not options:
        spent = result(1, price)[1]
        return _noted(
            priced, f"No prompt is short enough for output_budget={share:g}: the least is {spent:.0%}."
        )
    return priced if -k == policy.k else _noted(priced, f"output_budget={share:g} is best spent at k={-k}.")


def _noted(policy: Policy, note: str) -> Policy:
    return policy.model_copy(update={"notes": (*policy.notes, note)})
