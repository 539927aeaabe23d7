"""`aps compile`."""

import hashlib
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from aps_dspy.base.errors import APSError
from aps_dspy.cli.harness_source import TaskFlags
from aps_dspy.cli.methods import method_named
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.outputs import Output, Reads, check_apart, check_output, keep_earlier, refusal
from aps_dspy.cli.programs import beside_programs
from aps_dspy.cli.recipe import Recipe, SavedModel
from aps_dspy.cli.settings import OptimizerFlags
from aps_dspy.cli.source import DataFlags
from aps_dspy.cli.terminal import Switch, say
from aps_dspy.program.selector import PromptSelector
from aps_dspy.program.state import SavedSelector


def compile_command(
    source: str,
    /,
    *,
    output: Output = Path("selector.json"),
    overwrite: Switch = False,
    method: str = "aps",
    k: Annotated[int | None, Parameter(name=["-k", "--k"])] = None,
    seed: int = 0,
    valset: str | None = None,
    data: DataFlags = DataFlags(),
    task: TaskFlags = TaskFlags(),
    model: ModelFlags = ModelFlags(),
    flags: OptimizerFlags = OptimizerFlags(),
) -> None:
    """Compile a selector and save it.

    Parameters
    ----------
    source
        gsm8k, multiarith, aqua, synthetic; a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file; or a
        generative lm-eval task, by its name or its YAML file.
    output
        The JSON file to write.
    overwrite
        Replace the output even if it holds something else, such as a selector for other data.
    method
        aps, paper, or a baseline's name as in `aps compare`.
    k
        The most variants that may be asked for one input.
    seed
        For sampling, clustering and folds.
    valset
        A file of examples that the report is scored on.
    """
    harness = task.load(source, data, flags.instruction)
    if harness and valset:
        raise APSError("An lm-eval task scores only its own documents, so it takes no --valset.")
    train = harness.train if harness else data.load(source, "train", instruction=flags.instruction)
    student, validation = train.student, None
    if valset:
        validation = data.load(valset, "validation", student=student, like=train.layout).examples
    data_hash = _hash_of(source)
    earlier = _replaced_selector(output, [source, valset, flags.prompts], data_hash, overwrite)

    models = model.connect(bool(data.program), model.added(), flags.prompt_model)
    settings = flags.settings(models, output.stem)
    check_apart(output, run_dir := settings["run_dir"])
    settings |= {"metric": train.metric, "seed": seed}
    optimizer = method_named(method, settings | ({} if k is None else {"k": k}))
    with (beside_programs(models, student) if flags.add_program else models).context():
        say(train.preview())
        print(optimizer.estimate(student, trainset=train.examples, valset=validation), end="\n\n", flush=True)
        if flags.dry_run:
            return
        with flags.running_in(run_dir):
            selector = optimizer.compile(student, trainset=train.examples, valset=validation)

    selector.selection.recipe = Recipe(
        **train.layout.model_dump(),
        model=model.model or (None if data.program else models.main.model),
        needs_address=bool(model.api_base),
        temperature=model.temperature,
        max_tokens=model.max_tokens,
        reasoning_effort=model.reasoning_effort,
        adapter=model.adapter,
        added_models={name: SavedModel.of(spec) for name, spec in models.specs.items()},
        data=data_hash,
        division=harness.division if harness else None,
    ).model_dump(mode="json")
    if earlier and not _is_same(earlier, selector):
        keep_earlier(output)
    selector.save(output)
    print(selector.report)
    say(f"\nSaved {output}. {flags.kept_in(run_dir)}")


def _hash_of(source: str) -> str:
    """Of a file's content, or of a benchmark's name."""
    content = Path(source).read_bytes() if Path(source).is_file() else source.encode()
    return hashlib.sha256(content).hexdigest()[:16]


def _replaced_selector(output: Path, reads: Reads, data_hash: str, overwrite: bool) -> SavedSelector | None:
    """The earlier selector for the same data, if there is one. Any other file is refused."""
    if output.suffix != ".json":
        raise APSError(f"--output must be a .json file, not {output}.")
    try:
        earlier = SavedSelector.in_file(output)
    except (APSError, OSError):
        earlier = None
    check_output(output, reads, lambda path: bool(earlier and earlier.recipe), overwrite)
    if overwrite or not earlier:
        return None
    if Recipe.of(earlier, output).data not in (None, data_hash):
        raise refusal(f"{output} was compiled on other data.")
    return earlier


def _is_same(earlier: SavedSelector, selector: PromptSelector) -> bool:
    """Whether the compile learned the same again. Its report may differ, by the replies that it reused."""
    now = selector.selection
    return earlier.policy.model_dump() == now.require_policy().model_dump() and earlier.recipe == now.recipe
