"""Questions for the user, with advice that has been tried.

A reader that can't decide raises a `Question` with the ways that might settle it. `answered` reads the file
again in each way, and the refusal names only those that work. So no reader needs to know what a later one
will make of its advice.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from aps_dspy.base.errors import APSError

T = TypeVar("T")

MOST_WAYS = 6
MOST_FOLLOW_UPS = 2  # For a way that leads to another question.


class Way:
    """Flags, by their names without dashes, and when to give them, as in "if each is right"."""

    def __init__(self, when: str = "", **flags: Any) -> None:
        self.when, self.flags = when, flags

    def then(self, other: "Way") -> "Way":
        return Way(" and ".join(filter(None, [self.when, other.when])), **self.flags, **other.flags)

    def __str__(self) -> str:
        """Ready to paste into a shell."""
        words = []
        for name, value in self.flags.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                values = value if isinstance(value, tuple) else [value]
                words += [f"--{flag} {shlex.quote(one)}" for one in values]
        return " ".join([*words, self.when]).strip()


class Question(APSError):
    """The message is the cause alone, since the ways are still to be tried."""

    def __init__(self, cause: str, ways: Iterable[Way] = ()) -> None:
        super().__init__(cause)
        self.ways = list(ways)


def placed(place: str, error: Exception) -> Question:
    """The error, told where it happened."""
    return Question(f"{place}: {error}", getattr(error, "ways", ()))


def answered(read: Callable[..., T]) -> T:
    """What `read` returns. It takes flags, as keywords, in place of the user's."""
    try:
        return read()
    except Question as error:
        question = error
    obstacles: list[str] = []
    ways = (found for way in question.ways for found in _completed(way, read, obstacles))
    if advice := ", or ".join(map(str, islice(ways, MOST_WAYS))):
        raise APSError(f"{question} Give {advice}.")
    further = [obstacle for obstacle in obstacles if obstacle != str(question)]
    raise APSError(f"{question} Read another way: {further[0]}" if further else str(question))


def _completed(way: Way, read: Callable[..., Any], obstacles: list[str]) -> Iterator[Way]:
    """The way if it works, or the way with answers to the questions that it leads to."""
    try:
        read(**way.flags)
    except APSError as error:
        obstacles.append(str(error))
        follow_ups = [other for other in getattr(error, "ways", ()) if not other.flags.keys() & way.flags]
    else:
        yield way
        return
    longer = (found for other in follow_ups for found in _completed(way.then(other), read, obstacles))
    yield from islice(longer, MOST_FOLLOW_UPS)
