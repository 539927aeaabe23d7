"""`aps paper`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from aps_dspy.base.errors import APSError, TooFewCalls, require_count
from aps_dspy.base.storage import check_output, write_text
from aps_dspy.base.tables import Table, markdown_text
from aps_dspy.cli.data_flags import DataFlags, TaskFlags, load_splits
from aps_dspy.cli.model_flags import ModelFlags
from aps_dspy.cli.optimizer_flags import RunFlags
from aps_dspy.cli.outputs import ResultsFolder, keep_earlier
from aps_dspy.cli.terminal import Output, Switch, say
from aps_dspy.comparison import DataSet, Grid
from aps_dspy.comparison.grid import PreparedGrid
from aps_dspy.comparison.paper import (
    ROWS,
    SIZES,
    TABLES,
    Experiment,
    Scale,
    beside_published,
    departures_from_paper,
    methods_for,
    trains_transformer,
)
from aps_dspy.data.sources import Split

FILE_NAME = "paper.md"
HEADING = "# The paper's tables\n"


def paper_command(
    *benchmarks: str,
    tables: str = "6",
    methods: str = "",
    limit: int | None = None,
    seeds: int = 1,
    output: Output = Path("paper"),
    overwrite: Switch = False,
    ids_only: Switch = False,
    scale: Annotated[Scale, Parameter(name="*", group="Scale")] = Scale(),
    model: ModelFlags = ModelFlags(),
    flags: Annotated[RunFlags, Parameter(name="*", group="Run")] = RunFlags(),
) -> None:
    """Run the paper's tables on your model, beside the published scores.

    Args:
        benchmarks: Some of gsm8k, multiarith and aqua. All by default.
        tables: Separated by commas: 6 compares the methods. The ablations are 2 (voting), 3 (clustering) and
            4 (more prompts and clusters).
        methods: Your own rows for Table 6, separated by commas: no-prompt, fixed, naive, auto-cot, opro, ape,
            ape-voting, paper, paper@1 (with no vote), and aps and aps@5 (APS with its default settings).
        limit: Use only this many test examples of each benchmark, from the top.
        seeds: How many seeds to run each method under.
        output: The folder for the tables, the JSON and the HTML reports.
        overwrite: Replace what is in that folder, even results for other data.
        ids_only: Leave the data's text and the replies out of the results.
    """
    require_count("--seeds", seeds)
    if model.add_model:
        raise APSError("The paper's methods use one model. To compare several, use aps compare.")
    experiments = _experiments(tables, methods)
    rows = list(dict.fromkeys(method for experiment in experiments for method in experiment.methods))
    names = _chosen(",".join(benchmarks or SIZES), SIZES, "benchmark")
    splits = load_splits({name: name for name in names}, (), limit, DataFlags(), TaskFlags(), "")
    models, run_dir = model.connect(own_program=False, others={}), flags.folder(output.resolve().name)
    grid = Grid(
        data={name: _data_set(name, split, rows, scale) for name, split in splits.items()},
        seeds=range(seeds),
        run_dir=run_dir,
        max_dollars=flags.max_dollars,
        prices=models.prices,
        progress=say,
    )

    folder = ResultsFolder(output, overwrite)
    departures = departures_from_paper(scale, grid.data, models.main, models.adapter)
    with models.context(), flags.running_in(run_dir):
        prepared = _prepared(grid)
        folder.check_grid((), {names: splits[names[0]] for names in prepared.comparisons})
        check_output(
            output / FILE_NAME, lambda path: path.read_bytes().startswith(HEADING.encode()), overwrite
        )
        print(prepared.estimate, "Rows share many replies, so the bill will be lower.", sep="\n", end="\n\n")
        print(departures, flush=True)
        if any(map(trains_transformer, grid.data[names[0]].methods.values())):
            say("The transformer trains for over a day without a GPU. --evaluator linear takes seconds.")
        if flags.dry_run:
            return
        results = prepared.run()
        results = results.without_text() if ids_only else results
        folder.write_grid(results)
        made = {each.title: beside_published(results, each.methods) for each in experiments}
        _write_page(output / FILE_NAME, departures, made, overwrite)
    print(*(f"\n{title}\n\n{table}" for title, table in made.items()), sep="\n")
    say(f"\nWrote {output / FILE_NAME}, and a report on each benchmark beside it. {flags.kept_in(run_dir)}")


def _experiments(tables: str, methods: str) -> list[Experiment]:
    experiments = {number: TABLES[number] for number in _chosen(tables, TABLES, "table")}
    if methods:
        if "6" not in experiments:
            raise APSError("--methods names the rows of Table 6. Add 6 to --tables.")
        experiments["6"] = TABLES["6"]._replace(methods=_chosen(methods, ROWS, "method"))
    return list(experiments.values())


def _chosen(text: str, known: Collection[str], kind: str) -> list[str]:
    """The names in a list with commas, once each."""
    names = [name.strip().lower() for name in text.split(",") if name.strip()] or [text]
    if unknown := [name for name in names if name not in known]:
        raise APSError(f"The paper has no {kind} {unknown[0]!r}. Choose from: {', '.join(known)}.")
    return list(dict.fromkeys(names))


def _data_set(benchmark: str, split: Split, rows: Collection[str], scale: Scale) -> DataSet:
    assert split.source.metric
    if scale.clusters > len(split.train):
        raise APSError(
            f"{benchmark} has {len(split.train):,} training examples, too few for so many clusters."
        )
    methods = methods_for(benchmark, split.source.metric, scale)
    return DataSet(
        student=split.source.student,
        trainset=split.train,
        testset=split.test.values(),
        ids=list(split.test),
        metric=split.source.metric,
        methods={ROWS[row].title: methods[row] for row in rows},
    )


def _prepared(grid: Grid) -> PreparedGrid:
    try:
        return grid.prepare()
    except TooFewCalls as error:
        flags = "--clusters, --prompts-per-cluster or --inputs-per-cluster"
        raise APSError(f"{error} The scale sets that cap, so raise {flags}.") from None


def _write_page(path: Path, departures: str, tables: Mapping[str, Table], overwrite: bool) -> None:
    sections = [f"## {title}\n\n{table.markdown()}" for title, table in tables.items()]
    text = "\n".join([HEADING, f"{markdown_text(departures)}\n", *sections])
    if path.exists() and not overwrite and path.read_bytes() != text.encode():
        keep_earlier(path)
    write_text(path, text)
