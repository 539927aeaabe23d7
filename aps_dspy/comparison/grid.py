"""`Grid`: the same comparison on several data sets and models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dspy

from aps_dspy.base.errors import APSError, blaming, check_dollar_cap
from aps_dspy.base.storage import StrPath
from aps_dspy.comparison.comparison import Comparison, MethodOrProgram, PreparedComparison
from aps_dspy.comparison.grid_results import GridResults, subfolder, title
from aps_dspy.labelling.cell import Metric
from aps_dspy.optimizer.method import Method
from aps_dspy.proposers.task import Examples, checked
from aps_dspy.spending.ledger import shared_dollar_cap
from aps_dspy.spending.prices import Prices
from aps_dspy.spending.spend import Estimate, Stage

Methods = Mapping[str, MethodOrProgram | Callable[..., Method]]


@dataclass(kw_only=True)
class DataSet:
    """One column of a `Grid`: a program with its examples and its metric.

    Attributes:
        student: The program that each method compiles.
        trainset: The examples to learn from.
        testset: The examples that the table is scored on. No method sees them while it compiles.
        metric: Scores the answers, and is what the grid's methods learn from.
        methods: Rows for this data set alone, such as a program that was compiled for it. One that has the
            name of a row of the grid takes its place.
        adapter: How its requests are laid out. DSPy's setting by default.
        ids: Names for the test examples in the results.
    """

    student: dspy.Module
    trainset: Examples
    testset: Examples
    metric: Metric
    methods: Methods = field(default_factory=dict)
    adapter: dspy.Adapter | None = None
    ids: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.student, dspy.Module):
            raise APSError(f"The student must be a dspy.Module, not {type(self.student).__name__}.")
        # They are read once for each model, which an iterator would not bear.
        self.trainset = checked(self.trainset, "trainset", self.student)
        self.testset = checked(self.testset, "testset", self.student)

    def prepare(self, methods: Methods, **settings: Any) -> PreparedComparison:
        """The `Comparison` of `methods` and its own rows, with those `settings`, on DSPy's configured LM."""
        rows = {name: _built(row, self.metric) for name, row in {**methods, **self.methods}.items()}
        for name, row in rows.items():
            if isinstance(row, Method) and name not in self.methods and row.metric != self.metric:
                raise APSError(
                    f"{name} would learn from another metric than this data set's. "
                    f"Give its class, or functools.partial({type(row).__name__}, ...), with no metric."
                )
        comparison = Comparison(methods=rows, metric=self.metric, **settings)
        with dspy.context(adapter=self.adapter or dspy.settings.adapter):
            return comparison.prepare(
                self.student, trainset=self.trainset, testset=self.testset, ids=self.ids
            )


