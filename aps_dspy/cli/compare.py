"""`aps compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.cli.compiled_rows import CompiledRow, Given, load_row, rows_by_source
from aps_dspy.cli.grid_folder import GridFolder
from aps_dspy.cli.harness_source import TaskFlags
from aps_dspy.cli.methods import method_named
from aps_dspy.cli.model import ModelFlags, Models, named_models
from aps_dspy.cli.outputs import Output
from aps_dspy.cli.programs import beside_programs
from aps_dspy.cli.results_folder import ResultsFolder
from aps_dspy.cli.settings import OptimizerFlags
from aps_dspy.cli.source import DataFlags
from aps_dspy.cli.splits import Split, load_splits
from aps_dspy.cli.terminal import Repeated, Switch, say
from aps_dspy.comparison import Comparison, DataSet, Grid


def compare_command(
    source: str,
    /,
    *more_sources: str,
    methods: str = "original,fixed,aps",
    compiled: Repeated = (),
    grid_model: Repeated = (),
    test: Repeated = (),
    limit: int | None = None,
    seeds: int = 1,
    output: Output = Path("comparison"),
    overwrite: Switch = False,
    ids_only: Switch = False,
    data: DataFlags = DataFlags(),
    task: TaskFlags = TaskFlags(),
    model: ModelFlags = ModelFlags(),
    flags: OptimizerFlags = OptimizerFlags(),
) -> None:
    """Compare methods on one task, or on several tasks and models.

    Parameters
    ----------
    source
        A benchmark, a file of examples, or a generative lm-eval task, by its name or its YAML file.
    more_sources
        With these, the result is a table of methods by sources.
    methods
        Separated by commas: aps, paper, original, no-prompt, fixed, naive, ape, ape-voting, opro, auto-cot,
        random, fixed-voting, self-consistency, nearest-examples, nearest-answer, knn, miprov2, gepa, or your
        own as module:name. aps@5 sets k.
    compiled
        A row for a program that is compiled already, as NAME=selector.json or NAME=module:name. Repeat it for
        more. If it is for only one of the sources, add ,source=SOURCE.
    grid_model
        Another model to run the whole comparison on, written as for --add-model. Repeat it for more.
    test
        A file of test examples, one for each source. By default a benchmark's or task's test split, or a
        third of your file.
    limit
        Use only this many test examples, from the top.
    seeds
        How many seeds to run each method under.
    output
        The folder for the tables, the JSON and the HTML report.
    overwrite
        Replace what is in that folder, even results for other data.
    ids_only
        Leave the data's text and the replies out of the results.
    """
    require_count("--seeds", seeds)
    require_count("--limit", 1 if limit is None else limit)
    sources = [source, *more_sources]
    splits = load_splits(sources, test, limit, data, task, flags.instruction)
    compiled_rows = rows_by_source(compiled, dict(zip(splits, sources, strict=True)))
    models, grid_models = _connect(model, grid_model, bool(data.program), flags.prompt_model)
    reads = [*sources, *test, flags.prompts, *(CompiledRow.parse(text).target for text in compiled)]

    settings = flags.settings(models, output.resolve().name)
    run_dir, max_dollars = settings.pop("run_dir"), settings.pop("max_dollars", None)
    shared = {"seeds": range(seeds), "run_dir": run_dir, "max_dollars": max_dollars, "prices": models.prices}
    data_sets = {}
    for name, split in splits.items():
        student, metric = split.source.student, split.source.metric
        assert metric  # A source that has no answers was refused.
        given = Given(student, bool(data.program), model.adapter, models.added, settings.get("programs", {}))
        has_programs = flags.add_program or compiled_rows[name]
        data_sets[name] = DataSet(
            student=student,
            trainset=split.train,
            testset=split.test.values(),
            ids=list(split.test),
            metric=metric,
            methods=_rows(methods, settings | {"metric": metric}, compiled_rows[name], given),
            adapter=(beside_programs(models, student) if has_programs else models).adapter,
        )

    with models.context(), flags.running_in(run_dir):
        for name, split in splits.items():
            _preview(split, data_sets[name].adapter)
        if more_sources or grid_model:
            grid = Grid(data=data_sets, models=grid_models or None, progress=say, **shared)
            grid_folder = GridFolder(output, overwrite, {place: splits[place.data] for place in grid.places})
            grid_folder.check(reads)
            wrote = _run_grid(grid, grid_folder, flags.dry_run, ids_only)
        else:
            (split,), (only,) = splits.values(), data_sets.values()
            folder = ResultsFolder(output, overwrite)
            folder.check(reads, split.train, len(split.test))
            comparison = Comparison(methods=only.methods, metric=only.metric, progress=say, **shared)
            wrote = _run_one(comparison, only, folder, flags.dry_run, ids_only)
    if wrote:
        say(f"\nWrote {wrote}. {flags.kept_in(run_dir)}")


def _connect(
    flags: ModelFlags, grid_flags: Sequence[str], own_program: bool, prompt_model: str | None
) -> tuple[Models, dict[str, dspy.BaseLM]]:
    """The command's models, and those that were named for a grid, which no method may choose among."""
    added = flags.added()
    for_grid = named_models(grid_flags, "--grid-model", taken=added)
    models = flags.connect(own_program, added | for_grid, prompt_model)
    lms = {name: models.added[name] for name in for_grid}
    if flags.model in lms:
        raise APSError(f"Two models are named {flags.model}. Name the second, as in --grid-model big=MODEL.")
    if flags.model:
        lms = {flags.model: models.main} | lms
    elif lms and flags.price:
        raise APSError("--price is for --model. Give a --grid-model its own, as in big=MODEL,price=0.5/2.")
    return replace(models, added={name: models.added[name] for name in added}), lms


def _rows(
    methods: str, settings: dict[str, Any], compiled: Sequence[CompiledRow], given: Given
) -> Mapping[str, Any]:
    names = [name.strip() for name in methods.split(",") if name.strip()]
    rows: dict[str, Any] = {name: method_named(name, settings, for_comparison=True) for name in names}
    for row in compiled:
        if row.name in rows:
            raise APSError(f"Two rows are named {row.name}. Name each, as in --compiled ours={row.target}.")
        rows[row.name] = load_row(row, given)
    return rows


def _preview(split: Split, adapter: dspy.Adapter | None) -> None:
    with dspy.context(adapter=adapter):
        say(split.source.preview())
    say(f"{len(split.train):,} training and {len(split.test):,} test examples.")


def _run_one(
    comparison: Comparison, data: DataSet, folder: ResultsFolder, dry_run: bool, ids_only: bool
) -> str | None:
    """Returns what it wrote, in words."""
    with dspy.context(adapter=data.adapter):
        prepared = comparison.prepare(
            data.student, trainset=data.trainset, testset=data.testset, ids=data.ids
        )
        print(prepared.estimate, end="\n\n", flush=True)
        if dry_run:
            return None
        results = prepared.run()
    written = folder.write(results.without_text() if ids_only else results)
    print(results)
    return f"{written / 'report.html'} and the tables beside it"


def _run_grid(grid: Grid, folder: GridFolder, dry_run: bool, ids_only: bool) -> str | None:
    """Returns what it wrote, in words."""
    prepared = grid.prepare()
    print(prepared.estimate, end="\n\n", flush=True)
    if dry_run:
        return None
    results = prepared.run()
    folder.write(results.without_text() if ids_only else results)
    print(results)
    return f"the table to {folder.path}, and a report on each comparison into the folders there"
