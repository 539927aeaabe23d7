"""Ask the writer for one prompt a request, and ask again for those that were unusable or repeats."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aps_dspy.answers import without_thoughts
from aps_dspy.proposers.cleaning import instruction_in, repeats
from aps_dspy.proposers.writer import Ask
from aps_dspy.variants.variant import Variant

ROUNDS = 3  # The most times that one request is sent. Each has a draw of its own, from 0.
STEPS_DRAW = ROUNDS
REVISING_DRAW = ROUNDS + 1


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
