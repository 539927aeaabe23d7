"""From the data flags to examples, a metric and a student."""

import pkgutil
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import dspy
from cyclopts import Parameter

from aps_dspy.answers import choice_match, extract_choice, number_match, text_match
from aps_dspy.base.errors import APSError
from aps_dspy.data import BENCHMARKS, Columns, load_benchmark, synthetic_examples, synthetic_match
from aps_dspy.data.files import read_examples
from aps_dspy.labelling.cell import Metric
from aps_dspy.student.signatures import input_names, signatures

METRICS: dict[str, Metric] = {
    "number": number_match,
    "choice": choice_match,
    "text": text_match,
    "synthetic": synthetic_match,
}
NAMED = (*BENCHMARKS, "synthetic")

# Leading zeros mark a code, such as 007, which is not the number 7.
NUMERIC = re.compile(
    r"(?:.*####\s*)?[-−]?[$€£]?(?!0\d)(?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+|/\d+)?%?", re.DOTALL
)


class Data(NamedTuple):
    examples: list[dspy.Example]
    columns: Columns


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataFlags:
    input: Annotated[tuple[str, ...], Parameter(negative=())] = ()
    """A column of the file to give the model. Repeat it for more, the question first."""
    answer: str | None = None
    """The column with the right answers."""
    encoding: str = "utf-8"
    """Of a text file that has no byte order mark."""
    metric: str | None = None
    """number, choice, text, or your own as module:name. By default it follows from the answers."""
    program: str | None = None
    """Your own DSPy program as module:name: an instance, or a class or function that builds one."""
    compiled_with: Annotated[Columns, Parameter(parse=False)] = Columns()

    def own_program(self) -> dspy.Module | None:
        if not self.program:
            return None
        found = imported(self.program, "--program")
        found = found() if callable(found) and not isinstance(found, dspy.Module) else found
        if not isinstance(found, dspy.Module):
            raise APSError(f"--program {self.program} is a {type(found).__name__}, not a dspy.Module.")
        return found

    def read(
        self, source: str, split: str, program: dspy.Module | None = None, need_answers: bool = True
    ) -> Data:
        """`source` is a benchmark or a file. Its inputs take the names that the user's `program` expects."""
        names = input_names(program) if program else []
        output = list(signatures(program)[-1].output_fields)[-1] if program and self.program else "answer"
        if source in NAMED:
            examples = synthetic_examples(split) if source == "synthetic" else load_benchmark(source, split)
            data = Data(examples, Columns())
        elif Path(source).suffix:
            usual = self.compiled_with.inputs or tuple(names) or ("question",)
            chosen = self.input or (usual if len(usual) > 1 else ())
            columns = Columns(chosen, self.answer, usual[0], self.compiled_with.answer or output)
            data = Data(*read_examples(Path(source), columns, self.encoding, need_answers))
        else:
            raise APSError(f"{source!r} is neither a file nor one of: {', '.join(NAMED)}.")
        return Data([renamed(e, names, output) for e in data.examples], data.columns) if names else data

    def metric_name(self, source: str, examples: Sequence[dspy.Example]) -> str:
        if self.metric or source == "synthetic":
            return self.metric or source
        answers = [example.answer for example in examples if example.get("answer")]
        if "options" in examples[0]:
            if unread := [
                e.answer for e in examples if e.get("answer") and not extract_choice(e.answer, e.options)
            ]:
                raise APSError(
                    f"The answer {unread[0]!r:.60} is not one option's letter or text. Use letters."
                )
            return "choice"
        return "number" if answers and all(map(NUMERIC.fullmatch, answers)) else "text"


def metric_named(name: str) -> Metric:
    if name not in METRICS and ":" not in name:
        raise APSError(f"There is no metric {name!r}. Choose number, choice or text, or give module:name.")
    return METRICS.get(name) or imported(name, "--metric")


def plain_student(fields: Sequence[str], instruction: str = "") -> dspy.Predict:
    """One predictor that answers in free text. A single space is how DSPy spells no instruction."""
    inputs = {name: (list[str] if name == "options" else str, dspy.InputField()) for name in fields}
    return dspy.Predict(dspy.Signature({**inputs, "answer": (str, dspy.OutputField())}, instruction or " "))


def fields_of(example: dspy.Example) -> list[str]:
    return list(example.inputs().keys())


def renamed(example: dspy.Example, names: Sequence[str], output: str) -> dspy.Example:
    """The answer is also kept under the name of the program's output, where its own metric will look."""
    inputs, labels = dict(example.inputs().items()), dict(example.labels().items())
    if len(names) > len(inputs):
        raise APSError(f"The program takes {', '.join(names)}. Give one --input for each, in that order.")
    if set(names) != set(inputs):
        inputs = dict(zip(names, inputs.values(), strict=False))
    labels |= {output: labels["answer"]} if "answer" in labels else {}
    return dspy.Example(**labels | inputs).with_inputs(*names)


def imported(name: str, flag: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # Modules in the working directory, as `python -m` would find them.
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise APSError(f"{flag} {name} can't be imported: {error}. Give it as module:name.") from None
