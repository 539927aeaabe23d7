"""One progress bar for a whole compile or evaluation, with its stage, its total and its dollars."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tqdm.auto import tqdm

QUIET_SECONDS = 1  # Work that ends sooner shows no bar.
REFRESH_SECONDS = 0.5


@dataclass
class Progress:
    """What the bar shows. A thread of its own reads it, so the bar lives while a model loads.

    Attributes:
        status: Gives how much is done, and a remark such as the dollars so far.
    """

    stage: str
    total: int | None = None
    status: Callable[[], tuple[int, str]] = lambda: (0, "")


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def showing(progress: Progress, unit: str) -> Iterator[Progress]:
    """A bar for this block. Inside another block of this kind, it only names a stage of that one's bar."""
    if _current.get():
        with stage(progress.stage):
            yield progress
        return
    token, finished = _current.set(progress), threading.Event()
    painter = threading.Thread(target=_paint, args=(progress, unit, finished), daemon=True)
    painter.start()
    try:
        yield progress
    finally:
        _current.reset(token)
        finished.set()
        painter.join()


@contextmanager
def stage(name: str) -> Iterator[Progress]:
    """Inside the block the bar, if there is one, has this stage."""
    progress = _current.get() or Progress(name)
    before, progress.stage = progress.stage, name
    try:
        yield progress
    finally:
        progress.stage = before


def _paint(progress: Progress, unit: str, finished: threading.Event) -> None:
    if finished.wait(QUIET_SECONDS):
        return
    done, _ = progress.status()
    with tqdm(
        desc=progress.stage, total=progress.total, initial=done, unit=unit, leave=False, smoothing=0
    ) as bar:
        while True:
            bar.n, remark = progress.status()
            bar.total = progress.total and max(progress.total, bar.n)
            bar.set_description_str(progress.stage, refresh=False)
            bar.set_postfix_str(remark)
            if finished.wait(REFRESH_SECONDS):
                return
