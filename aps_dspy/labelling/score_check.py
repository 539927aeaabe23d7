"""Notice early that nothing scores, as with a wrong metric, answer column or token limit."""

import textwrap
import threading

import dspy

from aps_dspy.answers.thoughts import THINKING_ADVICE, without_thoughts
from aps_dspy.dspy_internals import response_text
from aps_dspy.inputs.view import as_text, input_id, input_text, inputs_of
from aps_dspy.labelling.cell import Cell
from aps_dspy.outcomes.outcome import Status, nothing_scores
from aps_dspy.spending.prices import parts_text, request_text
from aps_dspy.variants.variant import Variant

# A task that is answered rightly one time in ten shows no score on this many inputs in 1.5% of runs.
ENOUGH_INPUTS = 40
FEWEST_INPUTS = 20  # Enough where they are half of all that the caps pay for: the rest could show no gain.
ENOUGH_UNREAD_INPUTS = 15  # If not one reply was whole and readable.
SHOWN_CHARACTERS = 600
CHECK_THE_METRIC = "Check the metric and the answer column."


class ScoreCheck:
    """Sees every run of one compile, until one of them scores."""

    def __init__(self) -> None:
        self._enough = ENOUGH_INPUTS
        self._scores: set[float] = set()
        self._inputs: set[str] = set()
        self._variants: set[Variant] = set()
        self._statuses: set[Status] = set()
        self._first: tuple[dspy.Example, Cell] | None = None
        self._lock = threading.Lock()

    def expect(self, inputs: int) -> None:
        """This many inputs are planned."""
        self._enough = min(max(inputs // 2, FEWEST_INPUTS), ENOUGH_INPUTS)

    def see(self, example: dspy.Example, cell: Cell) -> None:
        if cell.outcome.status in (Status.FAILED, Status.REFUSED) or self._has_scored:
            return
        with self._lock:
            self._scores.add(cell.outcome.score or 0)
            self._inputs.add(input_id(example))
            self._variants.add(cell.variant)
            self._statuses.add(cell.outcome.status)
            self._first = self._first or (example, cell)

    @property
    def gives_up(self) -> bool:
        """Whether nothing has scored on enough inputs. One variant alone says nothing about the others."""
        enough = self._enough if Status.OK in self._statuses else ENOUGH_UNREAD_INPUTS
        return len(self._inputs) >= enough and len(self._variants) > 1 and not self._has_scored

    @property
    def note(self) -> str | None:
        """What to tell the user, with one run in full. None if something has scored, or nothing has run."""
        if self._has_scored or not self._first:
            return None
        (example, cell), cause = self._first, CHECK_THE_METRIC
        if cell.token_limit and cell.exchange and not without_thoughts(response_text(cell.exchange[1]) or ""):
            cause = (
                f"The model was still thinking at the token limit of {cell.token_limit}. {THINKING_ADVICE}"
            )
        elif cell.token_limit:
            cause = f"The first reply was cut off at the token limit of {cell.token_limit}. Raise max_tokens."
        elif cell.outcome.status is Status.BAD_FORMAT:
            cause = "The first reply is not in the format that the program expects."
        request, reply = input_text(inputs_of(example)), cell.reply
        if cell.exchange:
            request, reply = request_text(cell.exchange[0], "\n"), parts_text(cell.exchange[1].message)
        shown = {"Request": request, "Reply": reply, "Gold answer": as_text(example.labels())}
        if len(labels := example.labels().values()) == 1:
            shown["Gold answer"] = as_text(labels[0])
        lines = [f"{name}:\n{textwrap.indent(_shortened(text), '    ')}" for name, text in shown.items()]
        return "\n".join(
            [f"Nothing scored on {len(self._inputs)} inputs, under any variant. {cause}", *lines]
        )

    @property
    def _has_scored(self) -> bool:
        return not nothing_scores(tuple(self._scores))


def _shortened(text: str) -> str:
    """The end is kept, since that is where a request has its input and a reply its answer."""
    return text if len(text) <= SHOWN_CHARACTERS else "…" + text[-SHOWN_CHARACTERS:]
