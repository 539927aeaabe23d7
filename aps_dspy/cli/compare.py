"""`aps compare`."""

import random
from pathlib import Path
from typing import NamedTuple

import dspy

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.cli.harness_source import TaskFlags
from aps_dspy.cli.methods import method_named
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.outputs import Output
from aps_dspy.cli.programs import beside_programs
from aps_dspy.cli.results_folder import ResultsFolder
from aps_dspy.cli.settings import OptimizerFlags
from aps_dspy.cli.source import NAMED, DataFlags, Source
from aps_dspy.cli.terminal import Switch, say
from aps_dspy.comparison import Comparison
from aps_dspy.inputs.near_duplicates import duplicate_groups
from aps_dspy.inputs.text import input_id, input_text, inputs_of

HELD_OUT_SHARE = 1 / 3


class Split(NamedTuple):
    """The test examples are keyed by the ids that they have in the results."""

    train: list[dspy.Example]
    test: dict[str, dspy.Example]


def compare_command(
    source: str,
    /,
    *,
    methods: str = "original,fixed,aps",
    test: str | None = None,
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
    """Compare methods on one task.

    Parameters
    ----------
    source
        A benchmark, a file of examples, or a generative lm-eval task, by its name or its YAML file.
    methods
        Separated by commas: aps, paper, original, no-prompt, fixed, naive, ape, ape-voting, opro, auto-cot,
        random, fixed-voting, self-consistency, nearest-examples, nearest-answer, knn, miprov2, gepa, or your
        own as module:name. aps@5 sets k.
    test
        A file of test examples. By default a benchmark's or task's test split, or a third of your file.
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
    harness = task.load(source, data, flags.instruction)
    if harness and test:
        raise APSError("An lm-eval task scores only its own documents, so it takes no --test.")
    given = harness.train if harness else data.load(source, "train", instruction=flags.instruction)
    split = Split(given.examples, harness.test(limit)) if harness else _split(given, test, data)
    student, ids, testset = given.student, list(split.test)[:limit], list(split.test.values())[:limit]
    folder = ResultsFolder(output, overwrite)
    folder.check([source, test, flags.prompts], split.train, len(testset))

    models = model.connect(bool(data.program), model.added(), flags.prompt_model)
    settings = flags.settings(models, output.resolve().name)
    settings["metric"] = given.metric
    run_dir, max_dollars = settings.pop("run_dir"), settings.pop("max_dollars", None)
    comparison = Comparison(
        methods={name: method_named(name, settings, for_comparison=True) for name in _names(methods)},
        metric=settings["metric"],
        seeds=range(seeds),
        run_dir=run_dir,
        max_dollars=max_dollars,
        progress=say,
    )
    with (beside_programs(models, student) if flags.add_program else models).context():
        say(given.preview())
        say(f"{len(split.train):,} training and {len(testset):,} test examples.")
        print(comparison.estimate(student, trainset=split.train, testset=testset), end="\n\n", flush=True)
        if flags.dry_run:
            return
        results = comparison.run(student, trainset=split.train, testset=testset, ids=ids)
    written = folder.write(results.without_text() if ids_only else results)
    print(results)
    say(f"\nWrote {written / 'report.html'} and the tables beside it. The replies are in {run_dir}.")


def _names(methods: str) -> list[str]:
    return [name.strip() for name in methods.split(",") if name.strip()]


def _split(given: Source, test: str | None, data: DataFlags) -> Split:
    if not test and given.name not in NAMED:
        return _hold_out(given)
    name = test or given.name
    examples = data.load(name, "test", student=given.student, like=given.layout).examples
    return Split(given.examples, {f"{Path(name).stem}-test-{i}": e for i, e in enumerate(examples)})


def _hold_out(given: Source) -> Split:
    """A fixed random share of a file is for testing. Near duplicates stay on one side."""
    texts = [input_text(inputs_of(example)) for example in given.examples]
    groups = duplicate_groups(texts, list(map(input_id, given.examples))).tolist()
    count = len(set(groups))
    tested = set(random.Random(0).sample(range(count), round(HELD_OUT_SHARE * count)))
    rows = list(zip(given.examples, given.row_numbers, groups, strict=True))
    return Split(
        train=[example for example, _, group in rows if group not in tested],
        test={f"row-{number}": example for example, number, group in rows if group in tested},
    )
