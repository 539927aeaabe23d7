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


def _id(example: dspy.Example) -> str:
    return input_id(example)[:ID_CHARACTERS]
