"""Every import from DSPy that its documentation doesn't promise.

These have moved within a patch release, so the rest of the package takes them from here alone.
"""

from dspy._vendor.lm15.registry import lookup as lookup_provider
from dspy._vendor.lm15.serde import request_to_dict, response_from_dict, response_to_dict
from dspy._vendor.lm15.types import EFFORT_THINKING_BUDGETS
from dspy.adapters.base import user_message
from dspy.adapters.utils import parse_value
from dspy.clients import execution
from dspy.clients.backend_selection import resolve, select_backend
from dspy.clients.call_result import CallResult, combine, response_text
from dspy.clients.costs import estimate_cost
from dspy.clients.execution import PreparedCall
from dspy.clients.lm15_boundary import request_kwargs
from dspy.clients.model_metadata import _snapshot as bundled_model_table
from dspy.clients.model_metadata import model_info, rate
from dspy.clients.requests import build_request
from dspy.experimental import Choice, Noul, Score
from dspy.predict.parameter import Parameter
from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer
from dspy.utils.json_utils import dumps
from dspy.utils.saving import get_dependency_versions

__all__ = [
    "EFFORT_THINKING_BUDGETS",
    "CallResult",
    "Choice",
    "InstructionProposer",
    "Noul",
    "Parameter",
    "PreparedCall",
    "Score",
    "build_request",
    "bundled_model_table",
    "combine",
    "dumps",
    "estimate_cost",
    "execution",
    "get_dependency_versions",
    "lookup_provider",
    "model_info",
    "parse_value",
    "rate",
    "request_kwargs",
    "request_to_dict",
    "resolve",
    "response_from_dict",
    "response_text",
    "response_to_dict",
    "select_backend",
    "user_message",
]
