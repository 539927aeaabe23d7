from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from aps_dspy.base.errors import APSError, require_count
from aps_dspy.cli.methods import method_named
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.settings import OptimizerFlags, Switch, say
from aps_dspy.cli.source import NAMED, DataFlags, fields_of, metric_named, plain_student
from aps_dspy.comparison import Comparison
from aps_dspy.optimizer.task import hold_out


def compare_command(
    source: str,
    /,
    *,
    methods: str = "original,fixed,aps",
    test: str | None = None,
    limit: int | None = None,
    seeds: int = 1,
    output: Annotated[Path, Parameter(alias="-o")] = Path("comparison"),
    ids_only: Switch = False,
    data: DataFlags = DataFlags(),
    model: ModelFlags = ModelFlags(),
    flags: OptimizerFlags = OptimizerFlags(),
) -> None:
    """Compare methods on one model and task.

    Parameters
    ----------
    source
        A benchmark, or a file of examples.
    methods
        Separated by commas: aps, paper, original, no-prompt, fixed, naive, ape, ape-voting, opro, auto-cot,
        random, fixed-voting, self-consistency, miprov2, gepa, or your own as module:name. aps@5 sets k.
    test
        A file of test examples. By default a benchmark's test split, or a third of your file.
    limit
        Use only this many test examples, from the top.
    seeds
        How many seeds to run each method under.
    output
        The folder for the tables, the JSON and the HTML report.
    ids_only
        Leave the data's text and the replies out of the results.
    """
    require_count("--seeds", seeds)
    require_count("--limit", 1 if limit is None else limit)
    program = data.own_program()
    trainset = data.read(source, "train", program).examples
    metric = data.metric_name(source, trainset)
    if test or source in NAMED:
        testset = data.read(test or source, "test", program).examples
        ids = [f"{Path(test or source).stem}-test-{number}" for number in range(len(testset))]
    else:
        places = hold_out(trainset, share=1 / 3)
        testset, ids = [trainset[i] for i in sorted(places)], [f"row-{i + 1}" for i in sorted(places)]
        trainset = [example for i, example in enumerate(trainset) if i not in places]
    testset, ids = testset[:limit], ids[:limit]
    if output.is_file():
        raise APSError(f"--output must be a folder, and {output} is a file.")
    student = program or plain_student(fields_of(trainset[0]), flags.instruction)
    with model.context(own_program=bool(program)):
        settings = flags.settings(metric_named(metric), model, output.resolve().name)
        run_dir, max_dollars = settings.pop("run_dir"), settings.pop("max_dollars", None)
        comparison = Comparison(
            methods={
                name: method_named(name, settings, lenient=True)
                for name in map(str.strip, methods.split(","))
            },
            metric=settings["metric"],
            seeds=range(seeds),
            run_dir=run_dir,
            max_dollars=max_dollars,
            progress=say,
        )
        say(f"{len(trainset):,} training and {len(testset):,} test examples, scored by the {metric} metric.")
        print(comparison.estimate(student, trainset=trainset, testset=testset), end="\n\n", flush=True)
        if flags.dry_run:
            return
        results = comparison.run(student, trainset=trainset, testset=testset, ids=ids)
    (results.without_text() if ids_only else results).write(output)
    print(results)
    say(f"\nWrote {output / 'report.html'} and the tables beside it. The replies are in {run_dir}.")
