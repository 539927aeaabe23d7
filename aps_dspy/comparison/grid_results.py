"""A finished grid, and the files that it is written to."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, field_serializer, field_validator

from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, Versioned, write_text
from aps_dspy.base.values import Frozen
from aps_dspy.comparison.grid_scores import score_lines
from aps_dspy.comparison.grid_table import COST_HEADER, Table
from aps_dspy.comparison.places import Place
from aps_dspy.comparison.results import Results, check_files, first_line

JSON_FILE = "grid.json"
# Most compiles make these notes, which would bury the others. Each comparison's own report has them.
ROUTINE_NOTES = ("Dropped as hopeless", "Left out of selection", "The selector's file", "It kept the best")


class Entry(Frozen):
    """One comparison of a grid. It is stored with its own format and version, and migrates by itself."""

    data: str
    model: str
    results: Results

    @field_serializer("results")
    def _stored(self, results: Results) -> dict[str, Any]:
        return results.to_json()

    @field_validator("results", mode="before")
    @classmethod
    def _loaded(cls, stored: Any) -> Results:
        return stored if isinstance(stored, Results) else Results.from_json(stored, "A comparison")


class GridResults(Versioned):
    """What `Grid.run` returns. Print it for the table of methods by data sets.

    Example:
        print(results.table().latex())
        print(results["gsm8k", "mini"].verdict)  # One comparison, with every pair of methods and every item.
        results.write("paper")
        again = GridResults.load("paper/grid.json")
    """

    FORMAT: ClassVar[str] = "aps-grid"
    FILES: ClassVar[tuple[str, ...]] = (JSON_FILE, "table.md", "table.tex", "table.csv")

    entries: list[Entry] = Field(min_length=1)

    @classmethod
    def of(cls, comparisons: Mapping[tuple[str, str], Results] | Mapping[Place, Results]) -> Self:
        """From finished comparisons, each under the names of its data set and its model."""
        return cls(entries=[Entry(data=d, model=m, results=found) for (d, m), found in comparisons.items()])

    @cached_property
    def comparisons(self) -> dict[Place, Results]:
        """The `Results` of each data set on each model."""
        return {Place(entry.data, entry.model): entry.results for entry in self.entries}

    def __getitem__(self, names: str | tuple[str, str]) -> Results:
        """One comparison, by its data set and its model. With one model, the data set is enough."""
        found = [results for place, results in self.comparisons.items() if names in (place, place.data)]
        if len(found) != 1:
            raise KeyError(f"{names!r} is not one of {[tuple(place) for place in self.comparisons]}")
        return found[0]

    def table(self, methods: Sequence[str] | None = None) -> Table:
        """Methods by data sets. `methods` picks rows and puts them in order."""
        known = list(
            dict.fromkeys(name for results in self.comparisons.values() for name in results.by_method)
        )
        chosen = known if methods is None else list(dict.fromkeys(methods))
        if not chosen or not set(chosen) <= set(known):
            raise APSError(f"methods must be a list of some of: {', '.join(known)}.")
        return Table(score_lines(self.comparisons, chosen), self._caveats(chosen))

    def without_text(self) -> Self:
        """For publishing: `Results.without_text` of each comparison."""
        return self.of({place: results.without_text() for place, results in self.comparisons.items()})

    @classmethod
    def check_folder(cls, folder: StrPath, overwrite: bool = False) -> None:
        """Raise `APSError` if the `FILES` can't be written. Call it before anything is spent."""
        check_files(folder, cls.FILES, cls.wrote, overwrite)

    def write(self, folder: StrPath, overwrite: bool = False) -> None:
        """Write the `FILES` into `folder`, and each comparison's own into `folder`/DATA/MODEL.

        They replace earlier results. Any other file of the same name is refused, unless `overwrite` is set.
        """
        for place in self.comparisons:
            Results.check_folder(Path(folder) / place.folder, overwrite)
        self.write_tables(folder, overwrite)
        for place, results in self.comparisons.items():
            results.write(Path(folder) / place.folder, overwrite)

    def write_tables(self, folder: StrPath, overwrite: bool = False) -> None:
        """Write only the `FILES`: all the data as JSON, and the table in three formats."""
        self.check_folder(folder, overwrite)
        self.save(Path(folder) / JSON_FILE)
        table = self.table()
        texts = {"table.md": table.markdown(), "table.tex": table.latex(), "table.csv": table.csv()}
        for name, text in texts.items():
            write_text(Path(folder) / name, text)

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """Whether `path`, which has one of the names in `FILES`, was written by `write`."""
        is_beside_ours = cls.is_in(path.with_name(JSON_FILE))
        return is_beside_ours and (path.name == JSON_FILE or COST_HEADER.encode() in path.read_bytes())

    def __str__(self) -> str:
        return str(self.table())

    __repr__ = __str__

    def _caveats(self, methods: Sequence[str]) -> list[str]:
        """One line for each comparison, and one for each remark on a row, however often it was made."""
        lines = []
        remarks: dict[str, list[Place]] = {}
        for place, results in self.comparisons.items():
            facts = [f"{results.distinct_inputs:,} distinct test inputs"]
            if results.overlap:
                facts.append(f"{results.overlap} test items are also in the training set")
            if failed := sum(summary.failed for summary in results.summaries if summary.method in methods):
                facts.append(f"{failed} failed requests are left out (run again to fill them in)")
            lines.append(" ".join([f"{place}: {'; '.join(facts)}.", *results.notes]))
            trials = (trial for trial in results.trials if trial.method in methods)
            notes = [
                (t.method, note) for t in trials for note in t.notes if not note.startswith(ROUTINE_NOTES)
            ]
            for remark in dict.fromkeys(f"{method}: {first_line(note)}" for method, note in notes):
                remarks.setdefault(remark, []).append(place)
        for remark, places in remarks.items():
            is_everywhere = len(places) == len(self.comparisons)
            lines.append(remark if is_everywhere else f"{remark} ({', '.join(map(str, places))})")
        return lines
