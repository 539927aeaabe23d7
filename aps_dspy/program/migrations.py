"""From each released version of the selector's file to the next."""

from typing import Any

# Version 1 kept a learned vote's weights as lists, in these orders.
ANSWER_TERMS = ("constant", "votes", "log votes", "log asked", "advantage", "form")
STOPPING_TERMS = ("constant", "first", "first squared", "second", "second squared", "first by second")
RENAMED_TERMS = {"ease": "mean expected", "later charge": "later penalty"}


def from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its variants were prompts, and selection read an input's fields joined whole."""
    policy = stored["policy"]
    policy["variants"] = _variants_of(policy)
    policy["ordering"] = {"overlap": policy.pop("overlap", None)}
    policy["voting"] = _voting_of(policy.pop("rule", {"kind": "majority"}))
    policy["price"] = policy.pop("token_price", 0)
    if lengths := policy.pop("lengths", None):
        zeros = [0] * len(policy["variants"])
        policy["costs"] = {"per_character": zeros, "rest": lengths, "least": zeros}
    return stored | {"view": {"characters": None}}


def from_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    """It had other names for the weight of cost and for some terms, and the order was a part of its own."""
    policy = stored["policy"]
    policy |= policy.pop("ordering", {})
    policy["cost_weight"] = policy.pop("price", 0)
    if expected := policy.get("expected"):
        expected["mean"] = expected.pop("ease")
    voting = policy.get("voting", {})
    rule = voting.get("rule", {})
    for weights in filter(None, [voting.get("calibration"), rule.get("weights"), *rule.get("stopping", ())]):
        for old, new in RENAMED_TERMS.items():
            if old in weights:
                weights[new] = weights.pop(old)
    return stored


def _voting_of(rule: dict[str, Any]) -> dict[str, Any]:
    """A learned vote had fewer terms, and the price of a call was part of its constant."""
    if rule.get("kind") != "trust":
        return {"rule": rule}
    weighted = {
        "kind": "weighted",
        "weights": dict(zip(ANSWER_TERMS, rule["weights"], strict=True)),
        "stopping": [dict(zip(STOPPING_TERMS, weights, strict=True)) for weights in rule["worth"]],
    }
    return {"rule": weighted, "form_odds": {"forms": rule["forms"]}}


def _variants_of(policy: dict[str, Any]) -> list[dict[str, Any]]:
    """Sampling and a prompt written for each input were settings of the whole policy."""
    prompts, request = policy.pop("prompts"), policy.pop("prompt_request", None)
    temperature, first_draw = policy.pop("temperature", None), policy.pop("seed", 0) * len(prompts)
    return [
        {
            "prompt": prompt,
            "prompt_request": request,
            "sampling": {"temperature": temperature, "draw": draw} if temperature else None,
        }
        for draw, prompt in enumerate(prompts, first_draw)
    ]
