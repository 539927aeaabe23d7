"""Versioned JSON files, and writing that never leaves half a file or destroys the user's own."""

import hashlib
import itertools
import json
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from aps_dspy.base.errors import APSError

StrPath = str | os.PathLike[str]
Reads = Collection[StrPath | None]
Migration = Callable[[dict[str, Any]], dict[str, Any]]


class Versioned(BaseModel):
    """A stored value. Its JSON starts with the format's name and version.

    To change a format, add a function to `MIGRATIONS` that turns the JSON of the last version into the new.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")
    FORMAT: ClassVar[str]
    MIGRATIONS: ClassVar[Sequence[Migration]] = ()  # The first takes version 1 to version 2.

    @classmethod
    def version(cls) -> int:
        return len(cls.MIGRATIONS) + 1

    def to_json(self) -> dict[str, Any]:
        return {"format": self.FORMAT, "version": self.version(), **self.model_dump(mode="json")}

    @classmethod
    def from_json(cls, stored: Any, source: object = "The file") -> Self:
        check_format(stored, cls.FORMAT, cls.version(), source)
        content = {name: value for name, value in stored.items() if name not in ("format", "version")}
        try:
            for migrate in cls.MIGRATIONS[stored["version"] - 1 :]:
                content = migrate(deepcopy(content))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise APSError(f"{source} is damaged: {error!r}.") from None
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "its content"
            raise APSError(f"{source} is damaged at {where}: {first['msg']}.") from None

    def save(self, path: StrPath) -> None:
        write_text(path, json.dumps(self.to_json(), separators=(",", ":")) + "\n")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        return cls.from_json(read_json(path), path)

    @classmethod
    def is_in(cls, path: StrPath) -> bool:
        """Whether `path` is a file of this format, of any version. That tells ours from a user's own."""
        try:
            stored = read_json(path)
        except (APSError, OSError):
            return False
        return isinstance(stored, dict) and stored.get("format") == cls.FORMAT

    @classmethod
    def check_replaceable(cls, path: StrPath) -> None:
        """Refuse a path that can't be written, or that holds anything but a file of this format."""
        check_output(path, cls.is_in)


class Exported(Versioned):
    """A stored value that is written into a folder, as JSON with tables and pages beside it.

    `FILES` has each file's name, and a column heading that every release has written into it. A file is ours
    if it has that heading and lies beside our JSON.
    """

    JSON_FILE: ClassVar[str]
    FILES: ClassVar[Mapping[str, str]]

    @classmethod
    def check_folder(cls, folder: StrPath, overwrite: bool = False, reads: Reads = ()) -> None:
        """Raise `APSError` if the `FILES` can't be written. Call it first, so that no call is wasted."""

        def is_ours(path: Path) -> bool:
            has_heading = cls.FILES[path.name].encode() in path.read_bytes()
            return has_heading and cls.is_in(path.with_name(cls.JSON_FILE))

        for name in cls.FILES:
            check_output(Path(folder) / name, is_ours, overwrite, reads)

    def write_files(self, folder: StrPath, overwrite: bool = False) -> None:
        """The `FILES` replace earlier ones. A user's own file is refused, unless `overwrite` is set."""
        self.check_folder(folder, overwrite)
        self.save(Path(folder) / self.JSON_FILE)
        for name, text in self._exports().items():
            write_text(Path(folder) / name, text)

    def _exports(self) -> dict[str, str]:
        """The text of each file but the JSON."""
        raise NotImplementedError


def check_format(stored: Any, name: str, version: int, source: object) -> None:
    if not isinstance(stored, Mapping) or stored.get("format") != name:
        raise APSError(f"{source} is not in the {name} format, or is damaged.")
    if type(stored.get("version")) is not int or not 1 <= stored["version"] <= version:
        raise APSError(
            f"{source} has format version {stored.get('version')!r} and this release reads up to "
            f"{version}. If a newer release wrote it, upgrade aps-dspy."
        )


def read_json(path: StrPath) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise APSError(f"{path} is damaged or is not JSON: {error}.") from None


def write_text(path: StrPath, text: str) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the old one whole.

    The new file has the permissions and the group of the old one.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".aps-{uuid.uuid4().hex}")
    try:
        # A private file's text must not be open to others even while it is written.
        draft.touch(mode=0o600 if target.exists() else 0o666, exist_ok=False)
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    old = source.stat()
    if old.st_gid != target.stat().st_gid:
        with suppress(PermissionError):  # Only a member of a group can give a file to it.
            shutil.chown(target, group=old.st_gid)
    target.chmod(stat.S_IMODE(old.st_mode))


def check_output(
    path: StrPath, is_ours: Callable[[Path], bool], overwrite: bool | None = None, reads: Reads = ()
) -> None:
    """The one guard before a file is replaced: it must be empty or ours, unless the user said `overwrite`.

    `overwrite` is None where the user has no way to say so. `reads` names the command's inputs, which are
    never replaced. Those that are no file, such as a benchmark, are passed over.
    """
    check_writable(path := Path(path))
    if not path.exists():
        return
    if any(read and Path(read).exists() and path.samefile(read) for read in reads):
        raise APSError(f"{path} is a file that this command reads. Choose another output.")
    if overwrite or not path.stat().st_size or is_ours(path):
        return
    reason = f"{path} is not a file that APS wrote."
    raise (
        APSError(f"{reason} Move it, or choose another place.") if overwrite is None else not_replaced(reason)
    )


def not_replaced(reason: str) -> APSError:
    """The refusal of an output that only `overwrite` may replace."""
    return APSError(f"{reason} Choose another output, or overwrite it (--overwrite).")


def check_writable(path: StrPath) -> None:
    """Refuse a path that `write_text` would fail on, so that nothing is paid for first. It leaves nothing."""
    try:
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise APSError(f"{path} can't be written: it is a folder or a device.")
        if target.exists() and not os.access(target, os.W_OK):
            raise APSError(f"{path} can't be written: it is read-only.")
        folder = next(parent for parent in target.parents if parent.exists())
        with tempfile.TemporaryDirectory(dir=folder, prefix=".aps-") as scratch:
            trial = Path(scratch, target.relative_to(folder))
            trial.parent.mkdir(parents=True, exist_ok=True)
            trial.touch()
    except OSError as error:
        raise APSError(f"{path} can't be written: {error.strerror}.") from None


def keep_copy(path: StrPath) -> Path:
    """Copy a file that is about to be replaced to the first free name of `NAME.1.EXT`, `NAME.2.EXT`..."""
    source = Path(path)
    names = (source.with_stem(f"{source.stem}.{number}") for number in itertools.count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    copy.touch(mode=0o600, exist_ok=False)
    shutil.copy2(source, copy)
    return copy


def digest(*parts: Any) -> str:
    """A name for some values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_stable).encode()).hexdigest()[:32]


def _stable(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
