"""Compile each method under each seed, and run every result on the same test inputs."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dspy

from aps_dspy.base.errors import APSError, check_dollar_cap
from aps_dspy.base.storage import StrPath
from aps_dspy.comparison.candidates import candidates_in_words, heat_map
from aps_dspy.comparison.provenance import data_record, described, program_record, versions
from aps_dspy.comparison.records import Item, Trial
from aps_dspy.comparison.results import Results
from aps_dspy.evaluators import check_evaluator
from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.groups import InputGroups
from aps_dspy.inputs.text import as_text, input_text, inputs_of
from aps_dspy.labelling.cell import Metric
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Method
from aps_dspy.optimizer.task import Examples, checked
from aps_dspy.outcomes.outcome import Outcome, worst_score
from aps_dspy.outcomes.stored import StoredOutcomes
from aps_dspy.program.answering import evaluate
from aps_dspy.spending.estimate import Estimate, Stage
from aps_dspy.spending.journal import timestamp
from aps_dspy.spending.ledger import shared_dollar_cap

MAX_TEXT = 4000  # Characters that the results keep of an input or a reply.
MAX_ANSWER = 200


@dataclass(kw_only=True)
class Comparison:
    """Runs several optimizers on one program and one set of data, and tests which does better.

    Methods share one run folder, so a reply is paid for once. Each is still charged its full cost.

    Attributes:
        methods: `APS` or any of `aps_dspy.baselines`, by the names that the results should use.
        metric: Scores the answers to the test examples.
        seeds: Each method is compiled and tested under each seed.
        run_dir: Where replies are kept, so that an interrupted comparison resumes.
        max_dollars: A cap on all that this run pays, answering included.
        progress: Is told the name of each method as it starts.

    Example:
        methods = {"original": Original(metric=metric), "APS": APS(metric=metric)}
        results = Comparison(methods=methods, metric=metric).run(student, trainset=train, testset=test)
        print(results)
    """

    methods: Mapping[str, Method]
    metric: Metric
    seeds: Sequence[int] = (0,)
    run_dir: StrPath | None = None
    max_dollars: float | None = None
    progress: Callable[[str], object] = lambda message: None

    def __post_init__(self) -> None:
        if not self.methods or not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise APSError("A comparison needs at least one method, and seeds that differ.")
        check_dollar_cap(self.max_dollars)
        for name, method in self.methods.items():
            if not isinstance(method, Method):
                raise APSError(f"Wrap {name} to cap it: aps_dspy.baselines.Peer(optimizer=..., metric=...).")

    def estimate(self, student: dspy.Module, *, trainset: Examples, testset: Examples) -> Estimate:
        """The full cost of every method with every vote cast. Shared replies and early stops make it less."""
        train, test = checked(trainset, "trainset", student), checked(testset, "testset", student)
        stages = []
        for name, method in self.methods.items():
            task = method.task(student, train)
            answering = method.answering(task, len(test))
            stages.append(Stage.total(f"{name}: compile", [*method.stages(task)] * len(self.seeds)))
            stages.append(Stage.total(f"{name}: answer, at most", [answering] * len(self.seeds)))
        return Estimate(tuple(stages))

    def run(
        self, student: dspy.Module, *, trainset: Examples, testset: Examples, ids: Sequence[str] | None = None
    ) -> Results:
        """No method sees `testset` while it compiles. `ids` name its items in the results."""
        train, test = checked(trainset, "trainset", student), checked(testset, "testset", student)
        if not test:
            raise APSError("The test set is empty.")
        if ids is not None and len(ids) != len(test):
            raise APSError(f"There are {len(ids)} ids for {len(test)} test examples.")
        self.estimate(student, trainset=train, testset=test)  # Every refusal comes before the first call.
        for method in self.methods.values():
            if isinstance(method, APS):
                check_evaluator(method.evaluator, ["", *(method.prompts or ())])
        started = timestamp(datetime.now(UTC))
        has_earlier_run = self.run_dir is not None and any(Path(self.run_dir).glob("*"))
        with (
            tempfile.TemporaryDirectory() as scratch,
            shared_dollar_cap(self.max_dollars),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".* training examples ")  # The estimate has warned once.
            trials = [
                self._trial(
                    name, replace(method, seed=seed, run_dir=self.run_dir or scratch), student, train, test
                )
                for seed in self.seeds
                for name, method in self.methods.items()
            ]
        groups = InputGroups(train + test)
        trained = set(map(groups.group_id, train))
        return Results(
            settings=self._settings(student, train, test),
            versions=versions(),
            overlap=sum(groups.group_id(example) in trained for example in test),
            items=_items(test, ids, groups),
            trials=_on_one_scale(trials),
            notes=_reuse_notes(trials, started) if has_earlier_run else [],
        )

    def _trial(
        self,
        name: str,
        method: Method,
        student: dspy.Module,
        train: list[dspy.Example],
        test: list[dspy.Example],
    ) -> Trial:
        self.progress(f"{name}, seed {method.seed}")
        program = method.compile(student, trainset=train)
        report = program.report
        assert report
        by_cluster = None
        if isinstance(method, APS) and method.run_dir and report.assessment:
            table = StoredOutcomes.from_run(method.run_dir).table
            by_cluster = heat_map(table, method.database.encoder, method.seed)
        cells, answering = evaluate(
            program,
            test,
            self.metric,
            run_dir=method.run_dir,
            num_threads=method.num_threads,
            prices=method.prices,
        )
        return Trial(
            method=name,
            seed=method.seed,
            compile=report.spend,
            answering=answering,
            verdict=report.verdict if report.assessment else None,
            notes=list(report.notes),
            prompts=candidates_in_words(program, student),
            demos=sum(len(predictor.demos) for predictor in program.predictors()),
            heat_map=by_cluster,
            outcomes=[_clipped(cell.outcome) for cell in cells],
            replies=[clip(cell.reply, MAX_TEXT) for cell in cells],
        )

    def _settings(
        self, student: dspy.Module, train: list[dspy.Example], test: list[dspy.Example]
    ) -> dict[str, Any]:
        programs = [student]
        lms: list[dspy.BaseLM] = []
        for method in self.methods.values():
            if isinstance(method, APS):
                programs += [p for p in (method.programs or {}).values() if isinstance(p, dspy.Module)]
                lms += (method.models or {}).values()
        own = [predictor.lm or dspy.settings.lm for program in programs for predictor in program.predictors()]
        lms = list(dict.fromkeys(filter(None, own + lms)))
        return {
            "models": sorted({lm.model for lm in lms}),
            "lms": described(lms),
            "adapter": described(dspy.settings.adapter or "DSPy's default"),
            "program": program_record(student),
            "metric": described(self.metric),
            "seeds": list(self.seeds),
            "train": data_record(train),
            "test": data_record(test),
            "methods": {
                name: described(replace(method, seed=self.seeds[0])) for name, method in self.methods.items()
            },
        }


def _on_one_scale(trials: list[Trial]) -> list[Trial]:
    """An unreadable reply gets the same score under every method."""
    worst = worst_score(outcome for trial in trials for outcome in trial.outcomes)
    return [t.model_copy(update={"outcomes": [o.floored(worst) for o in t.outcomes]}) for t in trials]


def _reuse_notes(trials: list[Trial], started: str) -> list[str]:
    """Methods also share replies within one run. Only those from before it could be out of date."""
    spends = [spend for trial in trials for spend in (trial.compile, trial.answering) if spend]
    earlier = [spend.reused_since for spend in spends if spend.reused_since and spend.reused_since <= started]
    if not earlier:
        return []
    return [
        f"These results rest on replies reused from an earlier run, the oldest from {min(earlier)}. "
        "To ask afresh, use a new run folder."
    ]


def _items(test: list[dspy.Example], ids: Sequence[str] | None, groups: InputGroups) -> list[Item]:
    # A group's id is a hash of an input, which could be guessed. Published results get a plain number.
    numbers: dict[str, int] = {}
    return [
        Item(
            id=str(name),
            input=clip(input_text(inputs_of(example)), MAX_TEXT),
            gold=clip(as_text(example.get("answer", example.labels())), MAX_TEXT),
            group=numbers.setdefault(groups.group_id(example), len(numbers)),
        )
        for name, example in zip(range(len(test)) if ids is None else ids, test, strict=True)
    ]


def _clipped(outcome: Outcome) -> Outcome:
    return replace(outcome, answer=outcome.answer and clip(outcome.answer, MAX_ANSWER))
