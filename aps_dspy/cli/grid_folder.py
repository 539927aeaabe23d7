"""The folder that `aps compare` writes for several sources or models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aps_dspy.base.errors import APSError
from aps_dspy.cli.outputs import Reads, check_output, keep_earlier
from aps_dspy.cli.results_folder import ResultsFolder, failed_requests
from aps_dspy.cli.splits import Split
from aps_dspy.comparison import GridResults, Results
from aps_dspy.comparison.grid_results import JSON_FILE
from aps_dspy.comparison.places import Place


class GridFolder:
    """The table, above a `ResultsFolder` for each comparison. An earlier grid that differs is never lost."""

    def __init__(self, path: Path, overwrite: bool, splits: Mapping[Place, Split]) -> None:
        self.path, self.overwrite, self.splits = path, overwrite, splits
        self.folders = {place: ResultsFolder(path / place.folder, overwrite) for place in splits}
        self.earlier: GridResults | None = None

    def check(self, reads: Reads) -> None:
        if self.path.is_file():
            raise APSError(f"--output must be a folder, and {self.path} is a file.")
        reads = list(reads)
        for name in GridResults.FILES:
            check_output(self.path / name, reads, GridResults.wrote, self.overwrite)
        for place, split in self.splits.items():
            self.folders[place].check(reads, split.train, len(split.test))
        if not self.overwrite and GridResults.is_in(self.path / JSON_FILE):
            self.earlier = GridResults.load(self.path / JSON_FILE)

    def write(self, results: GridResults) -> None:
        if self.earlier and not _supersedes(results, self.earlier):
            keep_earlier(self.path / JSON_FILE)  # Every other file can be written again from it.
        results.write_tables(self.path, overwrite=True)
        for place, comparison in results.comparisons.items():
            self.folders[place].write(comparison)


def _supersedes(new: GridResults, earlier: GridResults) -> bool:
    """Whether it has each of the earlier comparisons again, with no more failed requests."""
    for place, before in earlier.comparisons.items():
        now = new.comparisons.get(place)
        if now is None or _asked(now) != _asked(before) or failed_requests(now) > failed_requests(before):
            return False
    return True


def _asked(results: Results) -> dict[str, Any]:
    return results.model_dump(mode="json", include={"settings", "items"})
