"""The run folder's journal: every paid reply and tool result, appended as it arrives.

A rerun runs the program again and takes each reply from here. The file is JSON Lines: a header, and then
`[key, value]` pairs, of which the last for a key stands. A run that finishes adds the pair
`["finished", keys]`, which lists the entries that were only there to resume it.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, check_format, write_text

FORMAT, VERSION = "aps-journal", 2
FILE_NAME = "journal.jsonl"
FINISHED = "finished"


class Journal:
    """A map from keys to JSON values that survives a crash. It holds its folder against other processes.

    Attributes:
        afresh: Whether replies only serve to resume an interrupted run. Tool results always do.
        interrupted: Set it if the run ends without an error but has work left, so that the next resumes it.
    """

    def __init__(self, folder: StrPath, afresh: bool = False) -> None:
        self.folder = Path(folder)
        self.afresh = afresh
        self.interrupted = False
        self._entries: dict[str, Any] = {}
        self._finished: set[str] = set()
        self._for_resuming: set[str] = set()
        self._writing = threading.Lock()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._holding = FileLock(self.folder / "journal.lock", blocking=False, thread_local=False)
        try:
            self._holding.acquire()
        except Timeout:
            raise APSError(f"Another run is using {folder}. Wait for it, or choose another folder.") from None
        try:
            path = self.folder / FILE_NAME
            for key, value in _read(path):
                self._take_in(key, value)
            self._file = path.open("ab", buffering=0)
        except BaseException:
            self._holding.release()
            raise

    def get(self, key: str, only_to_resume: bool = False) -> Any:
        """None if there is no entry. `only_to_resume` passes over one whose run has finished."""
        if only_to_resume:
            self._for_resuming.add(key)
            if key in self._finished:
                return None
        return self._entries.get(key)

    @property
    def has_reusable_entries(self) -> bool:
        return bool(self._entries.keys() - self._finished if self.afresh else self._entries)

    def put(self, key: str, value: Any) -> None:
        line = _line(key, value).encode()
        with self._writing:
            while line:
                line = line[self._file.write(line) :]
            self._take_in(key, value)

    def finish(self) -> None:
        if keys := (self._for_resuming & self._entries.keys()) - self._finished:
            self.put(FINISHED, sorted(keys))

    def finish_all(self) -> None:
        """Count every entry as that of a finished run, whichever run put it there."""
        self._for_resuming.update(self._entries)
        self.finish()

    def close(self) -> None:
        self._file.close()
        self._holding.release()

    def _take_in(self, key: str, value: Any) -> None:
        if key != FINISHED:
            self._entries[key] = value
            self._finished.discard(key)
        elif isinstance(value, list):
            self._finished.update(map(str, value))


@dataclass
class _WholeRun:
    root: Path
    afresh: bool
    folders: set[Path] = field(default_factory=set)
    interrupted: bool = False


_whole_run: ContextVar[_WholeRun | None] = ContextVar("whole_run", default=None)


@contextmanager
def as_one_run(root: StrPath, afresh: bool) -> Iterator[None]:
    """All runs of this block in `root`, or below it, share their replies, and finish only together.

    With `afresh`, the replies of an earlier block only serve to resume it.
    """
    token = _whole_run.set(whole := _WholeRun(Path(root).resolve(), afresh))
    try:
        yield
    finally:
        _whole_run.reset(token)
    if not whole.interrupted:
        for folder in whole.folders:
            with closing(Journal(folder)) as journal:
                journal.finish_all()


@contextmanager
def journal_in(run_dir: StrPath | None, afresh: bool = False) -> Iterator[Journal | None]:
    """The folder's journal for the length of one run, which has finished if the block raises nothing."""
    if run_dir is None:
        yield None
        return
    whole = _whole_run.get()
    if whole and not Path(run_dir).resolve().is_relative_to(whole.root):
        whole = None  # The user's program or metric has a run folder of its own.
    with closing(Journal(run_dir, whole.afresh if whole else afresh)) as journal:
        yield journal
        if whole:
            whole.folders.add(journal.folder)
            whole.interrupted |= journal.interrupted
        elif not journal.interrupted:
            journal.finish()


def timestamp(moment: datetime) -> str:
    """A time that people can read, and that sorts as text."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _read(path: Path) -> list[list[Any]]:
    header = json.dumps({"format": FORMAT, "version": VERSION})
    if not path.exists() or not path.stat().st_size:
        write_text(path, header)
    with path.open("rb") as file:
        check_format(stored := _parsed(file.readline()), FORMAT, VERSION, path)
        pairs = [pair for pair in map(_parsed, file) if _is_pair(pair)]
    if stored["version"] == 1:
        pairs = _from_version_1(pairs, path)
        write_text(path, header + "".join(_line(*pair) for pair in pairs))
    return pairs


def _from_version_1(pairs: list[list[Any]], path: Path) -> list[list[Any]]:
    """Version 1 noted neither when a reply came nor whether its run finished."""
    received = timestamp(datetime.fromtimestamp(path.stat().st_mtime, UTC))
    compile_finished = path.with_name("outcomes.json").exists()
    finished = []
    for key, value in pairs:
        if is_reply := isinstance(value, dict) and "response" in value:
            value["received"] = received
        if is_reply or compile_finished:
            finished.append(key)
    return [*pairs, [FINISHED, finished]]


def _line(key: str, value: Any) -> str:
    # The newline comes first, so that a line torn by a crash or a full disk can't swallow the next.
    return "\n" + json.dumps([key, value], separators=(",", ":"))


def _is_pair(line: Any) -> bool:
    return isinstance(line, list) and len(line) == 2 and isinstance(line[0], str)


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None  # A torn line: its call is made again.
