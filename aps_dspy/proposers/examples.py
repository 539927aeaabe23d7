"""Training examples as demos: with their gold outputs, or as the program's own successful runs."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple, get_args

import dspy
from pydantic import BaseModel, JsonValue
from pydantic_core import PydanticSerializationError, to_jsonable_python

from aps_dspy.inputs.clusters import cluster, cluster_count
from aps_dspy.inputs.view import InputView, input_id, inputs_of, labels_of, outputs_of
from aps_dspy.labelling.cell import Cell
from aps_dspy.outcomes.outcome import Status, worst_score
from aps_dspy.proposers.task import one_answer, spread_over_labels
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.context_window import MAX_DEMO_CHARACTERS
from aps_dspy.variants.demo_pool import Demo, DemoPool
from aps_dspy.variants.predictor import prompted
from aps_dspy.variants.variant import Demos, Variant

MAX_DEMOS = 10_000
MAX_POOL_CHARACTERS = 10_000_000
MIN_DEMOS = 2  # With one, the input that it came from would be scored with none.
SUCCESS = 0.9  # A run is shown only if it scored this share of the way from the worst run to the best.


Steps = dict[str, dict[str, Any]]


class Demonstration(NamedTuple):
    """An example, and the fields that each predictor would be shown for it."""

    example: dspy.Example
    steps: dict[str, dict[str, JsonValue]]
    renamed: Mapping[str, str]  # The example's names for fields that the predictor names otherwise.


def with_labels(
    student: dspy.Module,
    examples: Sequence[dspy.Example],
    partly: bool = False,
    unshown: Collection[str] = (),
) -> list[Demonstration]:
    """The examples as they are, for a student of one predictor whose outputs they all give.

    `partly` accepts examples that lack some outputs, such as the reasoning. `unshown` ones may always lack.
    """
    predictors = student.named_predictors()
    if len(predictors) != 1 or not prompted(student):
        return []
    name, signature = predictors[0][0], predictors[0][1].signature
    needed = set() if partly else signature.output_fields.keys() - set(unshown)

    def steps(example: dspy.Example) -> Steps | None:
        inputs, outputs = _given_inputs(example, signature), _gold_outputs(example, signature)
        return {name: inputs | outputs} if inputs and outputs and outputs.keys() >= needed else None

    return _within_limits(student, ((example, steps(example)) for example in examples))


def why_no_labels(student: dspy.Module, examples: Sequence[dspy.Example]) -> str | None:
    """What keeps `with_labels` from showing these examples, if anything does."""
    if with_labels(student, examples, partly=True):
        return None
    if len(student.predictors()) != 1:
        return f"the program has {len(student.predictors())} predictors"
    signature = student.predictors()[0].signature
    if not any(_given_inputs(example, signature) for example in examples):
        own, given = ", ".join(signature.input_fields), ", ".join(inputs_of(examples[0]))
        return f"the predictor's inputs are named {own}, and the examples' {given}"
    if not any(_gold_outputs(example, signature) for example in examples):
        return (
            f"the examples have no answer under the predictor's names, {', '.join(signature.output_fields)}"
        )
    return "too few examples can be stored: they must be text or JSON, and fit in a request"


def shows_working(bindings: Bindings, examples: Sequence[dspy.Example], model: str | None = None) -> bool:
    """False if a run would show the model just what a gold example does, since it reasons natively."""
    student, lms = bindings.student, bindings.lms_of(Variant(model=model))
    unshown = _native_fields(student.predictors()[0], lms[0]) if len(lms) == 1 else []
    return not (unshown and with_labels(student, examples, unshown=unshown))


def from_runs(
    student: dspy.Module,
    program: dspy.Module,
    examples: Sequence[dspy.Example],
    cells: Sequence[Sequence[Cell]],
    gold: Callable[[dspy.Example], str] | None = None,
) -> list[Demonstration]:
    """Each example's best run of `program`, where it succeeded. That is the student or its teacher.

    Where the `gold` answers are shown too, a run adds something only if it says more than they do. It must
    not have seen any either: it might quote one, and later be shown to that very input.
    """
    scores = [cell.outcome.score for row in cells for cell in row if cell.outcome.score is not None]
    worst = worst_score(cell.outcome for row in cells for cell in row)
    enough = worst + SUCCESS * (max(scores, default=worst) - worst)

    def steps(example: dspy.Example, row: Sequence[Cell]) -> Steps | None:
        whole = [cell for cell in row if cell.outcome.status is Status.OK and not cell.variant.program]
        if gold:
            unaided = [cell for cell in whole if not cell.variant.demos]
            whole = [cell for cell in unaided if _length(cell.reply) > _length(gold(example))]
        best = max(whole, key=lambda cell: cell.outcome.score or 0, default=None)
        if best is None or (best.outcome.score or 0) <= worst or (best.outcome.score or 0) < enough:
            return None
        traced = _traced_steps(best.trace, program.aps_id, prompted(student), inputs_of(example))
        return None if _lacks_working(traced, student, example) else traced

    return _within_limits(student, zip(examples, map(steps, examples, cells), strict=False))


def pool_of(
    demonstrations: Sequence[Demonstration], view: InputView, encoder: str, clusters: int, seed: int
) -> DemoPool:
    """Each cluster's demos come most central first, spread over the labels, so its first are a fair set."""
    texts = [view.text(inputs_of(shown.example)) for shown in demonstrations]
    demos, ordered_texts = [], []
    for number, members in enumerate(cluster(texts, cluster_count(clusters, texts), encoder, seed)):
        for i in spread_over_labels(members, [str(demonstrations[i].example.labels()) for i in members]):
            demos.append(
                Demo(
                    input_id=input_id(demonstrations[i].example),
                    steps=demonstrations[i].steps,
                    cluster=number,
                )
            )
            ordered_texts.append(texts[i])
    first = demonstrations[0]
    return DemoPool.of(demos, ordered_texts, encoder).with_matching(
        inputs_of(first.example), view, first.renamed
    )


