"""The sources of `aps compare`, each divided into training and test examples."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.cli.harness_source import TaskFlags, is_task
from aps_dspy.cli.source import NAMED, DataFlags, Source
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.variants.student import output_names

HELD_OUT_SHARE = 1 / 3


class Split(NamedTuple):
    """The test examples are keyed by the ids that they have in the results."""

    source: Source
    train: list[dspy.Example]
    test: dict[str, dspy.Example]


def load_splits(
    sources: Sequence[str],
    tests: Sequence[str],
    limit: int | None,
    data: DataFlags,
    task: TaskFlags,
    instruction: str,
) -> dict[str, Split]:
    """By the names that head a table's columns. `tests` is empty, or has a test file for each source."""
    if tests and len(tests) != len(sources):
        raise APSError("Give --test once for each source, in their order, or not at all.")
    is_mixed = len(set(map(is_task, sources))) > 1  # Then each kind of source takes its own flags.
    splits = {}
    for name, source, test in zip(_names(sources), sources, tests or [""] * len(sources), strict=True):
        if is_mixed and is_task(source):
            flags = DataFlags(metric=data.metric, program=data.program), task
        else:
            flags = data, TaskFlags() if is_mixed else task
        split = _load(source, test, limit, *flags, instruction)
        splits[name] = split._replace(test=dict(list(split.test.items())[:limit]))
    return splits


def _names(sources: Sequence[str]) -> list[str]:
    """A file goes by its name without folder or ending, where that tells it from the others."""
    if repeated := [source for source in sources if sources.count(source) > 1]:
        raise APSError(f"{repeated[0]} is given twice.")
    stems = [Path(source).stem for source in sources]
    return [stem if stems.count(stem) == 1 else source for source, stem in zip(sources, stems, strict=True)]


def _load(
    source: str, test: str, limit: int | None, data: DataFlags, task: TaskFlags, instruction: str
) -> Split:
    if harness := task.load(source, data, instruction):
        if test:
            raise APSError("An lm-eval task scores only its own documents, so it takes no --test.")
        return Split(harness.train, harness.train.examples, harness.test(limit))
    given = data.load(source, "train", instruction=instruction)
    if not test and source not in NAMED:
        return _hold_out(given)
    name = test or source
    examples = data.load(name, "test", student=given.student, like=given.layout).examples
    return Split(given, given.examples, {f"{Path(name).stem}-test-{i}": e for i, e in enumerate(examples)})


def _hold_out(given: Source) -> Split:
    """A fixed random share of a file is for testing. Near duplicates stay on one side."""
    groups = list(map(InputGroups(given.examples, output_names(given.student)).group_id, given.examples))
    distinct = list(dict.fromkeys(groups))
    tested = set(random.Random(0).sample(distinct, round(HELD_OUT_SHARE * len(distinct))))
    rows = list(zip(given.examples, given.row_numbers, groups, strict=True))
    return Split(
        given,
        train=[example for example, _, group in rows if group not in tested],
        test={f"row-{number}": example for example, number, group in rows if group in tested},
    )
