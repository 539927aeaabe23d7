"""What a selector does about a run that failed. A compile records it, and the served program acts on it."""

import dspy
from dspy.lm15 import Response
from dspy.utils.exceptions import AdapterParseError, LMError

from aps_dspy.outcomes.outcome import PassedOver
from aps_dspy.spending.faults import is_empty, is_outage
from aps_dspy.student.copying import holds_tools


def passed_over(error: BaseException, program: dspy.Module, last_reply: Response | None) -> PassedOver | None:
    """The variants that would fail as this run of `program` did. None means that no stand-in is asked."""
    if isinstance(error, AdapterParseError):
        # A reply that can't be read is a wrong answer. An empty one is no answer.
        return "model" if last_reply and is_empty(last_reply) else None
    if not isinstance(error, LMError):
        return "program"
    if is_outage(error):
        return "model"
    # Another prompt may get through, but is no reason to repeat what the tools have done.
    return None if last_reply and holds_tools(program) else "variant"