def with_more_labels(bindings: Bindings, examples: Sequence[dspy.Example]) -> Bindings:
    """With `examples` in the pool of gold examples, if there is one.

    Each joins the end of its nearest demo's cluster, so the fixed sets stay as they are.
    """
    if not ((pool := bindings.demos.get("labels")) and examples):
        return bindings
    if not (added := with_labels(bindings.student, examples, partly=True)[: MAX_DEMOS - len(pool.demos)]):
        return bindings
    texts = [bindings.view.text(inputs_of(shown.example)) for shown in added]
    demos = [
        Demo(input_id=input_id(example), steps=steps, cluster=pool.choose(Demos(count=1), text)[0].cluster)
        for (example, steps, _), text in zip(added, texts, strict=True)
    ]
    return bindings.with_demos("labels", pool + DemoPool.of(demos, texts, pool.encoder))


def _renamed(example: dspy.Example, signature: Any) -> dict[str, str]:
    """The example's name for each field that the signature names otherwise, where only one can be meant."""
    inputs, labels, renamed = inputs_of(example), labels_of(example), {}
    spare = [name for name in inputs if name not in signature.input_fields]
    unfilled = [name for name in signature.input_fields if name not in inputs]
    if len(spare) == len(unfilled) == 1 and not _is_media(signature.input_fields[unfilled[0]].annotation):
        renamed[unfilled[0]] = spare[0]
    if len(labels) == 1 and not labels.keys() & signature.output_fields.keys():
        renamed[list(signature.output_fields)[-1]] = next(iter(labels))
    return renamed


def _is_media(annotation: Any) -> bool:
    """An input of another name is then only where the program gets it from, as a path is."""
    is_own_type = isinstance(annotation, type) and issubclass(annotation, dspy.Type | dspy.History)
    return is_own_type or any(map(_is_media, get_args(annotation)))


def _given_inputs(example: dspy.Example, signature: Any) -> dict[str, Any]:
    """The example's inputs, under the signature's names. There are none unless they are just its inputs."""
    names = {given: own for own, given in _renamed(example, signature).items()}
    inputs = {names.get(name, name): value for name, value in inputs_of(example).items()}
    return inputs if inputs.keys() == signature.input_fields.keys() else {}


def _gold_outputs(example: dspy.Example, signature: Any) -> dict[str, Any]:
    """The example's labels, under the names of the signature's outputs."""
    names, fields = (
        {given: own for own, given in _renamed(example, signature).items()},
        signature.output_fields,
    )
    labels = {names.get(name, name): value for name, value in labels_of(example).items()}
    answers = {n: one_answer(labels[n], field.annotation) for n, field in fields.items() if n in labels}
    # None is an answer where the type allows it, and so is an empty field beside one that is filled.
    answers = {
        n: gold
        for n, gold in answers.items()
        if gold is not None or NoneType in get_args(fields[n].annotation)
    }
    return answers if any(str(gold).strip() for gold in answers.values()) else {}


