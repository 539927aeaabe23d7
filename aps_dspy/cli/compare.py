"""`aps compare`."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.cli.data_flags import DataFlags, TaskFlags, load_splits
from aps_dspy.cli.loading import program_at
from aps_dspy.cli.model_flags import ModelFlags, Models, named_models
from aps_dspy.cli.optimizer_flags import OptimizerFlags, method_named
from aps_dspy.cli.outputs import ResultsFolder
from aps_dspy.cli.terminal import Output, Repeated, Switch, preview, say
from aps_dspy.comparison import DataSet, Grid, GridResults
from aps_dspy.comparison.comparison import PreparedComparison
from aps_dspy.comparison.grid import PreparedGrid
from aps_dspy.recipe import SelectorFile
from aps_dspy.variants.student import Function, output_names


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

    Args:
        source: A benchmark, a file of examples, or a generative lm-eval task, by its name or its YAML file.
        more_sources: With these, the result is a table of methods by sources.
        methods: Separated by commas: aps, paper, original, no-prompt, fixed, naive, ape, ape-voting, opro,
            auto-cot, random, fixed-voting, self-consistency, nearest-examples, nearest-answer, knn, miprov2,
            gepa, or your own as module:name. aps@5 sets k.
        compiled: A row for a program that is compiled already, as NAME=selector.json or NAME=module:name.
            Repeat it for more. If it is for only one of the sources, add ,source=SOURCE.
        grid_model: Another model to run the whole comparison on, written as for --add-model. Repeat it for
            more.
        test: A file of test examples, one for each source. By default a benchmark's or task's test split, or
            a third of your file.
        limit: Use only this many test examples, from the top.
        seeds: How many seeds to run each method under.
        output: The folder for the tables, the JSON and the HTML report.
        overwrite: Replace what is in that folder, even results for other data.
        ids_only: Leave the data's text and the replies out of the results.
    """
    require_count("--seeds", seeds)
    sources = _named_sources([source, *more_sources])
    splits = load_splits(sources, test, limit, data, task, flags.instruction)
    compiled_rows = list(map(CompiledRow.parse, compiled))
    for row in compiled_rows:
        if row.source not in (None, *sources, *sources.values()):
            raise APSError(f"--compiled {row.name} is for {row.source}, which is not one of the sources.")
    models, grid_models = _connect(model, grid_model, bool(data.program), flags.prompt_model)
    reads = [*sources.values(), *test, flags.prompts, *(row.target for row in compiled_rows)]

    settings = flags.settings(models, output.resolve().name)
    run_dir, max_dollars = settings.pop("run_dir"), settings.pop("max_dollars", None)
    shared = {"seeds": range(seeds), "run_dir": run_dir, "max_dollars": max_dollars, "prices": models.prices}
    data_sets = {}
    for name, split in splits.items():
        student, metric = split.source.student, split.source.metric
        assert metric  # A source that has no answers was refused.
        rows: dict[str, Any] = {
            method: method_named(method, settings | {"metric": metric}, for_comparison=True)
            for method in filter(None, map(str.strip, methods.split(",")))
        }
        own_rows = [row for row in compiled_rows if row.source in (None, name, sources[name])]
        for row in own_rows:
            if row.name in rows:
                raise APSError(
                    f"Two rows are named {row.name}. Name each, as in --compiled ours={row.target}."
                )
            rows[row.name] = row.load(student, bool(data.program), model.adapter, settings)
        data_sets[name] = DataSet(
            student=student,
            trainset=split.train,
            testset=split.test.values(),
            ids=list(split.test),
            metric=metric,
            methods=rows,
            adapter=(models.beside_programs(student) if flags.add_program or own_rows else models).adapter,
        )

    folder = ResultsFolder(output, overwrite)
    prepared: PreparedGrid | PreparedComparison
    with models.context(), flags.running_in(run_dir):
        for name, split in splits.items():
            with dspy.context(adapter=data_sets[name].adapter):
                preview(split.source)
            say(f"{len(split.train):,} training and {len(split.test):,} test examples.")
        if more_sources or grid_model:
            prepared = Grid(data=data_sets, models=grid_models or None, progress=say, **shared).prepare()
            folder.check_grid(reads, {names: splits[names[0]] for names in prepared.comparisons})
        else:  # A grid of one needs no table above it, and no folders below.
            (name,) = sources
            prepared = data_sets[name].prepare({}, progress=say, **shared)
            folder.check(reads, splits[name])
        print(prepared.estimate, end="\n\n", flush=True)
        if flags.dry_run:
            return
        with redirect_stdout(sys.stderr):  # DSPy's optimizers print their progress.
            results = prepared.run()
        kept = results.without_text() if ids_only else results
        if isinstance(kept, GridResults):
            folder.write_grid(kept)
            wrote = f"the table to {output}, and a report on each comparison into the folders there"
        else:
            wrote = f"{folder.write(kept) / 'report.html'} and the tables beside it"
    print(results)
    say(f"\nWrote {wrote}. {flags.kept_in(run_dir)}")


class CompiledRow(NamedTuple):
    """`target` is a selector's file, or module:name. With no `source`, the row is tested on every source."""

    name: str
    target: str
    source: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `NAME=TARGET,source=SOURCE`. Without `NAME=`, it is named as the file or the object is."""
        row, _, source = text.partition(",source=")
        name, _, target = row.rpartition("=")
        own_name = Path(target).stem if _is_file(target) else target.rpartition(":")[2]
        return cls(name.strip() or own_name, target, source or None)

    def load(
        self, student: dspy.Module, is_own_student: bool, adapter: str | None, settings: Mapping[str, Any]
    ) -> dspy.Module:
        """A selector runs on the comparison's model, and gets from the flags what its file can't hold."""
        if not _is_file(self.target):
            program = program_at(self.target, "--compiled")
            return program if isinstance(program, dspy.Module) else Function(program, output_names(student))
        file = SelectorFile(self.target)
        saved, is_plain = file.saved, bool(file.recipe.fields)
        models, programs = settings.get("models", {}), settings.get("programs", {})
        missing = [] if is_plain or is_own_student else ["--program module:name"]
        missing += [f"--add-model {name}=MODEL" for name in saved.models if name not in models]
        missing += [f"--add-program {name}=module:name" for name in saved.programs if name not in programs]
        # Its prompts were chosen for one layout of the request.
        needed = file.recipe.adapter or ("plain" if is_plain else None)
        if needed and needed != (adapter or (None if is_own_student else "plain")):
            missing.append(f"--adapter {needed}")
        if missing:
            raise APSError(f"To test {file.path} as it was compiled, give {' '.join(missing)}.")
        return file.load(
            None if is_plain else student,
            {name: models[name] for name in saved.models},
            {name: programs[name] for name in saved.programs},
        )


def _is_file(target: str) -> bool:
    return target.endswith(".json") or ":" not in target


def _named_sources(sources: Sequence[str]) -> dict[str, str]:
    """A file goes by its name without folder or ending, where that tells it from the others."""
    if repeated := [source for source in sources if sources.count(source) > 1]:
        raise APSError(f"{repeated[0]} is given twice.")
    stems = [Path(source).stem for source in sources]
    return {
        stem if stems.count(stem) == 1 else source: source
        for source, stem in zip(sources, stems, strict=True)
    }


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
