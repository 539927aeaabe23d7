"""Print the report that the README and the guide to cheaper models quote, from recorded replies."""

from pathlib import Path

import cyclopts
import numpy as np

from aps_dspy import LinearEvaluator
from benchmarks import DATA
from benchmarks.recorded import Recording


def main(table: Path = DATA / "priced" / "reasoning", inputs: int = 1000) -> None:
    recording = Recording(table)
    print(recording.compile(np.arange(inputs), k=4, budget=0.5, evaluator=LinearEvaluator()).report)


if __name__ == "__main__":
    cyclopts.run(main)
