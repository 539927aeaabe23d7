"""What a compile spent, and whether it helped on inputs that it did not learn from."""

from aps_dspy.base.statistics import Interval, mean_interval, paired_gain
from aps_dspy.report.assess import assess
from aps_dspy.report.assessment import Assessment, Result
from aps_dspy.report.guarantee import Guarantee
from aps_dspy.report.report import Report

__all__ = [
    "Assessment",
    "Guarantee",
    "Interval",
    "Report",
    "Result",
    "assess",
    "mean_interval",
    "paired_gain",
]
