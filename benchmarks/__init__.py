"""The commands behind every published figure. From the repository's root: python -m benchmarks.NAME"""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dspy

RESULTS = Path(__file__).parent / "results"
DATA = Path(__file__).parents[2] / "shared" / "data"


def read_lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def read_examples(path: Path, **columns: str) -> list[dspy.Example]:
    """`columns` names the column of each field, with the one input first."""
    rows = ({field: row[column] for field, column in columns.items()} for row in read_lines(path))
    return [dspy.Example(row).with_inputs(next(iter(columns))) for row in rows]


def publish(name: str, figures: Any, *libraries: str, folder: Path = RESULTS) -> None:
    versions = {"python": platform.python_version()} | {
        lib: version(lib) for lib in ("aps-dspy", "dspy", *libraries)
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(
        json.dumps({"versions": versions, "figures": figures}, indent=1) + "\n"
    )
