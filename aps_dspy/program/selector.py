"""The compiled program: it ranks the variants for each input and runs the best."""

import asyncio
import contextvars
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, SupportsIndex

import anyio.from_thread
import dspy

from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, write_text
from aps_dspy.dspy_internals import dumps, get_dependency_versions
from aps_dspy.evaluators.transformer import bundle
from aps_dspy.program import old_pickles, pickling
from aps_dspy.program.attempt import AskVariant, Attempt, trace_choice
from aps_dspy.program.export import Messages, exported, first_messages, fixed_variant
from aps_dspy.program.fallback import Rests
from aps_dspy.program.keys import lost_key_of
from aps_dspy.program.selector_run import SelectorRun
from aps_dspy.program.state import SavedSelector, SelectorState
from aps_dspy.report import Report
from aps_dspy.selection import Ranked
from aps_dspy.variants.bindings import Bindings, Models, Programs
from aps_dspy.variants.predictor import prepare
from aps_dspy.variants.student import acall, call, forward_parameters
from aps_dspy.variants.variant import Variant

old_pickles.restore_names()


class PromptSelector(dspy.Module):
    """A program that picks, for each input, the way to run `student`.

    It is called as the student is, and its prediction also has `.aps`, which says how it was made. An
    optimizer returns one. Build one yourself to load a saved file, which refers to models and programs
    by name.

    Args:
        student: The program that was compiled. It is copied and never changed.
        extractor: The function that reads votes, if the selector was compiled with one of your own.
        models: The LMs that it was compiled with, under the same keys.
        programs: The other programs that it was compiled with, under the same keys.

    Example:
        >>> program = PromptSelector(student, models={"big": dspy.LM("openai/gpt-4o")})
        >>> program.load("selector.json")
        >>> program(question="What is 15% of 80?").aps.variant.name
        'big'
    """

    _doubts_configured_lm = False

    def __init__(
        self,
        student: dspy.Module,
        extractor: Extractor | None = None,
        *,
        models: Models | None = None,
        programs: Programs | None = None,
    ) -> None:
        super().__init__()
        self._hold(
            SelectorState(Bindings.of(prepare(student), models, programs), AnswerReader(extractor=extractor))
        )

    @classmethod
    def of(cls, selection: SelectorState) -> Self:
        """For optimizers, whose student is prepared already."""
        selector = cls.__new__(cls)
        dspy.Module.__init__(selector)
        selector._hold(selection)
        return selector

    @property
    def report(self) -> Report | None:
        """What the compile spent, and whether it helped. Print it."""
        return self.selection.report

    @property
    def variants(self) -> tuple[Variant, ...]:
        """Every way in which it can run the student. Each has a short `name`."""
        return self.selection.require_policy().variants

    @property
    def prompts(self) -> tuple[str, ...]:
        """The variants' distinct prompts. "" stands for the student's own instructions."""
        return tuple(dict.fromkeys(variant.prompt for variant in self.variants))

    @property
    def bindings(self) -> Bindings:
        """What the variants refer to. Another optimizer may have put its own copy in `student`."""
        return replace(self.selection.bindings, student=self.student)

    def rank(self, *args: Any, **inputs: Any) -> list[Ranked]:
        """The variants for this input, in the order that they would be asked. It makes no LM call."""
        return self.selection.require_policy().rank(self.bindings.view.text(self._named(args, inputs)))

    def messages(self, *args: Any, **inputs: Any) -> Messages:
        """The exact messages that a call with these inputs would send first. Print them.

        No LM is called and no `dspy.Tool` is run. Other code that the program runs before its first request,
        such as a search for passages, does run. Later requests depend on the reply, so they can't be shown.
        """
        policy = self.selection.require_policy()
        messages = self.messages_of(self.rank(*args, **inputs)[len(policy.openers)].variant, *args, **inputs)
        if names := [policy.variants[j].title for j in policy.openers]:
            messages.notes.append(
                f"It is sent only if the answer of {' and '.join(names)} is not sure enough."
            )
        if (k := policy.paid_voters) > 1:
            messages.notes.append(f"This is the first of up to {k} votes. messages_of shows any variant's.")
        return messages

    def messages_of(self, variant: Variant | str, /, *args: Any, **inputs: Any) -> Messages:
        """Like `messages`, for one of `variants` or its name."""
        return first_messages(self.bindings, self._variant(variant), self._named(args, inputs))

    def export(self, variant: Variant | str | None = None) -> dspy.Module:
        """A plain DSPy program that sends the same messages, and runs where this package is not installed.

        A `signature` or `demos` that your own code passes with each call overrides the exported one.

        Args:
            variant: One of `variants`, or its name. By default the one that answers every input.

        Raises:
            APSError: If the choice of a variant, or of its examples, depends on the input or on a vote.
        """
        policy = self.selection.require_policy()
        return exported(self.bindings, fixed_variant(policy) if variant is None else self._variant(variant))

    def bind(self, *, models: Models | None = None, programs: Programs | None = None) -> None:
        """Replace some of the models and programs, as when a pickle has left out their keys.

        The student's own LM is set with `set_lm`, or with `dspy.configure`.
        """
        old, new = self.bindings, Bindings.of(self.student, models, programs)
        if unknown := (new.models.keys() - old.models.keys()) | (new.programs.keys() - old.programs.keys()):
            raise APSError(
                f"This selector has no such name: {sorted(unknown)}. "
                f"Its models are {list(old.models)}, and its programs {list(old.programs)}."
            )
        self.selection.rests = Rests()
        self.selection.bindings = replace(
            old, models={**old.models, **new.models}, programs={**old.programs, **new.programs}
        )

    def forward(self, *args: Any, **inputs: Any) -> Any:
        run = self._start(self._named(args, inputs))

        def make(attempt: Attempt) -> None:
            if attempt.variant.prompt_request:
                run.write_prompt(attempt)
            if not attempt.error:
                with run.listening(attempt), run.bindings.applying(attempt.variant, run.inputs) as program:
                    ask = AskVariant(partial(call, program, **run.inputs))
                    attempt.prediction = ask(variant=attempt.variant.name)

        while attempts := run.next():
            if len(attempts) == 1 or dspy.settings.send_stream:  # A stream can't be fed from our threads.
                for attempt in attempts:
                    make(attempt)
            else:
                with ThreadPoolExecutor(len(attempts)) as pool:
                    for future in [pool.submit(contextvars.copy_context().run, make, a) for a in attempts]:
                        future.result()
        if (stream := run.winner.stream) and stream.held:
            anyio.from_thread.run(stream.release)
        return trace_choice(run.result())

    async def aforward(self, *args: Any, **inputs: Any) -> Any:
        run = await asyncio.to_thread(self._start, self._named(args, inputs))

        async def make(attempt: Attempt) -> None:
            if attempt.variant.prompt_request:
                await asyncio.to_thread(run.write_prompt, attempt)
            if not attempt.error:
                with run.listening(attempt):
                    # Finding the examples runs the encoder, which would hold up the event loop.
                    apply = partial(run.bindings.applying, attempt.variant, run.inputs)
                    with await asyncio.to_thread(apply) if attempt.variant.demos else apply() as program:
                        ask = AskVariant(partial(acall, program, **run.inputs))
                        attempt.prediction = await ask.acall(variant=attempt.variant.name)

        while attempts := run.next():
            await asyncio.gather(*map(make, attempts))
        if stream := run.winner.stream:
            await stream.release()
        return trace_choice(run.result())

    def save(self, path: StrPath, save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """Write a .json file, which holds no LM, key, address or code.

        It holds only the examples that may be shown. `APS.fit` on the run folder brings back the others.

        With `save_program=True`, write a folder for `dspy.load` instead. That is a pickle of the whole
        program, with its models and programs but without their keys.
        """
        if Path(path).suffix != ("" if save_program else ".json"):
            raise APSError(
                "A selector is saved as a .json file or, with save_program=True, as a folder with no suffix."
            )
        if save_program:
            self._save_program(Path(path), modules_to_serialize)
            return
        state = self.dump_state()
        bundle(state["selection"]["policy"], Path(path))
        state["metadata"] = {"dependency_versions": get_dependency_versions()}
        write_text(path, dumps(state, indent=2) + "\n")

    def load(self, path: StrPath, allow_pickle: bool = False, allow_unsafe_lm_state: bool = False) -> None:
        """Read a file that `save` wrote. The student keeps its own LMs, whatever the file says."""
        state = SavedSelector.read(path)
        try:
            self.load_state(state)
        except (KeyError, TypeError, AttributeError) as error:
            raise APSError(f"{path} is damaged: a predictor's state can't be read ({error!r}).") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._configured_lm():
            return super().__call__(*args, **kwargs)

    async def acall(self, *args: Any, **kwargs: Any) -> Any:
        with self._configured_lm():
            return await super().acall(*args, **kwargs)

    # Its pickle holds no key, wherever in a larger program it is. Its copies keep theirs.

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        pickling.protect_configured_lm()
        return pickling.reduced(self)

    def pickled_state(self) -> dict[str, Any]:
        """What `pickling` saves in place of the attributes."""
        others = {
            name: v
            for name, v in dspy.Module.__getstate__(self).items()
            if name not in ("selection", "student")
        }
        return others | {"contents": pickling.contents(self.selection, self.bindings)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "contents" in state:
            selection = pickling.restored(state.pop("contents"))
        else:
            selection, self._doubts_configured_lm = old_pickles.migrated(state), "mlflow.dspy" in sys.modules
        super().__setstate__(state)
        self._hold(selection)

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        dspy.Module.__setstate__(clone, self.__getstate__())
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = memo[id(self)] = object.__new__(type(self))
        dspy.Module.__setstate__(clone, deepcopy(self.__getstate__(), memo))
        return clone

    def _configured_lm(self) -> AbstractContextManager[None]:
        """MLflow configures the LM that it saved beside an old pickle, which may have lost its key."""
        if self._doubts_configured_lm and (lm := dspy.settings.lm) and old_pickles.may_have_lost_key(lm):
            return dspy.context(lm=lm.copy(api_key=lost_key_of(lm)))
        return nullcontext()

    def _save_program(self, folder: Path, modules_to_serialize: Any) -> None:
        """DSPy empties the old pickle before it writes, so it writes elsewhere until it has succeeded."""
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            super().save(scratch, save_program=True, modules_to_serialize=modules_to_serialize)
            for file in Path(scratch).iterdir():
                file.replace(folder / file.name)

    def _variant(self, wanted: Variant | str) -> Variant:
        for variant in self.variants:
            if wanted in (variant, variant.name) or (wanted and wanted == variant.description):
                return variant
        names = "; ".join(variant.name for variant in self.variants)
        raise APSError(f"This selector has no variant {wanted!r}. It has: {names}.")

    def _hold(self, selection: SelectorState) -> None:
        # The selection comes first, so that it checks the student before any predictor is loaded.
        self.selection = selection
        self.student = selection.bindings.student

    def _start(self, inputs: dict[str, Any]) -> SelectorRun:
        bindings = self.bindings
        for difference in self.selection.origin.other_models(bindings):
            warnings.warn(f"{difference} What the selector learned may not hold.", stacklevel=2)
        return SelectorRun(self.selection, bindings, inputs)

    def _named(self, args: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        """Another program may take the same inputs in another order, so they are passed on by name."""
        if not args:
            return inputs
        parameters = [p.name for p in forward_parameters(self.student) if p.kind == p.POSITIONAL_OR_KEYWORD]
        if len(args) > len(parameters):
            raise APSError("This program takes its inputs by name, as in program(question=...).")
        return dict(zip(parameters, args, strict=False)) | inputs
