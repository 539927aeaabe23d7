"""The compiled program: it ranks the prompts for each input and runs the student under the best."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import dspy

from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, write_text
from aps_dspy.dspy_internals import dumps, get_dependency_versions
from aps_dspy.evaluators.weights import bundle
from aps_dspy.inputs.text import input_text
from aps_dspy.program.run import Vote
from aps_dspy.program.state import SavedSelector, Selection
from aps_dspy.report import Report
from aps_dspy.selection import Policy, Ranked
from aps_dspy.student.signatures import forward_parameters
from aps_dspy.variants.applying import call, prepare


class PromptSelector(dspy.Module):
    """Wraps a copy of `student`. An optimizer returns one; build one yourself to `load` a saved file."""

    def __init__(self, student: dspy.Module, extractor: Extractor | None = None) -> None:
        super().__init__()
        self._hold(prepare(student), AnswerReader(extractor=extractor))

    @classmethod
    def of(
        cls, program: dspy.Module, reader: AnswerReader, policy: Policy, report: Report | None = None
    ) -> Self:
        """For optimizers, whose program is prepared already."""
        selector = cls.__new__(cls)
        dspy.Module.__init__(selector)
        selector._hold(program, reader)
        selector.selection.policy, selector.selection.report = policy, report
        return selector

    @property
    def report(self) -> Report | None:
        return self.selection.report

    @property
    def prompts(self) -> tuple[str, ...]:
        """Every candidate. "" stands for the student's own instructions."""
        return self._policy.prompts

    def rank(self, *args: Any, **inputs: Any) -> list[Ranked]:
        """The prompts for this input, best first. It makes no LM call."""
        return self._policy.rank(input_text(self._named(args, inputs)))

    def forward(self, *args: Any, **inputs: Any) -> Any:
        vote = self._vote(args, inputs)

        def ask(index: int) -> None:
            with vote.asking(index) as attempt:
                attempt.prediction = call(self.student, *args, **inputs)

        while batch := vote.next():
            if len(batch) == 1 or dspy.settings.send_stream:  # A stream can't be fed from our threads.
                for index in batch:
                    ask(index)
            else:
                with ThreadPoolExecutor(len(batch)) as pool:
                    for future in [pool.submit(contextvars.copy_context().run, ask, i) for i in batch]:
                        future.result()
        return vote.result()

    async def aforward(self, *args: Any, **inputs: Any) -> Any:
        vote = await asyncio.to_thread(self._vote, args, inputs)

        async def ask(index: int) -> None:
            with vote.asking(index) as attempt:
                if hasattr(self.student, "aforward"):
                    attempt.prediction = await self.student.acall(*args, **inputs)
                else:
                    attempt.prediction = await asyncio.to_thread(self.student, *args, **inputs)

        while batch := vote.next():
            await asyncio.gather(*map(ask, batch))
        return vote.result()

    def save(self, path: StrPath, save_program: bool = False, modules_to_serialize: Any = None) -> None:
        if save_program or Path(path).suffix != ".json":
            raise APSError("A selector is saved as a .json file. A pickle would hold code and API keys.")
        state = self.dump_state()
        bundle(state["selection"]["policy"]["scorer"], Path(path))
        state["metadata"] = {"dependency_versions": get_dependency_versions()}
        write_text(path, dumps(state, indent=2) + "\n")

    def load(self, path: StrPath, allow_pickle: bool = False, allow_unsafe_lm_state: bool = False) -> None:
        state = SavedSelector.read(path)
        try:
            self.load_state(state)
        except (KeyError, TypeError, AttributeError) as error:
            raise APSError(f"{path} is damaged: a predictor's state can't be read ({error!r}).") from None

    def _hold(self, program: dspy.Module, reader: AnswerReader) -> None:
        # The selection comes first, so that it checks the student before any predictor is loaded.
        self.selection = Selection(program, reader)
        self.student = program

    @property
    def _policy(self) -> Policy:
        if self.selection.policy is None:
            raise APSError("This selector has no prompts yet. Get one from APS.compile, or call load.")
        return self.selection.policy

    def _vote(self, args: tuple[Any, ...], inputs: dict[str, Any]) -> Vote:
        named = self._named(args, inputs)
        return Vote(self.student, self._policy, self.selection.reader, named)

    def _named(self, args: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        if not args:
            return inputs
        names = [parameter.name for parameter in forward_parameters(self.student)]
        return dict(zip(names, args, strict=False)) | inputs
