"""The value that stands for one way to run the program."""

from typing import Literal

from pydantic import PositiveInt

from aps_dspy.base.storage import digest
from aps_dspy.base.values import Frozen

NAME_CHARACTERS = 48  # The most of a prompt that a name quotes.

# "labels" are training examples with their gold outputs, and "runs" are the program's own successful runs.
DemoSource = Literal["labels", "runs"]


class Demos(Frozen):
    """Which training examples a variant shows.

    "nearest" takes those most like the input. "matched" prefers, among those, the ones whose answers are like
    the answer that the input will probably need. "cluster" takes one fixed set for each cluster of inputs.
    """

    count: PositiveInt
    choice: Literal["nearest", "matched", "cluster"] = "nearest"
    source: DemoSource = "labels"

    @property
    def name(self) -> str:
        noun = ("example" if self.source == "labels" else "worked example") + "s" * (self.count > 1)
        return f"{self.count} {'fixed' if self.choice == 'cluster' else self.choice} {noun}"

    def covers(self, other: "Demos") -> bool:
        """Whether the training text that these need holds all that `other` needs."""
        if self.choice == "cluster":
            return (other.source, other.choice) == (self.source, self.choice) and other.count <= self.count
        return other.source == self.source


class Sampling(Frozen):
    """One draw from the LM. Variants that differ in `draw` never share a reply."""

    temperature: float
    draw: int


class Variant(Frozen):
    """One way to run the user's program on an input. `Variant()` is the program as it was given.

    A variant is plain data, known by its content. It refers to a model or a program by the user's key.

    Attributes:
        prompt: Added after the instructions of each predictor that takes a prompt.
        step_prompts: Pairs of a predictor's name and the text that it gets in place of `prompt`.
        prompt_request: The LM is sent this with each input, and its reply is the prompt.
        demos: The training examples that are shown, after any that the program has.
        model: The key in `models` of the LM that answers, or None for the student's own.
        steps: The names of the predictors that `model` answers for. None are named if it is all of them.
        program: The key in `programs` of the program that runs in place of the student.
        sampling: Makes the reply a fresh sample.
        local: The classifier that was trained on the examples answers, with no LM call.
    """

    prompt: str = ""
    step_prompts: tuple[tuple[str, str], ...] = ()
    prompt_request: str | None = None
    demos: Demos | None = None
    model: str | None = None
    steps: tuple[str, ...] = ()
    program: str | None = None
    sampling: Sampling | None = None
    local: bool = False

    @property
    def name(self) -> str:
        """Short, for a person: `original`, or `big + 4 nearest examples + 'Be brief.'`"""
        prompt = repr(self.prompt) if self.prompt else ""
        if len(self.prompt) > NAME_CHARACTERS or self.step_prompts:
            # Written prompts start alike, so a few characters of a hash tell them apart.
            tag = digest(self.prompt, self.step_prompts)[:4]
            is_cut = len(self.prompt) > NAME_CHARACTERS
            start = f"{self.prompt[:NAME_CHARACTERS].rstrip()}…" if is_cut else self.prompt
            prompt = f"{start!r} #{tag}"
        return self._joined(prompt) or "original"

    @property
    def title(self) -> str:
        """The name as a sentence has it."""
        return "the original" if self == ORIGINAL else self.name

    @property
    def description(self) -> str:
        """Like `name`, with the whole prompt. It is the prompt itself where nothing else differs."""
        return self._joined(self.prompt)

    @property
    def source(self) -> str:
        """The name of the models or the program that answer, which is "original" for the student's own."""
        if self.local:
            return "local classifier"
        return (
            self.program
            or (f"{self.model} for {', '.join(self.steps)}" if self.steps else self.model)
            or "original"
        )

    @property
    def is_prompt(self) -> bool:
        """Whether it differs from the original by its prompt at most."""
        return not (self.demos or self.model or self.program or self.local)

    @property
    def key(self) -> str:
        """Keeps the variants' entries apart in a run folder. A draw is part of the request already."""
        others = self.step_prompts, self.demos, self.model, self.program, *self.steps
        return digest(self.prompt, *others) if any(others) else self.prompt

    def model_for(self, predictor: str) -> str | None:
        """The key of the LM that answers for the predictor of this name, or None for its own."""
        return self.model if not self.steps or predictor in self.steps else None

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Variant {self.name}>"

    def _joined(self, prompt: str) -> str:
        parts = [
            self.source if self.program or self.model or self.local else None,
            self.demos.name if self.demos else None,
            "a prompt written for each input" if self.prompt_request else None,
            prompt,
            f"sample {self.sampling.draw}" if self.sampling else None,
        ]
        return " + ".join(part for part in parts if part)


ORIGINAL, LOCAL = Variant(), Variant(local=True)


def as_variant(given: Variant | str) -> Variant:
    """Text stands for the variant that adds it as a prompt."""
    return Variant(prompt=given) if isinstance(given, str) else given
