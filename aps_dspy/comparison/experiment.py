"""`Comparison`: its settings, and every check that comes before the first call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import dspy

from aps_dspy.base.errors import APSError, check_dollar_cap
from aps_dspy.base.storage import StrPath, check_writable
from aps_dspy.comparison.compiled import plan_answers
from aps_dspy.comparison.results import Results
from aps_dspy.comparison.trials import PreparedComparison, Row
from aps_dspy.labelling.cell import Metric
from aps_dspy.labelling.run_costs import RunCosts
from aps_dspy.optimizer.method import Method, require_prices
from aps_dspy.proposers.task import Examples, checked
from aps_dspy.spending.estimate import Estimate, Stage
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Estimate, Stage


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

    methods: Mapping[str, Row]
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
    ) -> PreparedComparison:
        """Check and plan with no LM call. The result has the `estimate`, and can `run` the same plan."""
        train, test = checked(trainset, "trainset", student), checked(testset, "testset", student)
        if not test:
            raise APSError("The test set is empty.")
        if ids is not None and len(ids) != len(test):
            raise APSError(f"There are {len(ids)} ids for {len(test)} test examples.")
        if self.run_dir is not None:
            check_writable(Path(self.run_dir) / "journal.jsonl")

        rows = {name: self._with_settings(row) for name, row in self.methods.items()}
        stages = []
        for name, row in rows.items():
            if isinstance(row, Method):
                stages += self._plan_method(name, row, student, train, test)
            else:
                stage, costs = plan_answers(name, row, test, self.metric, self.prices or {})
                self._require_prices(costs)
                stages.append(stage)
        return PreparedComparison(
            rows=rows,
            student=student,
            train=train,
            test=test,
            ids=ids,
            metric=self.metric,
            seeds=self.seeds,
            run_dir=self.run_dir,
            max_dollars=self.max_dollars,
            prices=self.prices,
            progress=self.progress,
            estimate=Estimate(tuple(stages)),
        )

    def _with_settings(self, row: Row) -> Row:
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
        compiling, answering = method.stages(task), method.answering(task, len(test))
        self._require_prices(task.costs, method.prompt_model)
        self._require_prices(replace(task.costs, examples=test, metric=self.metric))
        return [
            Stage.total(f"{name}: compile", [*compiling] * len(self.seeds)),
            Stage.total(f"{name}: answer, at most", [answering] * len(self.seeds)),
        ]

    def _require_prices(self, costs: RunCosts, writer: dspy.BaseLM | None = None) -> None:
        if self.max_dollars is not None:
            lms = [*costs.bindings.lms, *(lm for lm, _ in costs.metric_calls), writer]
            require_prices(filter(None, lms), costs.prices, "max_dollars")
