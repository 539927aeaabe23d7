"""The paper's experiments: the rows of its tables, the scores that it published, and ours beside them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import dspy

from aps_dspy import baselines
from aps_dspy.base.errors import require_count
from aps_dspy.base.tables import Table, TableCell
from aps_dspy.comparison.grid import DataSet
from aps_dspy.comparison.grid_results import CALLS, COST, NO_SCORE, GridResults
from aps_dspy.comparison.results import Results
from aps_dspy.evaluators import Evaluator, LinearEvaluator, Scorer, TransformerEvaluator
from aps_dspy.labelling.cell import Metric
from aps_dspy.models.adapter import PlainAdapter
from aps_dspy.optimizer.aps import APS
from aps_dspy.optimizer.method import Method
from aps_dspy.outcomes.table import OutcomeTable

# The training and test examples of the paper's Table 1.
SIZES = {"gsm8k": (7473, 1319), "multiarith": (420, 180), "aqua": (97_467, 254)}
LM_SETTINGS = {"temperature": 0, "max_tokens": 1000}
PUBLISHED_NOTE = (
    "In brackets is the 95% interval. The published scores are from Do et al. (arXiv 2404.02717), on "
    "gpt-3.5-turbo-0613."
)
QUOTED_NOTE = "Do et al. took the scores of Auto-CoT and OPRO from those methods' own papers."


class Row(NamedTuple):
    """`published` has a percentage for each benchmark of `SIZES`, if the paper ran this method."""

    title: str
    published: tuple[float, ...] = ()


ROWS = {
    "no-prompt": Row("No Prompt", (74.60, 98.89, 58.26)),
    "fixed": Row("Fixed Prompt", (78.45, 97.22, 59.45)),
    "naive": Row("Naive Prompt", (58.76, 90.00, 56.59)),
    "auto-cot": Row("Auto-CoT", (62.80, 93.20, 36.50)),
    "opro": Row("OPRO", (80.20, 95.30, 54.30)),
    "ape": Row("APE", (76.02, 98.33, 61.81)),
    "ape-voting": Row("APE with voting", (77.61, 99.45, 61.14)),
    "paper@1": Row("APS.paper at k=1", (79.14, 99.45, 63.78)),
    "paper@3": Row("APS.paper at k=3", (80.88, 99.45, 61.81)),
    "paper": Row("APS.paper", (81.49, 100, 64.57)),
    "paper@10": Row("APS.paper at k=10", (81.49, 100, 61.81)),
    "no-clusters@1": Row("No clusters at k=1", (75.64, 97.70, 59.45)),
    "no-clusters": Row("No clusters", (78.53, 99.45, 58.66)),
    "more-prompts": Row("More prompts", (81.49, 100, 64.57)),
    "more-clusters": Row("More clusters", (81.56, 100, 64.96)),
    "more-of-both": Row("More of both", (81.63, 100, 65.35)),
    "aps": Row("Default APS"),
    "aps@5": Row("Default APS at k=5"),
}


class Experiment(NamedTuple):
    """One of the paper's tables. `methods` are keys of `ROWS`."""

    title: str
    methods: Sequence[str]


TABLES = {
    "2": Experiment("Table 2: voting", ["paper@1", "paper@3", "paper", "paper@10"]),
    "3": Experiment("Table 3: clustering", ["no-clusters@1", "no-clusters", "paper@1", "paper"]),
    "4": Experiment("Table 4: sensitivity", ["paper", "more-prompts", "more-clusters", "more-of-both"]),
    "6": Experiment(
        "Table 6: methods", ["no-prompt", "fixed", "naive", "auto-cot", "opro", "ape", "ape-voting", "paper"]
    ),
}


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The size of a compile. The defaults are the paper's."""

    clusters: int = 10
    """How many groups of similar inputs get prompts of their own."""
    prompts_per_cluster: int = 3
    """How many prompts are written for each."""
    inputs_per_cluster: int = 10
    """On how many inputs of each all the prompts are run."""
    evaluator: Literal["transformer", "linear"] = "transformer"
    """What ranks the prompts. The transformer is OPT-125m, whose training calls for a GPU."""

    def __post_init__(self) -> None:
        for name, count in self.counts.items():
            require_count(name, count)

    def aps(self, metric: Metric, k: int = 5) -> APS:
        """`APS.paper` at this scale."""
        linear = LinearEvaluator(features="embeddings", loss="preference")
        evaluator: Evaluator = TrainedOnce() if self.evaluator == "transformer" else linear
        return APS.paper(metric, **self.counts, evaluator=evaluator, k=k)

    @property
    def counts(self) -> dict[str, int]:
        return {name: count for name, count in vars(self).items() if name != "evaluator"}


