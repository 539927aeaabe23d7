"""The run folder's journal: every paid reply, appended as it arrives.

A rerun runs the program again and takes each reply from here. Entries are keyed by the request itself,
so a change to the model, program or data can't be answered with a stale one.
"""

import json
import threading
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

from dspy.lm15 import Response
from filelock import FileLock, Timeout

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, check_format, write_text
from aps_dspy.dspy_internals import response_from_dict, response_to_dict
from aps_dspy.spending.ledger import Charge

FORMAT, VERSION = "aps-journal", 1


class Journal:
    """Holds the folder against other processes until it is closed."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._writing = threading.Lock()
        self._holding = FileLock(self.folder / "lock", blocking=False, thread_local=False)
        try:
            self._holding.acquire()
        except Timeout:
            raise APSError(f"Another run is using {folder}. Wait for it, or choose another folder.") from None
        try:
            path = self.folder / "journal.jsonl"
            self._entries = _read(path)
            self._file = path.open("ab", buffering=0)
        except BaseException:
            self._holding.release()
            raise

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    def put(self, key: str, value: Any) -> None:
        # The newline comes first, so that a line torn by a crash or a full disk can't swallow the next.
        line = b"\n" + json.dumps([key, value], separators=(",", ":")).encode()
        with self._writing:
            while line:
                line = line[self._file.write(line) :]
            self._entries[key] = value

    def get_reply(self, key: str) -> tuple[Response, Charge] | None:
        entry = self.get(key)
        return entry and (response_from_dict(entry["response"]), Charge(*entry["charge"]))

    def put_reply(self, key: str, response: Response, charge: Charge) -> None:
        self.put(key, {"response": response_to_dict(response), "charge": list(charge)})

    def close(self) -> None:
        self._file.close()
        self._holding.release()


def journal_in(run_dir: StrPath | None) -> AbstractContextManager[Journal | None]:
    return nullcontext() if run_dir is None else closing(Journal(run_dir))


def _read(path: Path) -> dict[str, Any]:
    if not path.exists() or not path.stat().st_size:
        write_text(path, json.dumps({"format": FORMAT, "version": VERSION}))
    with path.open("rb") as file:
        check_format(_parsed(file.readline()), FORMAT, VERSION, path)
        return {line[0]: line[1] for line in map(_parsed, file) if isinstance(line, list) and len(line) == 2}


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None  # A torn line: its call is made again.
