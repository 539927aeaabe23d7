"""`aps compile`."""

import hashlib
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from aps_dspy.answers import extract_label
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import Reads, check_output, not_replaced
from aps_dspy.cli.data_flags import DataFlags, TaskFlags, is_task, load_training
from aps_dspy.cli.loading import own_program, saved_model
from aps_dspy.cli.model_flags import ModelFlags
from aps_dspy.cli.optimizer_flags import OptimizerFlags, method_named
from aps_dspy.cli.outputs import check_apart, keep_earlier
from aps_dspy.cli.terminal import Output, Switch, preview, say
from aps_dspy.data.sources import Source
from aps_dspy.program.selector import PromptSelector
from aps_dspy.program.state import SavedSelector
from aps_dspy.recipe import Recipe, SelectorFile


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

    Args:
        source: gsm8k, multiarith, aqua, synthetic; a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file; or a
            generative lm-eval task, by its name or its YAML file. With --max-loss or --budget, a file needs
            no answers: the model's own are the labels.
        output: The JSON file to write.
        overwrite: Replace the output even if it holds something else, such as a selector for other data.
        method: aps, paper, or a baseline's name as in `aps compare`.
        k: The most variants that may be asked for one input.
        seed: For sampling, clustering and folds.
        valset: A file of examples that the report is scored on.
    """
    try:
        train, harness = load_training(source, data, task, flags.instruction)
    except APSError as refusal:
        train, harness = _without_answers(source, data, flags, refusal), None
    if harness and valset:
        raise APSError("An lm-eval task scores only its own documents, so it takes no --valset.")
    student, validation = train.student, None
    if valset:
        like = {"student": student, "like": train.layout, "need_answers": bool(train.metric)}
        validation = data.load(valset, split="validation", **like).examples
    data_hash = _hash_of(source)
    earlier = _replaced_selector(output, [source, valset, flags.prompts], data_hash, overwrite)

    models = model.connect(bool(data.program), model.added(), flags.prompt_model)
    settings = flags.settings(models, output.stem)
    check_apart(output, run_dir := settings["run_dir"])
    settings |= {"metric": train.metric, "seed": seed}
    if not train.metric and train.layout.labels:
        settings["extractor"] = extract_label
    optimizer = method_named(method, settings | ({} if k is None else {"k": k}))
    with (models.beside_programs(student) if flags.add_program else models).context():
        preview(train)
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
        added_models={name: saved_model(spec) for name, spec in models.specs.items()},
        data=data_hash,
        division=harness.division if harness else None,
    ).model_dump(mode="json")
    if earlier and not _is_same(earlier, selector):
        keep_earlier(output)
    selector.save(output)
    print(selector.report)
    say(f"\nSaved {output}. {flags.kept_in(run_dir)}")


def _without_answers(source: str, data: DataFlags, flags: OptimizerFlags, refusal: APSError) -> Source:
    """A file's inputs, if it lacks only answers and the aim is to save. Otherwise `refusal` stands."""
    if data.metric or data.answer or is_task(source):
        raise refusal
    aims_to_save = flags.max_loss is not None or flags.budget is not None
    try:
        student = own_program(data.program)
        train = data.load(source, student=student, instruction=flags.instruction, need_answers=None)
    except APSError as other:
        raise (other if aims_to_save else refusal) from None
    if train.metric:
        raise refusal
    if not aims_to_save:
        raise APSError(f"{refusal} To learn the model's own answers instead, give --max-loss 0.05.")
    return train


def _hash_of(source: str) -> str:
    """Of a file's content, or of a benchmark's name."""
    content = Path(source).read_bytes() if Path(source).is_file() else source.encode()
    return hashlib.sha256(content).hexdigest()[:16]


def _replaced_selector(output: Path, reads: Reads, data_hash: str, overwrite: bool) -> SavedSelector | None:
    """The earlier selector for the same data, if there is one. Any other file is refused."""
    if output.suffix != ".json":
        raise APSError(f"--output must be a .json file, not {output}.")
    try:
        earlier = SelectorFile(output)
    except (APSError, OSError):
        earlier = None
    check_output(output, lambda path: earlier is not None, overwrite, reads)
    if overwrite or not earlier:
        return None
    if not earlier.saved.recipe:
        raise not_replaced(f"{output} was compiled in Python.")
    if earlier.recipe.data not in (None, data_hash):
        raise not_replaced(f"{output} was compiled on other data.")
    return earlier.saved


def _is_same(earlier: SavedSelector, selector: PromptSelector) -> bool:
    """Whether the compile learned the same again. Its report may differ, by the replies that it reused."""
    now = selector.selection
    return earlier.policy.model_dump() == now.require_policy().model_dump() and earlier.recipe == now.recipe