@dataclass(kw_only=True)
class Grid:
    """Runs a `Comparison` for each data set on each model, and gives one table of methods by data sets.

    Attributes:
        data: The data sets, by the names that head the table's columns.
        methods: The rows, by name. As the metric may differ between data sets, give what builds a method
            from `metric=`: a class such as `Original`, or `functools.partial(APS, k=5)`. A ready method
            serves where all data sets have its metric. A compiled `dspy.Module` is tested as it is.
        models: The LMs by name. Each is DSPy's configured LM in its turn. By default, the one that is now.
        seeds: Each method is compiled and tested under each seed. Two or more give a spread.
        run_dir: Where replies are kept, in a folder for each data set and model. A grid that was interrupted
            resumes, and one that has grown pays for what is new.
        max_dollars: One cap on all that this run pays.
        prices: For a model with no list price: its name, or its key in `models`, to dollars for a million
            input and output tokens.
        progress: Is told the name of each trial as it starts.

    Example:
        data = {"sums": DataSet(student=student, trainset=train, testset=test, metric=number_match)}
        grid = Grid(data=data, methods={"original": Original, "APS": APS}, seeds=range(3))
        print(grid.estimate())
        print(grid.run().table().latex())
    """

    data: Mapping[str, DataSet]
    methods: Methods = field(default_factory=dict)
    models: Mapping[str, dspy.BaseLM] | None = None
    seeds: Sequence[int] = (0,)
    run_dir: StrPath | None = None
    max_dollars: float | None = None
    prices: Prices | None = None
    progress: Callable[[str], object] = lambda message: None

    def __post_init__(self) -> None:
        _check_named("data", self.data, DataSet, "DataSet(...)")
        if self.models is not None:
            _check_named("models", self.models, dspy.BaseLM, "dspy.LM(...)")
        check_dollar_cap(self.max_dollars)

    def estimate(self) -> Estimate:
        """The full cost of each data set on each model. Shared replies and early stops make it less."""
        return self.prepare().estimate

    def run(self) -> GridResults:
        """Every comparison is checked before the first makes a call."""
        return self.prepare().run()

    def prepare(self) -> "PreparedGrid":
        """Check and plan with no LM call. The result has the `estimate`, and can `run` the same plan."""
        comparisons = {}
        for model, lm in (self.models or {self._own_models: dspy.settings.lm}).items():
            for data in self.data:
                with blaming(title(data, model)), dspy.context(lm=lm):
                    comparisons[data, model] = self._prepare(data, model)
        return PreparedGrid(comparisons, self.max_dollars)

    @property
    def _own_models(self) -> str:
        """The name for what the students call when `models` is not given."""
        lms = [p.lm or dspy.settings.lm for data in self.data.values() for p in data.student.predictors()]
        return " and ".join(sorted({lm.model for lm in lms if lm})) or "no model"

    def _prepare(self, data: str, model: str) -> PreparedComparison:
        lm, predictors = dspy.settings.lm, self.data[data].student.predictors()
        if self.models and predictors and all(p.lm not in (None, lm) for p in predictors):
            raise APSError(
                "The student has an LM of its own, so this model would not answer. Use set_lm(None)."
            )
        prices = dict(self.prices or {})
        if self.models and model in prices:
            prices[lm.model] = prices[model]
        return self.data[data].prepare(
            self.methods,
            seeds=self.seeds,
            run_dir=None if self.run_dir is None else Path(self.run_dir) / subfolder(data, model),
            max_dollars=self.max_dollars,
            prices=prices or None,
            progress=lambda trial: self.progress(f"{title(data, model)}: {trial}"),
        )


@dataclass(frozen=True)
class PreparedGrid:
    """What `Grid.prepare` returns: each comparison, by its data set and its model, ready to `run`."""

    comparisons: Mapping[tuple[str, str], PreparedComparison]
    max_dollars: float | None

    @property
    def estimate(self) -> Estimate:
        totals = (Stage.total(title(*names), one.estimate.stages) for names, one in self.comparisons.items())
        return Estimate(tuple(totals))

    def run(self) -> GridResults:
        """Make the calls. Replies that the run folder has are not paid for again."""
        for names, comparison in self.comparisons.items():
            with blaming(title(*names)):
                comparison.check_evaluators()
        results = {}
        with shared_dollar_cap(self.max_dollars):
            for names, comparison in self.comparisons.items():
                with blaming(title(*names)):
                    results[names] = comparison.run_checked()
        return GridResults.of(results)


def _built(row: Any, metric: Metric) -> Any:
    is_builder = callable(row) and not isinstance(row, Method | dspy.Module)
    return row(metric=metric) if is_builder else row


def _check_named(setting: str, given: Any, kind: type, example: str) -> None:
    if not isinstance(given, Mapping) or not given:
        raise APSError(f'{setting} must be a dict with a name for each, as in {{"name": {example}}}.')
    for name, value in given.items():
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise APSError(f"{name!r} can't be a name in {setting}. Use one line of text.")
        if not isinstance(value, kind):
            raise APSError(f"{setting}[{name!r}] must be {example}, not {type(value).__name__}.")
