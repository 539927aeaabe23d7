"""Compile each method under each seed, and run every result on the same test inputs."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dspy

from aps_dspy.base.errors import APSError, check_dollar_cap
from aps_dspy.base.storage import StrPath
from aps_dspy.comparison.provenance import data_record, described, program_record, versions
from aps_dspy.comparison.records import HeatMap, Item, Trial
from aps_dspy.comparison.results import Results
from aps_dspy.evaluators.fixed import fill
from aps_dspy.inputs.clusters import cluster, cluster_count
from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.text import as_text, input_id, input_text, inputs_of
from aps_dspy.labelling.cell import Metric
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Method
from aps_dspy.optimizer.task import Examples, checked
from aps_dspy.outcomes.outcome import worst_score
from aps_dspy.outcomes.stored import StoredOutcomes
from aps_dspy.program.answering import evaluate
from aps_dspy.program.selector import PromptSelector
from aps_dspy.spending.estimate import Estimate, Stage
from aps_dspy.spending.ledger import Ledger
from aps_dspy.student.signatures import own_instructions

MAX_TEXT = 4000
HEAT_MAP_CLUSTERS = 8


@dataclass(kw_only=True)
class Comparison:
    """Methods share one run folder, so a reply is paid for once. Each is still charged its full cost."""

    methods: Mapping[str, Method]
    metric: Metric
    seeds: Sequence[int] = (0,)
    run_dir: StrPath | None = None
    max_dollars: float | None = None  # For all that this run pays, answering included.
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
        train, tests, stages = list(trainset), len(checked(testset, "testset")), []
        for name, method in self.methods.items():
            task = method.task(student, train)
            answering = method.answering(task, tests)
            stages.append(Stage.total(f"{name}: compile", [*method.stages(task)] * len(self.seeds)))
            stages.append(Stage.total(f"{name}: answer, at most", [answering] * len(self.seeds)))
        return Estimate(tuple(stages))

    def run(
        self, student: dspy.Module, *, trainset: Examples, testset: Examples, ids: Sequence[str] | None = None
    ) -> Results:
        """No method sees `testset` while it compiles. `ids` name its items in the results."""
        train, test = checked(trainset, "trainset"), checked(testset, "testset")
        if not test:
            raise APSError("The test set is empty.")
        if ids is not None and len(ids) != len(test):
            raise APSError(f"There are {len(ids)} ids for {len(test)} test examples.")
        self.estimate(student, trainset=train, testset=test)  # Every refusal comes before the first call.
        for method in self.methods.values():
            if isinstance(method, APS):
                method.evaluator.check()
        with (
            tempfile.TemporaryDirectory() as scratch,
            dspy.context(aps_purse=self.max_dollars and Ledger(None, self.max_dollars)),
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
        trained = set(map(input_id, train))
        return Results(
            settings=self._settings(student, train, test),
            versions=versions(),
            overlap=sum(input_id(example) in trained for example in test),
            items=[
                Item(id=str(name), input=clip(input_text(inputs_of(example)), MAX_TEXT), gold=_gold(example))
                for name, example in zip(ids or range(len(test)), test, strict=True)
            ],
            trials=_on_one_scale(trials),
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
        heat_map = _heat_map(method) if isinstance(method, APS) and report.assessment else None
        cells, _ = evaluate(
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
            verdict=report.verdict if report.assessment else None,
            notes=list(report.notes),
            prompts=_prompts(program, student),
            demos=sum(len(predictor.demos) for predictor in program.predictors()),
            heat_map=heat_map,
            outcomes=[
                replace(c.outcome, answer=c.outcome.answer and clip(c.outcome.answer, 200)) for c in cells
            ],
            replies=[clip(cell.reply, MAX_TEXT) for cell in cells],
        )

    def _settings(
        self, student: dspy.Module, train: list[dspy.Example], test: list[dspy.Example]
    ) -> dict[str, Any]:
        lms = [lm for predictor in student.predictors() if (lm := predictor.lm or dspy.settings.lm)]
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


def _gold(example: dspy.Example) -> str:
    return clip(as_text(example.get("answer", example.labels())), MAX_TEXT)


def _prompts(program: PromptSelector, student: dspy.Module) -> list[str]:
    """The candidates, or for a peer the instructions that it rewrote."""
    if request := program.variants[0].prompt_request:
        return [f"Written for each input, on this request:\n{request}"]
    before = {"", *(own_instructions(predictor.signature) for predictor in student.predictors())}
    rewritten = [text for p in program.predictors() if (text := own_instructions(p.signature)) not in before]
    return list(dict.fromkeys(rewritten or [v.description for v in program.variants]))


def _heat_map(method: APS) -> HeatMap:
    assert method.run_dir
    table = StoredOutcomes.from_run(method.run_dir).table
    count, scores = cluster_count(HEAT_MAP_CLUSTERS, table.inputs), fill(table.scores)
    groups = cluster(table.inputs, count, method.database.encoder, method.seed)
    return HeatMap(
        sizes=list(map(len, groups)),
        examples=[clip(table.inputs[group[0]], 200) for group in groups],
        scores=[scores[group].mean(axis=0).tolist() for group in groups],
    )
