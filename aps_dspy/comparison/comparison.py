"""`Comparison`: check and plan, compile each method under each seed, and test all on the same inputs."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import dspy

from aps_dspy.base.errors import APSError, blaming, check_dollar_cap
from aps_dspy.base.note import Note
from aps_dspy.base.storage import StrPath, check_writable
from aps_dspy.comparison import provenance
from aps_dspy.comparison.provenance import described
from aps_dspy.comparison.results import Results
from aps_dspy.comparison.trials import Item, Trial
from aps_dspy.evaluators import check_evaluator
from aps_dspy.inputs.duplicates import InputGroups
from aps_dspy.inputs.encoder import clip
from aps_dspy.inputs.view import as_text, input_text, inputs_of
from aps_dspy.labelling.cell import Metric
from aps_dspy.labelling.run_costs import RunCosts
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Method
from aps_dspy.optimizer.run_folder import StoredOutcomes
from aps_dspy.outcomes.outcome import Outcome, worst_score
from aps_dspy.program import answering
from aps_dspy.program.selector import PromptSelector
from aps_dspy.proposers.task import Examples, checked
from aps_dspy.spending.billing import require_prices
from aps_dspy.spending.journal import journal_in, timestamp
from aps_dspy.spending.ledger import shared_dollar_cap
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Estimate, Spend, Stage
from aps_dspy.variants.bindings import Bindings
from aps_dspy.variants.predictor import prepare_as_it_is
from aps_dspy.variants.student import input_names, output_names

MAX_TEXT = 4000  # Characters that the results keep of an input or a reply.
MAX_ANSWER = 200

MethodOrProgram: TypeAlias = Method | dspy.Module  # An optimizer, or a program that is compiled already.


@dataclass(kw_only=True)
class Comparison:
    """Runs several optimizers on one program and one set of data, and tests which does better.

    Methods share one run folder, so a reply is paid for once. Each is still charged its full cost.
    For several data sets or models, use `Grid`.

    Attributes:
        methods: `APS` or any of `aps_dspy.baselines`, by the names that the results should use. A program
            that is compiled already, such as a loaded selector or any `dspy.Module`, is tested as it is.
        metric: Scores the answers to the test examples.
        seeds: Each method is compiled and tested under each seed.
        run_dir: Where replies are kept, so that an interrupted comparison resumes.
        max_dollars: A cap on all that this run pays, answering included.
        prices: As in `APS`, for every row. A method's own come first.
        progress: Is told the name of each method as it starts.

    Example:
        methods = {"original": Original(metric=metric), "APS": APS(metric=metric), "ours": compiled}
        results = Comparison(methods=methods, metric=metric).run(student, trainset=train, testset=test)
        print(results)
    """

    methods: Mapping[str, MethodOrProgram]
    metric: Metric
    seeds: Sequence[int] = (0,)
    run_dir: StrPath | None = None
    max_dollars: float | None = None
    prices: Prices | None = None
    progress: Callable[[str], object] = lambda message: None

    def __post_init__(self) -> None:
        if not self.methods or not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise APSError("A comparison needs at least one method, and seeds that differ.")
        if not callable(self.metric):
            raise APSError("metric must be a function of an example and a prediction.")
        check_dollar_cap(self.max_dollars)
        for name, method in self.methods.items():
            if not isinstance(method, Method | dspy.Module):
                raise APSError(f"Wrap {name} to cap it: aps_dspy.baselines.Peer(optimizer=..., metric=...).")

    def estimate(self, student: dspy.Module, *, trainset: Examples, testset: Examples) -> Estimate:
        """The full cost of every method with every vote cast. Shared replies and early stops make it less."""
        return self.prepare(student, trainset=trainset, testset=testset).estimate

    def run(
        self, student: dspy.Module, *, trainset: Examples, testset: Examples, ids: Sequence[str] | None = None
    ) -> Results:
        """No method sees `testset` while it compiles. `ids` name its items in the results."""
        return self.prepare(student, trainset=trainset, testset=testset, ids=ids).run()

    def prepare(
        self, student: dspy.Module, *, trainset: Examples, testset: Examples, ids: Sequence[str] | None = None
    ) -> "PreparedComparison":
        """Check and plan with no LM call. The result has the `estimate`, and can `run` the same plan."""
        train, test = checked(trainset, "trainset", student), checked(testset, "testset", student)
        if not test:
            raise APSError("The test set is empty.")
        if ids is not None and len(ids) != len(test):
            raise APSError(f"There are {len(ids)} ids for {len(test)} test examples.")
        if self.run_dir is not None:
            check_writable(Path(self.run_dir) / "journal.jsonl")

        methods = {name: self._with_settings(row) for name, row in self.methods.items()}
        stages = []
        for name, row in methods.items():
            if isinstance(row, Method):
                stages += self._plan_method(name, row, student, train, test)
            else:
                stages.append(self._plan_program(name, row, test))
        return PreparedComparison(
            comparison=replace(self, methods=methods),
            student=student,
            train=train,
            test=test,
            ids=range(len(test)) if ids is None else ids,
            estimate=Estimate(tuple(stages)),
            dspy_settings={"lm": dspy.settings.lm, "adapter": dspy.settings.adapter},
        )

    def _with_settings(self, row: MethodOrProgram) -> MethodOrProgram:
        if not isinstance(row, Method):
            return row
        prices = {**(self.prices or {}), **(row.prices or {})} or None
        return replace(row, seed=self.seeds[0], run_dir=self.run_dir or row.run_dir, prices=prices)

    def _plan_method(
        self,
        name: str,
        method: Method,
        student: dspy.Module,
        train: list[dspy.Example],
        test: list[dspy.Example],
    ) -> list[Stage]:
        task = method.task(student, train)
        with blaming(name):
            compiling, testing = method.stages(task), method.answering(task, len(test))
        self._require_prices(task.costs, method.prompt_model)
        self._require_prices(replace(task.costs, examples=test, metric=self.metric))
        return [
            Stage.total(f"{name}: compile", [*compiling] * len(self.seeds)),
            Stage.total(f"{name}: answer, at most", [testing] * len(self.seeds)),
        ]

    def _plan_program(self, name: str, program: dspy.Module, test: list[dspy.Example]) -> Stage:
        given = inputs_of(test[0])
        if absent := [field for field in input_names(program) if field not in given]:
            raise APSError(
                f"{name} takes the input {absent[0]!r}, and the test examples have {', '.join(given)}."
            )
        bindings, prices = Bindings(prepare_as_it_is(program)), self.prices or {}
        if isinstance(program, PromptSelector):
            bindings, prices = program.bindings, {**program.selection.prices, **prices}
        # A module with no predictor leaves only the calls of the metric.
        scoring = RunCosts(Bindings(dspy.Module()), test, prices, metric=self.metric).runs("", len(test))
        stages = [*answering.estimate(program, test, prices).stages, scoring]
        self._require_prices(RunCosts(bindings, test, prices, metric=self.metric))
        return Stage.total(f"{name}: answer, at most", stages)

    def _require_prices(self, costs: RunCosts, writer: dspy.BaseLM | None = None) -> None:
        if self.max_dollars is not None:
            lms = [*costs.bindings.lms, *(lm for lm, _ in costs.metric_calls), writer]
            require_prices(filter(None, lms), costs.prices, "max_dollars")


@dataclass(frozen=True, kw_only=True)
class PreparedComparison:
    """What `Comparison.prepare` returns. It has the `estimate`, and can `run` on the LM that was priced."""

    estimate: Estimate
    comparison: Comparison
    student: dspy.Module
    train: list[dspy.Example]
    test: list[dspy.Example]
    ids: Sequence[object]
    dspy_settings: Mapping[str, Any] = field(repr=False)

    def run(self) -> Results:
        """Make the calls. Replies that the run folder has are not paid for again."""
        self.check_evaluators()
        with shared_dollar_cap(self.comparison.max_dollars):
            return self.run_checked()

    def check_evaluators(self) -> None:
        """The one check that an estimate leaves out, because it may load a model."""
        for row in self.comparison.methods.values():
            if isinstance(row, APS):
                check_evaluator(row.evaluator, ["", *(row.prompts or ())])

    def run_checked(self) -> Results:
        """`run` without its check and its cap, for a grid, which has one of each for all its comparisons."""
        started = timestamp(datetime.now(UTC))
        with journal_in(self.comparison.run_dir) as journal:
            has_earlier_run = bool(journal and journal.has_reusable_entries)
        with (
            dspy.context(**self.dspy_settings),
            tempfile.TemporaryDirectory() as scratch,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".* training examples ")  # The estimate has warned once.
            trials, settings = self._trials(self.comparison.run_dir or scratch), self._settings()
        groups = InputGroups(self.train + self.test, output_names(self.student))
        trained = set(map(groups.group_id, self.train))
        return Results(
            settings=settings,
            versions=provenance.versions(),
            overlap=sum(groups.group_id(example) in trained for example in self.test),
            items=self._items(groups),
            trials=_on_one_scale(trials),
            notes=_reuse_notes(trials, started) if has_earlier_run else [],
        )

    def _trials(self, run_dir: StrPath) -> list[Trial]:
        trials: list[Trial] = []
        seeds = self.comparison.seeds
        for seed in seeds:
            for name, row in self.comparison.methods.items():
                if isinstance(row, Method):
                    # The page shows one heat map, of the first seed.
                    wants_map = seed == seeds[0] and not any(trial.heat_map for trial in trials)
                    trials.append(self._compile(name, replace(row, seed=seed, run_dir=run_dir), wants_map))
                elif seed == seeds[0]:  # No seed changes it, so more trials would feign a spread of 0.
                    self.comparison.progress(name)
                    trial = self._test(name, seed, row, run_dir=run_dir, prices=self.comparison.prices)
                    notes = list(map(Note, provenance.compiled_notes(row, self.test)))
                    trials.append(trial.model_copy(update={"notes": notes}))
        return trials

    def _compile(self, name: str, method: Method, wants_map: bool) -> Trial:
        self.comparison.progress(f"{name}, seed {method.seed}")
        program = method.compile(self.student, trainset=self.train)
        if (report := program.report) and report.sample:  # The results must not keep it.
            self.comparison.progress(f"Nothing scored under {name}. Here is one run.\n{report.sample}")
        settings = {"run_dir": method.run_dir, "prices": method.prices, "num_threads": method.num_threads}
        trial = self._test(name, method.seed, program, **settings)
        if not (wants_map and isinstance(method, APS) and trial.verdict and method.run_dir):
            return trial
        table = StoredOutcomes.from_run(method.run_dir).table
        heat_map = provenance.heat_map(table, method.database.encoder, method.seed)
        return trial.model_copy(update={"heat_map": heat_map})

    def _test(self, name: str, seed: int, program: dspy.Module, **settings: Any) -> Trial:
        cells, spend = answering.evaluate(program, self.test, self.comparison.metric, **settings)
        report = program.report if isinstance(program, PromptSelector) else None
        return Trial(
            method=name,
            seed=seed,
            compile=report.spend if report else Spend(),  # Only a selector knows what it cost.
            answering=spend,
            verdict=report.verdict if report and report.assessment else None,
            notes=list(map(Note.of, report.notes)) if report else [],
            prompts=provenance.variants_in_words(program, self.student),
            demos=sum(len(predictor.demos) for predictor in program.predictors()),
            outcomes=[_clipped(cell.outcome) for cell in cells],
            replies=[clip(cell.reply, MAX_TEXT) for cell in cells],
        )

    def _settings(self) -> dict[str, Any]:
        lms = provenance.lms_of(self.student, self.comparison.methods.values())
        return {
            "models": sorted({lm.model for lm in lms}),
            "lms": described(lms),
            "adapter": described(dspy.settings.adapter or "DSPy's default"),
            "program": provenance.program_record(self.student),
            "metric": described(self.comparison.metric),
            "seeds": list(self.comparison.seeds),
            "train": provenance.data_record(self.train),
            "test": provenance.data_record(self.test),
            "methods": {
                # A compiled program's instructions may quote the data, so they go with its trial.
                name: described(row) if isinstance(row, Method) else {"class": type(row).__name__}
                for name, row in self.comparison.methods.items()
            },
        }

    def _items(self, groups: InputGroups) -> list[Item]:
        # A group's id is a hash of an input, which could be guessed. Published results get a plain number.
        numbers: dict[str, int] = {}
        return [
            Item(
                id=str(name),
                input=clip(input_text(inputs_of(example)), MAX_TEXT),
                gold=clip(as_text(example.get("answer", example.labels())), MAX_TEXT),
                group=numbers.setdefault(groups.group_id(example), len(numbers)),
            )
            for name, example in zip(self.ids, self.test, strict=True)
        ]


def _on_one_scale(trials: list[Trial]) -> list[Trial]:
    """A run with no prediction gets the same score under every method."""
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


def _clipped(outcome: Outcome) -> Outcome:
    return replace(outcome, answer=outcome.answer and clip(outcome.answer, MAX_ANSWER))
