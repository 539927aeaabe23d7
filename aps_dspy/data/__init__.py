"""Examples from the paper's benchmarks, from a user's own file, or from the synthetic workload."""

from aps_dspy.data.benchmarks import BENCHMARKS, load_benchmark
from aps_dspy.data.files import Columns, load_file
from aps_dspy.data.synthetic import synthetic_examples, synthetic_match

__all__ = ["BENCHMARKS", "Columns", "load_benchmark", "load_file", "synthetic_examples", "synthetic_match"]
