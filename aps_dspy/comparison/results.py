"""A finished comparison, and the files that it is written to."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, check_writable, write_text
from aps_dspy.comparison import tables
from aps_dspy.comparison.findings import Findings
from aps_dspy.comparison.records import Item, Trial

LEFT_OUT = "(left out)"
JSON_FILE = "results.json"
QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")  # As a variant's name quotes its prompt.
# Each other file, and a text that is always in it. That tells it from a user's own file of the same name.
MARKS = {
    "results.md": "Adjusted p is Holm's",
    "results.tex": "compile calls",
    "results.csv": "compile_calls",
    "items.csv": '"method","seed","id"',
    "report.html": "<title>Comparison of prompt methods</title>",
}


class Results(Findings):
    """What `Comparison.run` returns. Print it for the verdict and the tables.

    `summaries` has each method's score and cost, and `differences` a paired test for every two methods.
    `trials` holds every outcome and reply. Repeated and near-duplicate test inputs count once.

    Example:
        results.write("comparison")
        again = Results.load("comparison/results.json")
        print(again.leader.method, again.leader.score)
    """

    FILES: ClassVar[tuple[str, ...]] = (JSON_FILE, *MARKS)

    def without_text(self) -> Self:
        """For publishing: only ids name the items. Replies, answers and prompts go, as any may quote them."""
        items = [Item(id=item.id, group=group) for item, group in zip(self.items, self.groups, strict=True)]
        kept = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_validate(kept | {"items": items, "trials": list(map(_without_text, self.trials))})

    @classmethod
    def check_folder(cls, folder: StrPath, overwrite: bool = False) -> None:
        """Raise `APSError` if `write` would. Call it before a comparison, so that no call is wasted."""
        check_files(folder, cls.FILES, cls.wrote, overwrite)

    def write(self, folder: StrPath, overwrite: bool = False) -> None:
        """Write the `FILES` into `folder`: the data as JSON, the tables in three formats, and a web page.

        They replace earlier results. Any other file of the same name is refused, unless `overwrite` is set.
        """
        from aps_dspy.comparison.page import page  # matplotlib is slow to import.

        self.check_folder(folder, overwrite)
        self.save(Path(folder) / JSON_FILE)
        files = {
            "results.md": tables.markdown(self),
            "results.tex": tables.latex(self),
            "results.csv": tables.summary_csv(self),
            "items.csv": tables.items_csv(self),
            "report.html": page(self),
        }
        for name, text in files.items():
            write_text(Path(folder) / name, text)

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """Whether `path`, which has one of the names in `FILES`, was written by `write`."""
        if path.name == JSON_FILE:
            return cls.is_in(path)
        return cls.is_in(path.with_name(JSON_FILE)) and MARKS[path.name].encode() in path.read_bytes()

    def __str__(self) -> str:
        return tables.terminal(self)

    __repr__ = __str__


def check_files(
    folder: StrPath, names: Iterable[str], is_ours: Callable[[Path], bool], overwrite: bool
) -> None:
    """Refuse a file that can't be written, and without `overwrite` one that is the user's own."""
    for name in names:
        path = Path(folder) / name
        check_writable(path)
        if path.exists() and not overwrite and not is_ours(path):
            raise APSError(f"{path} is not a file that APS wrote. Move it, or choose another folder.")


def first_line(note: str) -> str:
    """A note says what happened in its first line. Any others show a request or a reply."""
    return note.partition("\n")[0]


def _without_text(trial: Trial) -> Trial:
    return trial.model_copy(
        update={
            "replies": [],
            "prompts": [],
            "notes": [QUOTED.sub(LEFT_OUT, first_line(note)) for note in trial.notes],
            "outcomes": [replace(outcome, answer=outcome.answer and LEFT_OUT) for outcome in trial.outcomes],
            "heat_map": trial.heat_map and trial.heat_map.model_copy(update={"examples": []}),
        }
    )
