from pathlib import Path
from typing import Annotated

import dspy
from cyclopts import Parameter

from aps_dspy.base.errors import APSError
from aps_dspy.cli.methods import method_named
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.recipe import Recipe
from aps_dspy.cli.settings import OptimizerFlags, say
from aps_dspy.cli.source import METRICS, DataFlags, fields_of, metric_named, plain_student


def compile_command(
    source: str,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")] = Path("selector.json"),
    method: str = "aps",
    k: Annotated[int | None, Parameter(name=["-k", "--k"])] = None,
    seed: int = 0,
    valset: str | None = None,
    data: DataFlags = DataFlags(),
    model: ModelFlags = ModelFlags(),
    flags: OptimizerFlags = OptimizerFlags(),
) -> None:
    """Compile a selector and save it.

    Parameters
    ----------
    source
        gsm8k, multiarith, aqua, synthetic, or a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file.
    output
        The JSON file to write.
    method
        aps, paper, or a baseline's name as in `aps compare`.
    k
        The most prompts that may vote on one input.
    seed
        For sampling, clustering and folds.
    valset
        A file of examples that the report is scored on.
    """
    if output.suffix != ".json" or output.is_dir() or output.resolve() == Path(source).resolve():
        raise APSError(f"--output must be a .json file other than the data, not {output}.")
    program = data.own_program()
    trainset, columns = data.read(source, "train", program)
    validation = data.read(valset, "validation", program).examples if valset else None
    metric = data.metric_name(source, trainset)
    student = program or plain_student(fields_of(trainset[0]), flags.instruction)
    with model.context(own_program=bool(program)):
        settings = flags.settings(metric_named(metric), model, output.stem)
        optimizer = method_named(method, settings | {"seed": seed} | ({} if k is None else {"k": k}))
        say(f"{len(trainset):,} training examples, scored by the {metric} metric.")
        print(optimizer.estimate(student, trainset=trainset, valset=validation), end="\n\n", flush=True)
        if flags.dry_run:
            return
        selector = optimizer.compile(student, trainset=trainset, valset=validation)
        selector.selection.recipe = Recipe(
            model=model.model or (None if program else dspy.settings.lm.model),
            needs_address=bool(model.api_base),
            temperature=model.temperature,
            max_tokens=model.max_tokens,
            adapter=model.adapter,
            fields=() if program else tuple(fields_of(trainset[0])),
            input_columns=columns.inputs,
            answer_column=columns.answer,
            metric=metric if metric in METRICS else None,
        ).model_dump(mode="json")
    selector.save(output)
    print(selector.report)
    say(f"\nSaved {output}. The replies are in {settings['run_dir']}.")
