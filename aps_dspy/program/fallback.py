"""Which variants would fail with one that has failed, so that a selector can pass over them."""

from collections.abc import Hashable, Sequence

from dspy.utils.exceptions import LMError

from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import Variant


def down_with(failed: Variant, error: Exception, variants: Sequence[Variant], bindings: Bindings) -> set[int]:
    """The indices of the variants that share its model or, if the error was not a model's, its program."""
    if not isinstance(error, LMError):
        return {index for index, variant in enumerate(variants) if variant.program == failed.program}
    servers = _servers(failed, bindings)
    return {
        index
        for index, variant in enumerate(variants)
        if (variant.program, variant.model) == (failed.program, failed.model)
        or servers & _servers(variant, bindings)
    }


def _servers(variant: Variant, bindings: Bindings) -> set[Hashable]:
    """Two `dspy.LM` objects may stand for one model at one address."""
    return {
        (lm.model, lm.kwargs.get("api_base"), None if isinstance(lm.engine, str) else id(lm.engine))
        for lm in bindings.lms_of(variant)
        if lm
    }
