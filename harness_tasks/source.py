"""Any generative lm-eval task as examples and a metric, to compile and compare on."""

import re
import threading
import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import dspy
import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean, nanmean
from lm_eval.tasks import TaskManager

from aps_dspy.answers import extract_choice, extract_number, gold_number
from aps_dspy.answers.reader import AnswerReader, Extractor
from aps_dspy.base.errors import APSError
from aps_dspy.base.storage import StrPath, digest
from aps_dspy.harness_tasks import PATH, Division
from aps_dspy.harness_tasks.model import cut_at_stops

Document = dict[str, Any]

SHOTS_SEED = 1234  # lm-eval's default, so that a document gets the shots that `aps eval` gives it.
SAMPLE = 100  # The targets that show what kind of answer a task wants.
MEANS = (mean, nanmean, np.mean)


class UnknownTask(APSError):
    """No task has this name."""


class TaskSource:
    """An lm-eval task's documents as `dspy.Example`s, with the task's own scoring as the metric.

    An example's one input is the text that lm-eval would send, and its `answer` is the task's target.

    Args:
        task: A task's name, or the path of its YAML file.
        include_path: A folder with more tasks.
        metric: One of the task's metrics, one of its filters, or both, as in "exact_match,flexible-extract".
            By default the first of each.
        num_fewshot: How many shots the text has. By default as many as the task says.
        train_split: The split to train on, in place of the task's training split.
        train_first: For a task with no split to train on. This many of the documents that it scores are for
            training, and only the others are for testing.
        field: The name of the student's input.
        output: The name of its output. The target is kept under that too, so that examples can be shown.

    Attributes:
        metric: A DSPy metric for these examples.
        division: Which documents `train_first` took, or None.

    Example:
        >>> source = TaskSource("gsm8k", metric="flexible-extract", num_fewshot=0)
        >>> program = APS(metric=source.metric).compile(student, trainset=source.trainset())
    """

    def __init__(
        self,
        task: StrPath,
        *,
        include_path: StrPath | None = None,
        metric: str | None = None,
        num_fewshot: int | None = None,
        train_split: str | None = None,
        train_first: int | None = None,
        field: str = "question",
        output: str = "answer",
    ) -> None:
        self._task = _load(str(task), include_path)
        self.name: str = self._task.config.task
        self._train_split, self._field, self._output = train_split, field, output
        own_shots = self._task.config.num_fewshot  # As in lm-eval, a task that says 0 stays at 0.
        self._shots = (own_shots or 0) if num_fewshot is None or own_shots == 0 else num_fewshot
        self._scored: list[Document] = list(self._task.eval_docs)
        self.metric = TaskMetric(self._task, metric, field)
        self.metric.check(self._scored[0])
        self.metric.extractor = _vote_reader([_target(self._task, d) for d in self._scored[:SAMPLE]])
        self.division = None
        if train_first is not None:
            if train_split or not 0 < train_first < len(self._scored):
                raise APSError(
                    f"--train-first must leave some of the {len(self._scored):,} documents of {self.name} "
                    "on each side, and can't go with --train-split."
                )
            self.division = Division(
                task=self.name, source=Path(task).name, trained=train_first, documents=len(self._scored)
            )
        self.first_test_document = train_first or 0

    def testset(self, limit: int | None = None) -> list[dspy.Example]:
        """The documents that lm-eval scores, in its order and with its text."""
        self._task.set_fewshot_seed(SHOTS_SEED)
        return self._examples(self._scored[self.first_test_document :][:limit])

    def trainset(self) -> list[dspy.Example]:
        """No test document is among them or among their shots, and none is its own shot."""
        task, given = self._task, self._training_documents()
        tested = {str(task.doc_to_text(document)) for document in self._scored[self.first_test_document :]}

        def untested(documents: Sequence[Document]) -> list[Document]:
            return [document for document in documents if str(task.doc_to_text(document)) not in tested]

        documents = untested(given)
        if left_out := len(given) - len(documents):
            warnings.warn(
                f"{left_out} training documents are also test documents, and are left out.", stacklevel=2
            )
        if not documents:
            raise APSError(f"{self.name} has no training document that is not a test document.")
        if not self._shots:
            return self._examples(documents)
        task.set_fewshot_seed(SHOTS_SEED)
        sampler, split = task.sampler, task.fewshot_cfg.split
        pool = sampler.fewshot_docs()
        if split is None and task.fewshot_cfg.samples is not None:  # Shots that are written into the task.
            return self._examples(documents)
        if len(shots := untested(pool)) <= self._shots:
            raise APSError(f"{self.name} has too few training documents for {self._shots} shots.")
        # lm-eval keeps a document out of its own shots only if it takes them for test documents.
        sampler.df, task.fewshot_cfg.split = shots, task.config.test_split
        try:
            return self._examples(documents)
        finally:
            sampler.df, task.fewshot_cfg.split = pool, split

    def _training_documents(self) -> list[Document]:
        if self.division:
            return self._scored[: self.division.trained]
        config = self._task.config
        others = [
            name for name in self._task.dataset if name != (config.test_split or config.validation_split)
        ]
        split = self._train_split or config.training_split
        if split not in others:
            lack = f"no split {split!r} apart from its test documents" if split else "no training split"
            other_split = f", or --train-split with one of: {', '.join(others)}" if others else ""
            raise APSError(
                f"{self.name} has {lack}. Give --train-first N to train on the first N of its "
                f"{len(self._scored):,} documents and test on the rest{other_split}."
            )
        rows = self._task.dataset[split]
        return list(config.process_docs(rows) if config.process_docs else rows)

    def _examples(self, documents: Sequence[Document]) -> list[dspy.Example]:
        examples = []
        for document in documents:
            prefix = self._task.doc_to_prefix(document)
            text = self._task.fewshot_context(document, num_fewshot=self._shots, gen_prefix=prefix)
            target = _target(self._task, document)
            example = dspy.Example({self._field: text, "answer": target, self._output: target})
            examples.append(example.with_inputs(self._field))
            self.metric.remember(example, document)
        return examples


