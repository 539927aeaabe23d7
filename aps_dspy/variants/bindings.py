"""What a variant's names stand for, and what they stood for when its outcomes were measured."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dspy

from aps_dspy.base.errors import APSError
from aps_dspy.base.values import Frozen
from aps_dspy.inputs.view import InputView
from aps_dspy.variants.classifier import Classifier, LocalProgram
from aps_dspy.variants.demo_pool import DemoPool
from aps_dspy.variants.predictor import (
    CONTEXT_KEY,
    Call,
    Scoring,
    current_call,
    named_predictors,
    prepare_as_it_is,
)
from aps_dspy.variants.student import Function, HoldsPrograms, holds_tools, output_names, program_digest
from aps_dspy.variants.variant import ORIGINAL, Demos, DemoSource, Variant

Models = Mapping[str, dspy.BaseLM]
Programs = Mapping[str, dspy.Module | Callable[..., Any]]


@dataclass(frozen=True)
class Bindings(HoldsPrograms):
    """The prepared student, with the models, programs and examples that its variants refer to."""

    student: dspy.Module
    models: Models = field(default_factory=dict)
    programs: Mapping[str, dspy.Module] = field(default_factory=dict)
    demos: Mapping[DemoSource, DemoPool] = field(default_factory=dict)
    classifier: Classifier | None = None
    view: InputView = InputView()
    task_model: dspy.BaseLM | None = None  # Stands in for the student's own LMs while it compiles.

    @classmethod
    def of(cls, student: dspy.Module, models: Models | None, programs: Programs | None) -> Self:
        """`student` is prepared already. The user's programs are copied, and never changed."""
        check_bound(models, programs)
        modules = {
            key: program if isinstance(program, dspy.Module) else Function(program, output_names(student))
            for key, program in (programs or {}).items()
        }
        return cls(student, dict(models or {}), {key: prepare_as_it_is(m) for key, m in modules.items()})

    @property
    def as_given(self) -> list[Variant]:
        """The variants that add nothing to what the user gave: the student, each model and each program."""
        models = [Variant(model=key) for key in self.models]
        return [ORIGINAL, *models, *(Variant(program=key) for key in self.programs)]

    @property
    def lms(self) -> list[dspy.BaseLM]:
        """Every LM that a variant may call."""
        return [lm for variant in self.as_given for lm in self.lms_of(variant) if lm]

    def program_of(self, variant: Variant) -> dspy.Module:
        if variant.local:
            if self.classifier is None:
                raise APSError("This selector never asks its local classifier, so it was saved without it.")
            return LocalProgram(self.classifier, self.view, self.student)
        return self.student if variant.program is None else self.programs[variant.program]

    def lms_of(self, variant: Variant) -> list[dspy.BaseLM | None]:
        """The LM that each predictor will call. None where no LM is set."""
        stand_in, predictors = self._stand_in(variant), self.predictors_of(variant).items()
        return [
            (stand_in if variant.model_for(name) == variant.model else None) or p.lm or dspy.settings.lm
            for name, p in predictors
        ]

    def predictors_of(self, variant: Variant) -> dict[str, dspy.Predict]:
        return {} if variant.local else named_predictors(self.program_of(variant))

    def require(self, variants: Iterable[Variant], needed_by: str, hint: str) -> None:
        """Raise if a variant refers to a model or program that was not given, and name every one."""
        variants = list(variants)
        missing = {
            "models": {v.model for v in variants if v.model} - self.models.keys(),
            "programs": {v.program for v in variants if v.program} - self.programs.keys(),
        }
        listed = [
            f"{kind}={{{', '.join(f'{key!r}: ...' for key in sorted(keys))}}}"
            for kind, keys in missing.items()
            if keys
        ]
        if listed:
            raise APSError(f"{needed_by} needs {' and '.join(listed)}. {hint}")

    def applying(
        self, variant: Variant, inputs: Mapping[str, Any], scoring: Scoring | None = None
    ) -> AbstractContextManager[dspy.Module]:
        """Gives the program to call. Inside the block its predictors follow `variant`.

        The examples are found at once and not on entering, so that async code can do it on a thread.
        """
        program, outer = self.program_of(variant), current_call()
        scoring = scoring or (outer.scoring if outer else None)
        demos = []
        if variant.demos:
            pool, hidden = self.pool_for(variant.demos), scoring.twins if scoring else ()
            demos = pool.choose(variant.demos, self.view.text(inputs), hidden)
        return _during(Call(program.aps_id, variant, demos, self._stand_in(variant), scoring, outer), program)

    def pool_for(self, wanted: Demos) -> DemoPool:
        """Raises `APSError` if those examples were left out of the file that this was loaded from."""
        pool = self.demos.get(wanted.source)
        if pool and (wanted.choice == "cluster" or pool.is_whole):
            return pool
        raise APSError(
            f"This selector never shows {wanted.name}, so it was saved without them. "
            "APS.fit on the run folder gives one that has every variant's examples."
        )

    def keeping_only(self, shown: Collection[Demos]) -> Self:
        """Without the text of any example that could never be shown, so that it stays out of a file."""
        pools = {}
        for source, pool in self.demos.items():
            if wanted := [demos for demos in shown if demos.source == source]:
                are_fixed = all(demos.choice == "cluster" for demos in wanted)
                pools[source] = _fixed_sets(pool, max(demos.count for demos in wanted)) if are_fixed else pool
        return replace(self, demos=pools)

    def keeping_demos_of(self, variants: Iterable[Variant]) -> Self:
        """Without the examples that none of `variants` shows."""
        sources = {variant.demos.source for variant in variants if variant.demos}
        return replace(self, demos={source: pool for source, pool in self.demos.items() if source in sources})

    def with_demos(self, source: DemoSource, pool: DemoPool) -> Self:
        return replace(self, demos={**self.demos, source: pool})

    def with_classifier(self, classifier: Classifier | None) -> Self:
        return replace(self, classifier=classifier)

    def refuse_unsafe_votes(self, k: int, repeatable: bool) -> None:
        if k > 1 and not repeatable and any(map(holds_tools, [self.student, *self.programs.values()])):
            raise APSError(
                f"k={k} would run this program's tools up to {k} times for one input. "
                "Use k=1, or pass repeatable=True if that is safe."
            )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only the student can be optimized further, so the rest is shared."""
        return replace(self, student=deepcopy(self.student, memo))

    def _stand_in(self, variant: Variant) -> dspy.BaseLM | None:
        if variant.model:
            return self.models[variant.model]
        return None if variant.program else self.task_model


def _fixed_sets(pool: DemoPool, count: int) -> DemoPool:
    """Each cluster's first examples. The others only tell an input's cluster, which takes no text."""
    if pool.matching and pool.matching.character_weight:  # Unless inputs are compared by their characters.
        return pool
    seen: Counter[int] = Counter()
    demos = []
    for demo in pool.demos:
        seen[demo.cluster] += 1
        demos.append(demo if seen[demo.cluster] <= count else demo.model_copy(update={"steps": {}}))
    return pool.model_copy(update={"demos": tuple(demos), "matching": None})


@contextmanager
def _during(call: Call, program: dspy.Module) -> Iterator[dspy.Module]:
    # A program may also call the configured LM itself, without a predictor.
    answers_all = call.variant.model and not call.variant.steps
    with dspy.context(**{CONTEXT_KEY: call}, **({"lm": call.lm} if answers_all else {})):
        yield program


def check_bound(models: Any, programs: Any) -> None:
    """Refuse `models` and `programs` that are not dicts from names to LMs and to programs."""
    for setting, given, example, fits in (
        ("models", models, "dspy.LM(...)", lambda value: isinstance(value, dspy.BaseLM)),
        ("programs", programs, "a dspy.Module or a function", _is_program),
    ):
        if given is None:
            continue
        if not isinstance(given, Mapping):
            raise APSError(f'{setting} must be a dict with a name for each, as in {{"name": {example}}}.')
        for key, value in given.items():
            if not isinstance(key, str) or not key.strip() or not key.isprintable() or key == "original":
                raise APSError(f"{key!r} can't be a name in {setting}. Use some text other than 'original'.")
            if not fits(value):
                raise APSError(f"{setting}[{key!r}] must be {example}, not {type(value).__name__}.")
    if both := sorted(set(models or ()) & set(programs or ())):
        raise APSError(f"{both[0]!r} is a name in both models and programs. Rename one.")


def _is_program(value: Any) -> bool:
    return callable(value) and not isinstance(value, type | dspy.BaseLM)


class Origin(Frozen):
    """What some outcomes were measured on, so that a later difference can be named.

    It holds names and hashes only. Whatever is empty is unknown, and differs from nothing.
    """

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
