"""Run methods head to head, and say which is better, by how much, at what cost, and whether that is noise."""

from aps_dspy.comparison.comparison import Comparison
from aps_dspy.comparison.grid import DataSet, Grid
from aps_dspy.comparison.grid_results import GridResults
from aps_dspy.comparison.results import Results

__all__ = ["Comparison", "DataSet", "Grid", "GridResults", "Results"]
