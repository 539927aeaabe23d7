"""Where a model reasons natively, DSPy takes the reasoning field out of the request and of its demos."""

from typing import Any

import dspy


def reasoning_fields(signature: Any) -> list[str]:
    return [name for name, field in signature.output_fields.items() if field.annotation is dspy.Reasoning]


def native_fields(predictor: dspy.Predict, lm: dspy.BaseLM | None) -> list[str]:
    """The predictor's outputs that no demo shows to `lm`."""
    adapter, signature = dspy.settings.adapter or dspy.XMLAdapter(), predictor.signature
    if lm is None or dspy.Reasoning not in getattr(adapter, "native_response_types", ()):
        return []
    for name in reasoning_fields(signature):
        signature = dspy.Reasoning.adapt_to_native_lm_feature(signature, name, lm, dict(predictor.config))
    return [name for name in predictor.signature.output_fields if name not in signature.output_fields]
