"""Examples from the paper's benchmarks, from a user's own file or table, or from the synthetic workload."""

from aps_dspy.data.benchmarks import BENCHMARKS, load_benchmark
from aps_dspy.data.columns import Columns
from aps_dspy.data.files import load_file
from aps_dspy.data.records import as_examples
from aps_dspy.data.synthetic import synthetic_examples, synthetic_match

__all__ = [
    "BENCHMARKS",
    "Columns",
    "as_examples",
    "load_benchmark",
    "load_file",
    "synthetic_examples",
    "synthetic_match",
]
