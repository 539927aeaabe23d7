"""Where a command may write. Every check here comes before the first call.

A command never writes over a file that it reads. It writes over a file that it didn't make, or over earlier
work of another kind, only with --overwrite.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, check_writable, keep_copy
from aps_dspy.cli.terminal import say
from aps_dspy.optimizer import basis
from aps_dspy.outcomes import stored
from aps_dspy.spending import journal

Output = Annotated[Path, Parameter(alias="-o")]
Reads = Iterable[StrPath | None]

RUN_FILES = (journal.FILE_NAME, stored.FILE_NAME, basis.FILE_NAME)


def check_output(path: Path, reads: Reads, is_ours: Callable[[Path], bool], overwrite: bool) -> None:
    """`reads` names the command's inputs. Those that are no file, such as a benchmark, are passed over."""
    check_writable(path)
    if not path.exists():
        return
    if any(read and Path(read).exists() and path.samefile(read) for read in reads):
        raise APSError(f"{path} is a file that this command reads. Choose another --output.")
    if not overwrite and path.stat().st_size and not is_ours(path):
        raise refusal(f"{path} exists, and this command did not write it.")


def check_apart(path: Path, run_dir: StrPath) -> None:
    """The run folder may not exist yet, so `check_output` can't tell that the two would collide."""
    target, folder = path.resolve(), Path(run_dir).resolve()
    if folder.is_relative_to(target) or (target.parent == folder and target.name in RUN_FILES):
        raise APSError(f"The run folder needs {path} for itself. Choose another --output.")


def refusal(reason: str) -> APSError:
    return APSError(f"{reason} Choose another --output, or give --overwrite to replace it.")


def keep_earlier(path: Path) -> None:
    say(f"The earlier {path} is kept as {keep_copy(path)}.")