class TrainedOnce(TransformerEvaluator):
    """Rows that differ only in k have one outcome table, and training on it takes hours."""

    fitted: ClassVar[dict[Any, Scorer]] = {}

    def fit(self, table: OutcomeTable, seed: int = 0) -> Any:
        key = (self, tuple(table.inputs), tuple(table.prompts), table.scores.tobytes(), seed)
        if key not in self.fitted:
            self.fitted[key] = super().fit(table, seed)
        return self.fitted[key]


def trains_transformer(method: object) -> bool:
    return isinstance(method, APS) and isinstance(method.evaluator, TrainedOnce)


def methods_for(benchmark: str, metric: Metric, scale: Scale) -> dict[str, Method]:
    """The method of each of `ROWS`. All have the cap that `APS.paper` needs, but those that are larger."""
    paper, prompts = scale.aps(metric), scale.clusters * scale.prompts_per_cluster
    inputs = scale.clusters * scale.inputs_per_cluster
    no_clusters = replace(scale, clusters=1, prompts_per_cluster=prompts, inputs_per_cluster=inputs)
    more_prompts = replace(scale, prompts_per_cluster=scale.prompts_per_cluster + 2)

    def capped(method: Callable[..., Method], **settings: Any) -> Method:
        return method(metric=metric, max_calls=paper.max_calls, **settings)

    return {
        "no-prompt": capped(baselines.NoPrompt),
        "fixed": capped(baselines.FixedPrompt, database=paper.database),
        "naive": capped(baselines.NaivePrompt),
        "auto-cot": capped(baselines.AutoCoT, clusters=4 if benchmark == "aqua" else 8),
        "opro": capped(baselines.OPRO),
        "ape": capped(baselines.APE, candidates=prompts),
        "ape-voting": capped(baselines.APEVoting, candidates=prompts),
        "paper": paper,
        **{f"paper@{k}": scale.aps(metric, k) for k in (1, 3, 10)},
        "no-clusters@1": no_clusters.aps(metric, k=1),
        "no-clusters": no_clusters.aps(metric),
        "more-prompts": more_prompts.aps(metric),
        "more-clusters": replace(scale, clusters=2 * scale.clusters).aps(metric),
        "more-of-both": replace(more_prompts, clusters=2 * scale.clusters).aps(metric),
        "aps": capped(APS),
        "aps@5": capped(APS, k=5),
    }


def departures_from_paper(
    scale: Scale, data: Mapping[str, DataSet], lm: dspy.BaseLM, adapter: dspy.Adapter | None
) -> str:
    """A sentence on each way in which a run is not the paper's. `data` has benchmarks of `SIZES`."""
    found = [
        f"{name.replace('_', ' ')} {count}, not {papers}"
        for name, count in scale.counts.items()
        if count != (papers := Scale().counts[name])
    ]
    if scale.evaluator == "linear":
        found.append("a linear evaluator, not OPT-125m")
    for name, data_set in data.items():
        splits = {"training": data_set.trainset, "test": data_set.testset}
        for (split, examples), papers in zip(splits.items(), SIZES[name], strict=True):
            if (count := len(list(examples))) != papers:
                found.append(f"{count:,} {split} examples of {name}, not {papers:,}")
    for name, papers in LM_SETTINGS.items():
        if (value := lm.kwargs.get(name)) != papers:
            found.append(f"{name} {'unset' if value is None else value}, not {papers}")
    if not isinstance(adapter, PlainAdapter):
        found.append(f"{type(adapter).__name__}, not plain requests")
    if not found:
        return "Apart from the model, the settings are the paper's."
    return f"Beside the model, this departs from the paper: {'; '.join(found)}."


def beside_published(results: GridResults, methods: Sequence[str]) -> Table:
    """The grid's table of those rows, with each score's interval and the paper's figure after it."""
    rows = [ROWS[method] for method in methods]
    table = results.table([row.title for row in rows])
    header = [heading for entry in results.entries for heading in (entry.data, "", "published")]
    lines = []
    for row, cells in zip(rows, table.rows, strict=True):
        ours = dict(zip(table.header, cells, strict=True))
        published = {name: f"{score:.2f}" for name, score in zip(SIZES, row.published, strict=False)}
        line: list[TableCell] = [row.title]
        for entry in results.entries:
            interval = _interval(entry.results, row.title)
            line += [ours[entry.data], interval, published.get(entry.data, NO_SCORE)]
        lines.append([*line, ours[CALLS], ours[COST]])
    quoted = [QUOTED_NOTE] if {"auto-cot", "opro"} & set(methods) else []
    return Table(["method", *header, CALLS, COST], lines, notes=[PUBLISHED_NOTE, *quoted, *table.notes])


def _interval(results: Results, method: str) -> str:
    (score,) = (summary.score for summary in results.summaries if summary.method == method)
    return f"({100 * score.low:.0f}-{100 * score.high:.0f})" if score else ""
