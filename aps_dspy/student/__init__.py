"""The user's program: copying it, giving it a prompt for one call, and reading its inputs."""

from aps_dspy.student.copying import copy_program, holds_tools
from aps_dspy.student.inputs import as_text, input_id, input_text, inputs_of
from aps_dspy.student.prompting import Prompted, call, prepare, prompted, with_prompt

__all__ = [
    "Prompted",
    "as_text",
    "call",
    "copy_program",
    "holds_tools",
    "input_id",
    "input_text",
    "inputs_of",
    "prepare",
    "prompted",
    "with_prompt",
]
