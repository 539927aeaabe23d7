"""The real models that the live benchmarks run on."""

import dspy

from aps_dspy import local_lm

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def model_named(name: str, address: str | None, max_tokens: int) -> dspy.LM:
    """The embedded model, or the one that the server at `address` runs."""
    if not address:
        return local_lm(name, max_tokens=max_tokens)
    options = {"temperature": 0.0, "max_tokens": max_tokens, "cache": False, "timeout": 3600}
    return dspy.LM(f"hosted_vllm/{name}", api_base=address, **options)
