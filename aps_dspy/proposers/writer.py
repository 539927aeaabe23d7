"""Have an LM write prompts: ask it, clean its replies, and ask again for those that are of no use."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

import dspy

from aps_dspy.answers import without_thoughts
from aps_dspy.base.errors import APSError
from aps_dspy.dspy_internals import build_request, response_text
from aps_dspy.inputs.encoder import embed
from aps_dspy.inputs.view import input_text
from aps_dspy.labelling.runner import Runner
from aps_dspy.spending.faults import OPTIONAL_TEMPERATURE
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.variant import Variant

WRITER_TOKENS = 200  # A limit on the LM below this would cut instructions short.
WRITER_TEMPERATURE = 0.8

ROUNDS = 3  # The most times that one request is sent. Each has a draw of its own, from 0.
STEPS_DRAW = ROUNDS
REVISING_DRAW = ROUNDS + 1

MAX_PROMPT_CHARACTERS = 1000
SAME_WORDS = 0.85
SAME_MEANING = 0.96

# "<instruction> and </instruction>" is an echo of the request.
TAGGED = re.compile(r"<(instruction|prompt)>(?! and </)(.*?)</\1>", re.DOTALL | re.IGNORECASE)
MARKERS = re.compile(r"\[\[ ## \w+ ## \]\]|```\w*|\*\*|</?[Ii]nstruction>")
PREAMBLE = re.compile(
    r"\A(?:(?:sure|certainly|of course|okay)\b[,.!]\s*)?"
    r"(?:(?:here(?:'s|’s| is| are)\b[^:\n]{0,120}"
    r"|(?:the |an? |new |proposed )?(?:instruction|prompt)[^:\n]{0,30}):\s*)?",
    re.IGNORECASE,
)
MORE_EXAMPLES = re.compile(r"^\W*(?:Input|Output|Example)\b[^:\n]{0,4}:", re.MULTILINE)


Ask = Callable[[Sequence[str], int], list[str]]  # Requests and the number of the draw, to replies.


@dataclass(frozen=True)
class Writer:
    """`chosen` means that the user gave `lm` as `prompt_model`, so that its own settings are meant."""

    lm: dspy.BaseLM | None
    chosen: bool = False

    def asking(self, runner: Runner, temperature: float = WRITER_TEMPERATURE) -> Ask:
        """Sends plain requests, each as a fresh sample."""
        lm, options = self._lm, self._options(temperature, WRITER_TOKENS)

        def ask(texts: Sequence[str], draw: int = 0) -> list[str]:
            with dspy.context(**{OPTIONAL_TEMPERATURE: "temperature" in options}):
                return runner.ask(lm, texts, draw, **options)

        return ask

    def copy(self, temperature: float, tokens: int) -> dspy.BaseLM:
        """For another optimizer, which makes its own requests."""
        options = self._options(temperature, tokens)
        lm = self._lm.copy(**options)
        if "temperature" in options or lm.kwargs.get("temperature") is None:
            setattr(lm, OPTIONAL_TEMPERATURE, True)
        return lm

    @property
    def _lm(self) -> dspy.BaseLM:
        if self.lm is None:
            raise APSError("No LM is set. Call dspy.configure(lm=...) or pass prompt_model.")
        return self.lm

    def _options(self, temperature: float, tokens: int) -> dict[str, Any]:
        options: dict[str, Any] = {} if self.chosen else longer_replies(self._lm, tokens)
        own = self._lm.kwargs.get("temperature")
        reasons = "max_completion_tokens" in self._lm.kwargs  # Such a model accepts no temperature but 1.
        if own is None and not reasons:
            options["temperature"] = 1.0
        elif own is not None and own < temperature and not (own and self.chosen):
            options["temperature"] = 1.0 if reasons else temperature
        return options


def longer_replies(lm: dspy.BaseLM, tokens: int = WRITER_TOKENS) -> dict[str, Any]:
    """The option that lets `lm` write this many tokens, if its own limit was set for shorter answers."""
    return {"max_tokens": tokens} if 0 < (lm.kwargs.get("max_tokens") or 0) < tokens else {}


@dataclass(frozen=True)
class PromptRequest:
    """A request for one prompt.

    `ending` goes after the instruction that comes back. `steps` has a request for each earlier predictor.
    """

    text: str
    ending: str = ""
    steps: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Written:
    """The variants that came of some requests, and what the report should say of those that gave none."""

    variants: list[Variant]
    notes: list[str]


def generate(
    ask: Ask, requests: Sequence[PromptRequest], encoder: str, spare_calls: int, stock: Sequence[str] = ()
) -> Written:
    """Distinct prompts, in the order of their requests.

    Asking again takes at most `spare_calls`. `stock` instructions fill the places that stay empty.
    """
    texts, problems = _instructions(ask, requests, encoder, spare_calls)
    steps = [(index, name, text) for index in texts for name, text in requests[index].steps.items()]
    replies = ask([text for _, _, text in steps], STEPS_DRAW) if steps else []
    told = {
        (index, name): instruction_in(reply) for (index, name, _), reply in zip(steps, replies, strict=False)
    }
    variants = [
        Variant(
            prompt=f"{text} {requests[index].ending}".strip(),
            step_prompts=tuple((name, told.get((index, name), "")) for name in requests[index].steps),
        )
        for index, text in texts.items()
    ]
    if len(variants) == len(requests):
        return Written(variants, [])
    # Inputs of one kind get much the same description from every cluster. An ending alone still differs.
    used = {requests[index].ending for index in texts}
    silent_steps = tuple((name, "") for name in requests[0].steps)
    unused = [Variant(prompt=text, step_prompts=silent_steps) for text in stock if text and text not in used]
    fillers = unused[: len(requests) - len(variants)]
    return Written(variants + fillers, [_shortfall(len(variants), len(requests), problems, len(fillers))])


def _instructions(
    ask: Ask, requests: Sequence[PromptRequest], encoder: str, spare_calls: int
) -> tuple[dict[int, str], Counter[str]]:
    """The instructions by the place of their request, and what was wrong with the other replies."""
    texts: dict[int, str] = {}
    problems: Counter[str] = Counter()
    waiting = list(range(len(requests)))
    for draw in range(ROUNDS):
        for index, reply in zip(waiting, ask([requests[i].text for i in waiting], draw), strict=False):
            if problem := _problem(reply, list(texts.values()), encoder):
                problems[problem] += 1
            else:
                texts[index] = instruction_in(reply)
        waiting = [index for index in waiting if index not in texts][: max(spare_calls, 0)]
        spare_calls -= len(waiting)
    return dict(sorted(texts.items())), problems


def _problem(reply: str, earlier: Sequence[str], encoder: str) -> str | None:
    """What is wrong with a reply, as the report will put it. None if it is usable."""
    if not reply.strip():
        return "came back empty, as when a request fails or thinking uses up max_tokens"
    if not without_thoughts(reply):
        return "held only thinking, so max_tokens may be too low"
    if not (text := instruction_in(reply)):
        return "held no instruction"
    return "repeated an earlier prompt" if repeats(text, earlier, encoder) else None


def _shortfall(written: int, asked: int, problems: Counter[str], fillers: int) -> str:
    note = f"The prompt writer gave {written} distinct, usable prompts of the {asked} asked for."
    if not written:
        note = f"The prompt writer wrote nothing usable, though it was asked for {asked} prompts."
    if problems:
        note += f" Of its replies, {'; '.join(f'{count} {what}' for what, count in problems.items())}."
    return note + (f" Stock instructions took {fillers} of the places." if fillers else "")


def instruction_in(reply: str) -> str:
    """The one paragraph of instruction, or "" if the reply holds none."""
    text = MORE_EXAMPLES.split(without_chatter(reply))[0]  # Small models carry on with the demonstrations.
    first, _, rest = text.strip().partition("\n\n")
    text = (f"{first}\n{rest}" if first.endswith(":") else first).strip()
    if len(text) > 1 and text[0] in "\"“'" and text[-1] in "\"”'":
        text = text[1:-1].strip()
    if len(text) > MAX_PROMPT_CHARACTERS:
        text = text[: text.rfind(".", 0, MAX_PROMPT_CHARACTERS) + 1]
    return text if re.search(r"[^\W\d_]{2}", text) else ""


def without_chatter(reply: str) -> str:
    """The reply without thinking, tags, markup or an opening such as "Sure, here it is:"."""
    text = without_thoughts(reply)[: 20 * MAX_PROMPT_CHARACTERS]
    if tagged := TAGGED.search(text):
        text = tagged[2]
    return PREAMBLE.sub("", MARKERS.sub("", text).strip())


def repeats(prompt: str, earlier: Sequence[str], encoder: str) -> bool:
    """Whether `prompt` is an exact or near duplicate, by its words or by its embedding."""
    words = _words(prompt)
    if any(SequenceMatcher(None, words, _words(other)).ratio() >= SAME_WORDS for other in earlier):
        return True
    if not earlier or not prompt.isascii():  # The default encoder gives unknown scripts one vector.
        return False
    vectors = embed([prompt, *earlier], encoder)
    return bool((vectors[1:] @ vectors[0]).max() >= SAME_MEANING)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def with_written_prompt(variant: Variant, bindings: Bindings, inputs: Mapping[str, Any]) -> Variant:
    """`variant`, with its LM's reply to its `prompt_request` as the prompt."""
    if (lm := bindings.lms_of(variant)[-1]) is None:
        raise APSError("No LM is set. Call dspy.configure(lm=...).")
    request = f"{variant.prompt_request}\n\nInput: {input_text(inputs)}"
    reply = response_text(lm(build_request(lm, request, longer_replies(lm)))) or ""
    return variant.model_copy(update={"prompt": instruction_in(reply), "prompt_request": None})
