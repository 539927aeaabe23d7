"""What the results say of each row, to repeat it and to judge it. It holds no key, address or path."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from typing import Any

import dspy
import numpy as np
from dspy.teleprompt import Teleprompter

from aps_dspy.base.storage import digest
from aps_dspy.comparison.trials import HeatMap
from aps_dspy.inputs.clusters import cluster, cluster_count
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.view import inputs_of
from aps_dspy.optimizer.aps import APS
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.program.selector import PromptSelector
from aps_dspy.variants.student import own_instructions
from aps_dspy.variants.variant import ORIGINAL

LIBRARIES = (
    "aps-dspy",
    "dspy",
    "numpy",
    "scikit-learn",
    "scipy",
    "sentence-transformers",
    "torch",
    "transformers",
)
LM_SETTINGS = ("temperature", "max_tokens", "max_completion_tokens", "top_p", "reasoning_effort")
HEAT_MAP_CLUSTERS = 8
EXAMPLE_CHARACTERS = 200


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def described(value: Any) -> Any:
    """Settings as JSON."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dspy.BaseLM):
        return {"model": value.model} | {
            name: value.kwargs[name] for name in LM_SETTINGS if value.kwargs.get(name) is not None
        }
    if isinstance(value, dspy.Module):
        return program_record(value)
    if isinstance(value, list | tuple):
        return list(map(described, value))
    if is_dataclass(value):
        names = [field.name for field in fields(value) if not field.name.endswith("_dir")]
        return {"class": type(value).__name__} | {name: described(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(name): described(item) for name, item in value.items()}
    if isinstance(value, Teleprompter):  # Only numbers: another optimizer's text may be a key or a path.
        numbers = {name: item for name, item in vars(value).items() if isinstance(item, int | float)}
        return {"class": type(value).__name__} | numbers
    return getattr(value, "__name__", type(value).__name__)


def program_record(student: dspy.Module) -> dict[str, Any]:
    """The program's class, and each predictor's fields, instructions and number of demos."""
    predictors = {
        name: {
            "fields": p.signature.signature,
            "instructions": own_instructions(p.signature),
            "demos": len(p.demos),
        }
        for name, p in student.named_predictors()
    }
    return {"class": type(student).__name__, "predictors": predictors}


def data_record(examples: Sequence[dspy.Example]) -> dict[str, Any]:
    """Enough to tell whether two comparisons used the same data."""
    return {"examples": len(examples), "hash": digest([dict(example.items()) for example in examples])}


def lms_of(student: dspy.Module, rows: Iterable[Any]) -> list[dspy.BaseLM]:
    """Every LM that may answer for the student or for one of the rows."""
    programs = [student]
    lms: list[dspy.BaseLM] = []
    for row in rows:
        if isinstance(row, APS):
            programs += [p for p in (row.programs or {}).values() if isinstance(p, dspy.Module)]
            lms += (row.models or {}).values()
        elif isinstance(row, PromptSelector):
            lms += row.bindings.lms
        elif isinstance(row, dspy.Module):
            programs.append(row)
    own = [predictor.lm or dspy.settings.lm for program in programs for predictor in program.predictors()]
    return list(dict.fromkeys(filter(None, own + lms)))


def variants_in_words(program: dspy.Module, student: dspy.Module) -> list[str]:
    """One text for each variant or, for another optimizer's program, the instructions that it rewrote."""
    variants = program.variants if isinstance(program, PromptSelector) else (ORIGINAL,)
    if request := variants[0].prompt_request:
        return [f"Written for each input, on this request:\n{request}"]
    if len(variants) == 1:
        before = {"", *(own_instructions(predictor.signature) for predictor in student.predictors())}
        after = dict.fromkeys(own_instructions(predictor.signature) for predictor in program.predictors())
        if rewritten := [text for text in after if text not in before]:
            return rewritten
    return [variant.description for variant in variants]


def heat_map(table: OutcomeTable, encoder: str, seed: int) -> HeatMap:
    """Each variant's mean score in each cluster of the distinct inputs, over the cells that were run."""
    texts = [table.inputs[row] for row in table.distinct]
    scores = np.ma.masked_invalid(table.by_input(table.scores))
    clusters = cluster(texts, cluster_count(HEAT_MAP_CLUSTERS, texts), encoder, seed)
    return HeatMap(
        sizes=list(map(len, clusters)),
        examples=[clip(texts[members[0]], EXAMPLE_CHARACTERS) for members in clusters],
        scores=[scores[members].mean(axis=0).tolist() for members in clusters],  # A masked mean becomes None.
    )


def compiled_notes(program: dspy.Module, test: Sequence[dspy.Example]) -> list[str]:
    """What a reader should know before setting a program that was compiled beforehand beside the others."""
    notes = [
        "It was compiled beforehand and is tested once. Check that it did not learn from the test inputs."
    ]
    if isinstance(program, PromptSelector):
        notes += program.selection.origin.other_models(program.bindings)
    else:
        notes.append("What its compile cost is not known, and is not counted.")
    if own := sorted({predictor.lm.model for predictor in program.predictors() if predictor.lm}):
        notes.append(f"It calls a model of its own: {', '.join(own)}.")
    if seen := _tested_among_demos(program, test):
        notes.append(
            f"{seen} of the {len(test)} test inputs are among its examples, which flatters its score."
        )
    return notes


def _tested_among_demos(program: dspy.Module, test: Sequence[dspy.Example]) -> int:
    shown = [dict(demo.items()) for predictor in program.predictors() for demo in predictor.demos]
    if isinstance(program, PromptSelector):
        pools = program.bindings.demos.values()
        shown += [pool.fields_of(demo) for pool in pools for demo in pool.demos]
    fields = list(inputs_of(test[0]))
    demos = [dspy.Example(row).with_inputs(*fields) for row in shown if row.keys() >= set(fields)]
    if not demos:
        return 0
    groups = InputGroups([*demos, *test])
    known = set(map(groups.group_id, demos))
    return sum(groups.group_id(example) in known for example in test)
