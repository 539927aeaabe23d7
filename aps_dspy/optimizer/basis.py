"""The training examples that a run folder's candidates were proposed from.

Clusters, written prompts and nearest examples all change with a few more rows, and then every request is new.
So a later compile in the same folder proposes from the same examples, and finds its replies there.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import dspy

from aps_dspy.base.storage import StrPath, Versioned
from aps_dspy.inputs.text import input_id
from aps_dspy.outcomes import stored

FILE_NAME = "basis.json"
MIN_SHARE = 0.5  # Once the earlier examples are less than this share of the data, candidates are made anew.
ID_CHARACTERS = 12


class Basis(Versioned):
    """The file that records the basis. It holds only hashes of the inputs."""

    FORMAT: ClassVar[str] = "aps-basis"

    ids: list[str]


def earlier_basis(run_dir: StrPath | None, trainset: Sequence[dspy.Example]) -> list[dspy.Example]:
    """The folder's earlier examples while they are most of `trainset`, and otherwise none."""
    if run_dir is None:
        return []
    Basis.check_replaceable(path := Path(run_dir) / FILE_NAME)
    earlier = set(Basis.load(path).ids) if path.exists() else set()
    kept = [example for example in trainset if _id(example) in earlier]
    return kept if len(kept) >= MIN_SHARE * len(trainset) else []


def save_basis(run_dir: StrPath | None, examples: Sequence[dspy.Example]) -> None:
    if run_dir is not None:
        Basis(ids=sorted(map(_id, examples))).save(Path(run_dir) / FILE_NAME)


def first_inputs(run_dir: StrPath | None) -> list[str]:
    """The ids of the inputs that a folder of version 1 labelled. It drew another sample than today's."""
    if run_dir is None or not (Path(run_dir) / stored.FILE_NAME).exists():
        return []
    return stored.StoredOutcomes.from_run(run_dir).first_inputs


def labelled_first(run_dir: StrPath | None, examples: Sequence[dspy.Example]) -> list[dspy.Example]:
    """`examples`, with those in front whose replies a folder of version 1 holds."""
    places = {name: place for place, name in enumerate(first_inputs(run_dir))}
    return sorted(examples, key=lambda e: places.get(input_id(e), len(places))) if places else list(examples)


def _id(example: dspy.Example) -> str:
    return input_id(example)[:ID_CHARACTERS]
