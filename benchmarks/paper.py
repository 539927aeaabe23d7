"""The paper's tables 2, 3, 4 and 6 for any model. It prints what they will cost before the first call."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import cyclopts
import dspy

from aps_dspy import (
    APS,
    DataSet,
    Grid,
    GridResults,
    LinearEvaluator,
    OutcomeTable,
    Scorer,
    TransformerEvaluator,
    baselines,
)
from aps_dspy.cli import ModelFlags
from aps_dspy.data import BENCHMARKS, load_benchmark

TABLES = {
    "Table 2: voting": ["APS k=1", "APS k=3", "APS k=5", "APS k=10"],
    "Table 3: clustering": ["no clusters k=1", "no clusters k=5", "APS k=1", "APS k=5"],
    "Table 4: sensitivity": ["APS k=5", "more prompts", "more clusters", "more of both"],
    "Table 6: methods": ["No Prompt", "Fixed", "Naive", "Auto-CoT", "OPRO", "APE", "APE voting", "APS k=5"],
}


@cyclopts.Parameter(name="*")
@dataclass(frozen=True)
class Sizes:
    """The paper's. Table 4 doubles the clusters and adds two prompts to each."""

    clusters: int = 10
    prompts_per_cluster: int = 3
    inputs_per_cluster: int = 10


class TrainedOnce(TransformerEvaluator):
    """Rows that differ only in k have one outcome table, and training on it takes hours."""

    fitted: ClassVar[dict[Any, Scorer]] = {}

    def fit(self, table: OutcomeTable, seed: int = 0) -> Any:
        key = (self, tuple(table.inputs), tuple(table.prompts), table.scores.tobytes(), seed)
        if key not in self.fitted:
            self.fitted[key] = super().fit(table, seed)
        return self.fitted[key]


def data_set(name: str, sizes: Sizes, evaluator: Any, limit: int | None) -> DataSet:
    metric = BENCHMARKS[name].metric
    c, n, m = sizes.clusters, sizes.prompts_per_cluster, sizes.inputs_per_cluster

    def aps(clusters: int = c, prompts: int = n, inputs: int = m, k: int = 5) -> APS:
        counts = {"clusters": clusters, "prompts_per_cluster": prompts, "inputs_per_cluster": inputs}
        return APS.paper(metric, **counts, evaluator=evaluator, k=k)

    def capped(baseline: Any, **settings: Any) -> Any:
        return partial(baseline, max_calls=aps().max_calls, **settings)

    methods = {
        **{f"APS k={k}": aps(k=k) for k in (1, 3, 5, 10)},
        **{f"no clusters k={k}": aps(1, c * n, c * m, k) for k in (1, 5)},
        "more prompts": aps(prompts=n + 2),
        "more clusters": aps(clusters=2 * c),
        "more of both": aps(2 * c, n + 2),
        "No Prompt": capped(baselines.NoPrompt),
        "Fixed": capped(baselines.FixedPrompt, database=aps().database, demos=False, racing=False),
        "Naive": capped(baselines.NaivePrompt),
        "Auto-CoT": capped(baselines.AutoCoT, clusters=4 if name == "aqua" else 8),
        "OPRO": capped(baselines.OPRO),
        "APE": capped(baselines.APE, candidates=c * n),
        "APE voting": capped(baselines.APEVoting, candidates=c * n),
    }
    inputs = "question, options: list[str]" if name == "aqua" else "question"
    return DataSet(
        student=dspy.Predict(dspy.Signature(f"{inputs} -> answer", " ")),  # A space means no instruction.
        trainset=load_benchmark(name),
        testset=load_benchmark(name, "test")[:limit],
        metric=metric,
        methods=methods,
    )


def main(
    *,
    benchmarks: tuple[str, ...] = tuple(BENCHMARKS),
    evaluator: Literal["transformer", "linear"] = "transformer",
    seeds: int = 1,
    limit: int | None = None,
    max_dollars: float | None = None,
    dry_run: bool = False,
    output: Path = Path("aps-runs/paper"),
    sizes: Sizes = Sizes(),
    model: ModelFlags = ModelFlags(),
) -> None:
    linear = LinearEvaluator(features="embeddings", loss="preference")
    chosen = TrainedOnce() if evaluator == "transformer" else linear
    models = model.connect(own_program=False, others={})
    grid = Grid(
        data={name: data_set(name, sizes, chosen, limit) for name in benchmarks},
        seeds=range(seeds),
        run_dir=output / "replies",
        max_dollars=max_dollars,
        prices=models.prices,
    )
    GridResults.check_folder(output)
    with models.context():
        prepared = grid.prepare()
    print(
        prepared.estimate,
        "Rows share most of their replies, so the bill will be lower.",
        sep="\n",
        flush=True,
    )
    if evaluator == "transformer":
        print("Each benchmark also trains transformers, which calls for a GPU.", flush=True)
    if dry_run:
        return
    with models.context():
        results = prepared.run()
    results.write(output)
    tables = "\n".join(f"## {title}\n\n{results.table(rows).markdown()}" for title, rows in TABLES.items())
    (output / "tables.md").write_text(tables, encoding="utf-8")
    print("", tables, sep="\n")


if __name__ == "__main__":
    cyclopts.run(main)
