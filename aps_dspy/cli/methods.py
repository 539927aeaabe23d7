"""The methods that the command line knows by name."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from dspy.teleprompt import Teleprompter

from aps_dspy import baselines
from aps_dspy.base.errors import APSError
from aps_dspy.cli.source import imported
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Method

METHODS: dict[str, Callable[..., Method]] = {
    "aps": APS,
    "paper": APS.paper,
    "original": baselines.Original,
    "no-prompt": baselines.NoPrompt,
    "fixed": baselines.FixedPrompt,
    "naive": baselines.NaivePrompt,
    "ape": baselines.APE,
    "ape-voting": baselines.APEVoting,
    "opro": baselines.OPRO,
    "auto-cot": baselines.AutoCoT,
    "random": baselines.RandomPrompt,
    "fixed-voting": baselines.FixedVoting,
    "self-consistency": baselines.SelfConsistency,
    "nearest-examples": baselines.NearestExamples,
    "nearest-answer": baselines.NearestAnswer,
    "knn": baselines.KNNFewShot,
    "miprov2": baselines.MIPROv2,
    "gepa": baselines.GEPA,
}
NOT_SAVED = ("nearest-answer", "knn")  # Their results are code, which a file can't hold.
FLAGS = {"models": "add-model", "programs": "add-program"}  # Those that are not named as their settings.


def method_named(name: str, settings: dict[str, Any], for_comparison: bool = False) -> Method:
    """`aps@5` is APS with k=5, and module:name is the user's own optimizer.

    For a comparison, settings that the method lacks are left out. Otherwise they are refused.
    """
    name, _, k = name.partition("@")
    if name in NOT_SAVED and not for_comparison:
        raise APSError(
            f"The result of {name} can't be saved. Use it in aps compare, or use nearest-examples."
        )
    given: dict[str, Any] = {"optimizer": _own(name, settings)} if ":" in name else {}
    if not (build := baselines.Peer if given else METHODS.get(name)):
        raise APSError(
            f"There is no method {name!r}. Choose from: {', '.join(METHODS)}, or give module:name."
        )
    known = {field.name for field in fields(build if isinstance(build, type) else APS)}
    if for_comparison and name not in ("aps", "paper"):  # The controls must stay what their names say.
        known -= {"budget", "output_budget", "demos"}
    if name == "self-consistency":
        known -= {"models", "programs"}
    if k and not (k.isdecimal() and "k" in known):
        raise APSError(f"{name}@{k} is not a method. A number after @ sets k, as in aps@5.")
    if not for_comparison and (unknown := sorted(settings.keys() - known)):
        flag = FLAGS.get(unknown[0], unknown[0].replace("_", "-"))
        raise APSError(f"The method {name} has no --{flag}.")
    given |= {key: settings[key] for key in settings.keys() & known}
    given |= {"k": int(k)} if k else {}
    return build(**given)


def _own(name: str, settings: dict[str, Any]) -> Teleprompter:
    found = imported(name, "The method")
    return found if isinstance(found, Teleprompter) else found(metric=settings["metric"])