def _traced_steps(
    trace: Sequence[Any], program_id: str, names: Sequence[str], given: Mapping[str, Any]
) -> Steps:
    """The first call of each predictor in `names`, in a run of the program on the inputs `given`."""
    steps: Steps = {}
    for predictor, inputs, outputs in trace:
        role = getattr(predictor, "aps_roles", {}).get(program_id)
        if role and role.name in names:
            thoughts = _reasoning_fields(predictor.signature)
            # An agent's tools are in every request, and its history is still empty at the first step.
            shown = {n: value for n, value in inputs.items() if n in given or not _is_agent_state(value)}
            # Native reasoning may come back with no text.
            fields = shown | {n: v for n, v in outputs.items() if v is not None or n not in thoughts}
            steps.setdefault(role.name, {n: fields[n] for n in predictor.signature.fields if n in fields})
    return steps


def _lacks_working(steps: Steps, student: dspy.Module, example: dspy.Example) -> bool:
    """Whether a program that reasons wrote only what the gold example has, as when it reasoned natively."""
    (name, predictor), *others = student.named_predictors()
    signature = predictor.signature
    if others or not _reasoning_fields(signature) or not _given_inputs(example, signature):
        return False
    written = steps.get(name, {}).keys() & signature.output_fields.keys()
    return (
        written.isdisjoint(_reasoning_fields(signature))
        and written <= _gold_outputs(example, signature).keys()
    )


def _length(text: str) -> int:
    """In letters and digits, since a full stop is no working, and not every script has spaces."""
    return sum(map(str.isalnum, text))


def _is_agent_state(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dspy.History | dspy.Tool) for item in items)


def _within_limits(
    student: dspy.Module, found: Iterable[tuple[dspy.Example, Steps | None]]
) -> list[Demonstration]:
    """The first examples that can be stored, as many as a selector's file may hold."""
    kept: list[Demonstration] = []
    characters, predictors = 0, student.predictors()
    for example, steps in found:
        plain = dict(_plain_steps(steps or {}))
        if plain:
            characters += len(json.dumps(plain, ensure_ascii=False))
            if len(kept) == MAX_DEMOS or characters > MAX_POOL_CHARACTERS:
                break
            renamed = _renamed(example, predictors[0].signature) if len(predictors) == 1 else {}
            kept.append(Demonstration(example, plain, renamed))
    return kept if len(kept) >= MIN_DEMOS else []


def _plain_steps(steps: Steps) -> Iterator[tuple[str, dict[str, JsonValue]]]:
    """The steps that JSON can hold and a request has room for."""
    for name, fields in steps.items():
        try:
            plain = as_json(fields)
        except (PydanticSerializationError, TypeError):
            continue
        if len(str(plain)) <= MAX_DEMO_CHARACTERS:
            yield name, plain


def as_json(value: Any) -> Any:
    """`value` as JSON holds it. The adapters show that as they would the value itself."""
    if isinstance(value, dspy.ToolCalls):
        return {"tool_calls": [{"name": call.name, "args": as_json(call.args)} for call in value.tool_calls]}
    if isinstance(value, dspy.Reasoning | dspy.Code):
        return str(value)
    if isinstance(value, dspy.Type | dspy.History):
        raise TypeError("Media, tools and conversations are not stored.")
    if isinstance(value, dspy.Example):
        return as_json(outputs_of(value))
    if isinstance(value, Mapping | BaseModel):
        return {str(name): as_json(item) for name, item in dict(value).items()}
    return list(map(as_json, value)) if isinstance(value, list | tuple) else to_jsonable_python(value)


def _reasoning_fields(signature: Any) -> list[str]:
    return [name for name, field in signature.output_fields.items() if field.annotation is dspy.Reasoning]


def _native_fields(predictor: dspy.Predict, lm: dspy.BaseLM | None) -> list[str]:
    """The outputs that no demo shows to `lm`. Where it reasons natively, DSPy takes the reasoning out."""
    adapter, signature = dspy.settings.adapter or dspy.XMLAdapter(), predictor.signature
    if lm is None or dspy.Reasoning not in getattr(adapter, "native_response_types", ()):
        return []
    for name in _reasoning_fields(signature):
        signature = dspy.Reasoning.adapt_to_native_lm_feature(signature, name, lm, dict(predictor.config))
    return [name for name in predictor.signature.output_fields if name not in signature.output_fields]
