"""Which variants would fail with one that has failed, so that a selector can pass over them."""

from collections.abc import Hashable, Iterable, Sequence

import dspy
from dspy.utils.exceptions import LMError

from aps_dspy.program.attempt import Attempt
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import Variant


def down_with(attempt: Attempt, variants: Sequence[Variant], bindings: Bindings) -> set[int]:
    """The indices of the variants that share the failed model or, if it was no model's error, the program."""
    failed = attempt.variant
    if not isinstance(attempt.error, LMError):
        return {index for index, variant in enumerate(variants) if variant.program == failed.program}
    # A program may call several models, and the others are still up.
    servers = _servers([attempt.failed_lm] if attempt.failed_lm else bindings.lms_of(failed))
    return {
        index
        for index, variant in enumerate(variants)
        if (variant.program, variant.model) == (failed.program, failed.model)
        or servers & _servers(bindings.lms_of(variant))
    }


def _servers(lms: Iterable[dspy.BaseLM | None]) -> set[Hashable]:
    """Two `dspy.LM` objects may stand for one model at one address."""
    return {
        (lm.model, lm.kwargs.get("api_base"), None if isinstance(lm.engine, str) else id(lm.engine))
        for lm in lms
        if lm
    }
