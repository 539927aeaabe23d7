"""Examples from the paper's benchmarks, from a user's own file or table, or from the synthetic workload."""

from typing import Any

from aps_dspy.base.frames import as_examples
from aps_dspy.data.benchmarks import BENCHMARKS, load_benchmark
from aps_dspy.data.columns import Columns
from aps_dspy.data.files import load_file
from aps_dspy.data.sources import Source, hold_out, load_source

__all__ = [
    "BENCHMARKS",
    "Columns",
    "Source",
    "as_examples",
    "hold_out",
    "load_benchmark",
    "load_file",
    "load_source",
    "synthetic_examples",
    "synthetic_match",
    "synthetic_reviews",
]


def __getattr__(name: str) -> Any:
    """The synthetic workload is imported only for those who ask for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from aps_dspy.data import synthetic

    return getattr(synthetic, name)