class TaskMetric:
    """Scores a prediction as lm-eval does: stop strings, then a filter, then the task's metric.

    A score for which lower is better is negated.
    """

    def __init__(self, task: Any, chosen: str | None, field: str) -> None:
        filters = {ensemble.name: ensemble for ensemble in task._filters}
        metrics = list(task.aggregation())
        names = [name.strip() for name in chosen.split(",")] if chosen else []
        if unknown := [name for name in names if name not in (*metrics, *filters)]:
            raise APSError(
                f"{task.config.task} has no metric or filter {unknown[0]!r}. Its metrics are "
                f"{', '.join(metrics)}, and its filters {', '.join(filters)}."
            )
        self._task, self._field = task, field
        self._metric = next((name for name in names if name in metrics), metrics[0])
        self._filter = filters[next((name for name in names if name in filters), next(iter(filters)))]
        self._sign = -1 if task.higher_is_better().get(self._metric) is False else 1
        self._documents: dict[str, Document] = {}
        self._scoring = threading.Lock()  # A task's code is written for one thread.
        self.extractor: Extractor | None = None  # Reads votes.
        self.__name__ = f"{'minus ' * (self._sign < 0)}{self._metric},{self._filter.name}"

    def __call__(self, example: dspy.Example, prediction: Any, *unused: Any) -> float:
        answer = AnswerReader().answer(prediction)
        return self._sign * float(self._score(self._documents[self._key(example)], answer))

    def __deepcopy__(self, memo: dict[int, Any]) -> "TaskMetric":
        return self

    def remember(self, example: dspy.Example, document: Document) -> None:
        """The document stays here, so that no program or prompt writer can read its other columns."""
        self._documents[self._key(example)] = document

    def check(self, document: Document) -> None:
        """Refuse a metric such as BLEU, which has a value only for all documents together."""
        score = self._score(document, _target(self._task, document))
        if not isinstance(score, Real | np.bool_) or self._task.aggregation()[self._metric] not in MEANS:
            raise APSError(
                f"The metric {self._metric} of {self._task.config.task} is not a mean of one score for each "
                f"document. Choose with --metric from: {', '.join(self._task.aggregation())}."
            )

    def _key(self, example: dspy.Example) -> str:
        return digest(example[self._field], example["answer"])

    def _score(self, document: Document, answer: Any) -> Any:
        request = Instance("generate_until", document, arguments=(), idx=0)
        request.resps = [cut_at_stops(answer, self._task.config.generation_kwargs.get("until"))]
        with self._scoring:
            self._filter.apply([request])
            scores = self._task.process_results(document, [request.filtered_resps[self._filter.name]])
        return scores.get(self._metric)


def _load(name: str, include_path: StrPath | None) -> Any:
    is_file = Path(name).suffix in (".yaml", ".yml")
    if is_file and not Path(name).is_file():
        raise APSError(f"There is no file {name}.")
    folders = [str(folder) for folder in (PATH, include_path) if folder]
    manager = TaskManager(include_path=folders, include_defaults=False)
    if not is_file and name not in manager.all_tasks:  # Listing lm-eval's own tasks takes seconds.
        manager = TaskManager(include_path=folders)
        if name not in manager.all_tasks:
            raise UnknownTask(f"lm-eval has no task {name!r}. For a task of your own, give --include-path.")
    if name in (*manager.all_groups, *manager.all_tags):
        raise APSError(f"{name} is a group of tasks, and each has its own scoring. Name one of them.")
    try:
        task, *others = manager.load([name])["tasks"].values()
    except Exception as error:
        error.add_note(f"lm-eval can't load the task {name}:")
        raise
    if others:
        raise APSError(f"{name} is a group of tasks. Name one of them.")
    if task.OUTPUT_TYPE != "generate_until":
        raise APSError(f"{name} is scored by log-likelihoods, which a DSPy program doesn't give.")
    if task.config.repeats > 1:
        raise APSError(f"{name} is scored on several replies to each document. Use -k to vote.")
    if task.config.unsafe_code or getattr(task, "MULTIMODAL", False):
        raise APSError(f"{name} runs the model's code, or needs images or sound.")
    return task


def _target(task: Any, document: Document) -> Any:
    """The right answer as text, or a list where several are accepted."""
    target = task.doc_to_target(document)
    if task.config.doc_to_choice is not None and isinstance(target, int):
        target = task.doc_to_choice(document)[target]
    return [str(item) for item in target] if isinstance(target, list) else str(target)


def _vote_reader(targets: Sequence[Any]) -> Extractor | None:
    """One of our extractors, since a saved selector can't hold a task's filter. None compares replies."""
    if not all(isinstance(target, str) for target in targets):
        return None
    if all(re.fullmatch(r"\(?[A-Z]\)?", target.strip()) for target in targets):
        return extract_choice
    return extract_number if all(gold_number(t.rpartition("####")[2]) for t in targets) else None
