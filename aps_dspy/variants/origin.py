"""What a set of outcomes was measured on, so that a later difference can be named."""

from collections.abc import Iterator
from typing import Self

from aps_dspy.base.values import Frozen
from aps_dspy.student.signatures import program_digest
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import ORIGINAL


class Origin(Frozen):
    """Names and hashes only. Whatever is empty is unknown, and differs from nothing."""

    student: str = ""  # A hash of its predictors.
    programs: dict[str, str] = {}  # The same, by the user's key.
    models: dict[str, tuple[str, ...]] = {}  # The LMs' names, by the name of a variant that calls them.

    @classmethod
    def of(cls, bindings: Bindings) -> Self:
        return cls(
            student=program_digest(bindings.student),
            programs={key: program_digest(program) for key, program in bindings.programs.items()},
            models=model_names(bindings),
        )

    def other_models(self, bindings: Bindings) -> Iterator[str]:
        """A sentence for each place where another model would answer now."""
        for name, now in model_names(bindings).items():
            if now and (then := self.models.get(name)) and then != now:
                which = "The student" if name == ORIGINAL.name else repr(name)
                yield f"{which} was compiled on {', '.join(then)}, and now has {', '.join(now)}."

    def other_student(self, bindings: Bindings) -> Iterator[str]:
        """A sentence if the student has changed."""
        if self.student and self.student != program_digest(bindings.student):
            yield "The student has other predictors, instructions or demos than in compile."

    def other_programs(self, bindings: Bindings) -> Iterator[str]:
        """A sentence for each of the user's other programs that has changed."""
        for key, program in bindings.programs.items():
            if self.programs.get(key, now := program_digest(program)) != now:
                yield f"The program {key!r} has other predictors, instructions or demos than in compile."


def model_names(bindings: Bindings) -> dict[str, tuple[str, ...]]:
    return {v.name: tuple(sorted({lm.model for lm in bindings.lms_of(v) if lm})) for v in bindings.as_given}
