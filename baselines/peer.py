"""Any DSPy optimizer, under the same caps and run folder as APS."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message
from dspy.teleprompt import Teleprompter

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import digest
from aps_dspy.inputs.view import as_text
from aps_dspy.labelling.runner import Runner
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.optimizer.method import Method, Optimized
from aps_dspy.proposers.meta_prompts import paragraphs
from aps_dspy.proposers.task import Task
from aps_dspy.proposers.writer import without_chatter
from aps_dspy.selection import Policy
from aps_dspy.spending.faults import OPTIONAL_TEMPERATURE
from aps_dspy.spending.spend import Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import prepare_as_it_is
from aps_dspy.variants.student import program_digest
from aps_dspy.variants.variant import ORIGINAL, Variant

TRIALS = 5  # The fewest candidates that a cap must let a peer score.
WRITER_TOKENS = 1000  # Peers ask for summaries and long instructions.
MAX_VALIDATION = 200
TEACHER = "teacher"


@dataclass(kw_only=True, eq=False)
class Peer(Method):
    """Runs another optimizer with every call counted, capped and kept, so that it can be compared with APS.

    The optimizer is given the training set, and the `valset` and `teacher` where its `compile` takes them.
    If it passes a cap it is stopped, and the student is returned unchanged.

    Args:
        optimizer: Any DSPy optimizer that needs no fine-tuning.
        options: Further arguments for its `compile`, such as `{"max_demos": 4}`.

    Example:
        >>> peer = Peer(optimizer=dspy.BootstrapFewShot(metric=metric), metric=metric, max_calls=300)
        >>> program = peer.compile(student, trainset=trainset)
    """

    takes_teacher: ClassVar[bool] = True

    optimizer: Teleprompter | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self) is Peer and not hasattr(self.optimizer, "compile"):
            raise APSError(
                "Peer needs the optimizer to run, as in Peer(optimizer=dspy.COPRO(...), metric=...)."
            )

    def stages(self, task: Task) -> Sequence[Stage]:
        if self.batch_api:
            raise APSError("A peer optimizer makes its own calls, so it can't use the Batch API.")
        if self.optimizer:
            self._arguments(task, task.student, task.teacher)
        return [task.costs.runs("optimize, at most", self.max_calls // task.costs.calls_per_run)]

    def run_optimizer(
        self, student: dspy.Module, teacher: dspy.Module | None, task: Task, runner: Runner
    ) -> dspy.Module:
        """Compile `student`, whose calls are metered. A subclass builds its own optimizer here."""
        assert self.optimizer
        optimizer = copy.copy(self.optimizer)  # Optimizers keep the state of a run on themselves.
        # It may call its own LMs from threads of its own, which the context does not reach.
        vars(optimizer).update({name: runner.metered(value) for name, value in vars(optimizer).items()})
        arguments = self._arguments(task, student, teacher)
        return optimizer.compile(*arguments.args, **arguments.kwargs)

    def optimize(self, task: Task, runner: Runner) -> Optimized:
        bindings = replace(task.bindings, programs={TEACHER: task.teacher} if task.teacher else {})
        adapter, before, notes = dspy.settings.adapter, _learned_state(task.student), []
        settings = [*(lm.kwargs for lm in bindings.lms), *(p.config for p in task.student.predictors())]
        with dspy.context(
            adapter=ProposerAdapter() if type(adapter) is PlainAdapter else adapter,
            # Optimizers add a temperature to vary their tries.
            **{OPTIONAL_TEMPERATURE: all(each.get("temperature") is None for each in settings)},
        ):
            program, failed = runner.host(bindings, partial(self._hosted, task=task, runner=runner))
        if failed:
            notes.append(f"{failed} requests failed in compile. The optimizer may have scored them 0.")
        if program is None:
            program = task.student
            notes.append("The optimizer did not finish within the cap.")
        if not _is_plain_copy(program, task.student):
            # Its work is in code and not in state, so a saved file can only refer to it by name.
            name = type(self.optimizer or self).__name__
            bindings = replace(task.bindings, programs={name: prepare_as_it_is(program)})
            return Optimized(Policy.fixed([Variant(program=name)]), notes=notes, bindings=bindings)
        if _learned_state(program) == before:
            notes.append("The program is returned unchanged.")
        bindings = replace(task.bindings, student=program)
        return Optimized(Policy.fixed([ORIGINAL]), notes=notes, bindings=bindings)

    def require_trials(self, task: Task, setup_calls: int) -> None:
        """Refuse caps that are too small to score a few candidates."""
        task.affordable_inputs(Stage("", setup_calls), [ORIGINAL] * (TRIALS + 1), len(task.trainset))

    def split(self, task: Task, runs: int) -> tuple[list[dspy.Example], list[dspy.Example]]:
        """A training set, and a validation set of at most `runs` examples: the user's, or else a part."""
        if task.valset:
            return task.trainset, task.valset[:runs]
        size = max(min(runs, len(task.trainset) * 2 // 3), 1)
        return task.trainset[size:] or task.trainset, task.trainset[:size]

    def writer(self, task: Task) -> dspy.BaseLM:
        """The LM with which a peer writes its instructions."""
        return task.writer.copy(temperature=1.0, tokens=WRITER_TOKENS)

    def _hosted(self, hosted: Bindings, task: Task, runner: Runner) -> dspy.Module:
        return self.run_optimizer(hosted.student, hosted.programs.get(TEACHER), task, runner)

    def _arguments(self, task: Task, student: dspy.Module, teacher: Any) -> inspect.BoundArguments:
        """What the optimizer's `compile` is called with. It raises if that can't work."""
        assert self.optimizer
        signature, kind = inspect.signature(self.optimizer.compile), type(self.optimizer).__name__
        first, *names = signature.parameters
        takes_any = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
        given = {"valset": task.valset or None, "teacher": teacher}
        given = {name: value for name, value in given.items() if value is not None}
        if unused := [name for name in given if name not in names and not takes_any]:
            raise APSError(f"{kind} has no use for a {unused[0]}. Leave it out.")
        if "trainset" in names or takes_any:
            given["trainset"] = task.trainset
        given |= self.options
        # Ensemble takes a list of programs where the others take a student.
        subject = given.pop(first, [student] if first == "programs" else student)
        try:
            return signature.bind(subject, **given)
        except TypeError as error:
            raise APSError(f"{kind}.compile can't be called: {error}. Use Peer(options={{...}}).") from None


def _learned_state(program: dspy.Module) -> str:
    """A hash of what optimizers tune: instructions, demos, and the thresholds that ReAnchor fits."""
    return digest(program_digest(program), [predictor.fields for predictor in program.predictors()])


def _is_plain_copy(program: dspy.Module, student: dspy.Module) -> bool:
    """Whether loading `program`'s state into the student would give the same program."""
    same_code = type(program) is type(student) and ("forward" in vars(program)) == (
        "forward" in vars(student)
    )
    return same_code and getattr(program, "aps_id", None) == student.aps_id


class ProposerAdapter(PlainAdapter):
    """Lets DSPy's own optimizers write instructions on a model that needs the plain adapter.

    The student's requests stay plain. An optimizer's own have many fields, which need their names.
    """

    def format(self, signature: Any, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        if not _is_optimizers(signature):
            return super().format(signature, demos, inputs)
        if len(signature.output_fields) > 1:
            return dspy.XMLAdapter().format(signature, demos, inputs)
        given = [
            f"{_words(name)}:\n{as_text(inputs.get(name)) or '(none)'}" for name in signature.input_fields
        ]
        (wanted,) = signature.output_fields
        request = f"Now write the {_words(wanted).lower()}, and nothing else."
        return Prompt(messages=(Message.user(paragraphs(signature.instructions, *given, request)),))

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        if not _is_optimizers(signature):
            return super().parse(signature, completion)
        if len(signature.output_fields) > 1:
            return dspy.XMLAdapter().parse(signature, completion)
        return super().parse(signature, without_chatter(completion))


def _is_optimizers(signature: Any) -> bool:
    return signature.__module__.startswith(("dspy.propose", "dspy.teleprompt"))


def _words(name: str) -> str:
    return name.replace("_", " ").capitalize()
