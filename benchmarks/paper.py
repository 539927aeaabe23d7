"""The paper's tables 2, 3, 4 and 6 for any model. It prints what they will cost before the first call."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import cyclopts
import dspy
from tabulate import tabulate

from aps_dspy import APS, Comparison, LinearEvaluator, TransformerEvaluator, baselines
from aps_dspy.base.storage import digest
from aps_dspy.cli.model import ModelFlags
from aps_dspy.cli.source import plain_student
from aps_dspy.data import BENCHMARKS, load_benchmark
from aps_dspy.outcomes.table import OutcomeTable
from aps_dspy.spending.estimate import Estimate, Stage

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


PAPER, NO_FLAGS = Sizes(), ModelFlags()


class TrainedOnce(TransformerEvaluator):
    """Rows that differ only in k have one outcome table, and training on it takes hours."""

    fitted: ClassVar[dict[str, Any]] = {}

    def fit(self, table: OutcomeTable, seed: int = 0) -> Any:
        key = digest(self, table.inputs, table.prompts, table.scores.tolist(), seed)
        if key not in self.fitted:
            self.fitted[key] = super().fit(table, seed)
        return self.fitted[key]


def methods(benchmark: str, sizes: Sizes, evaluator: Any, shared: dict[str, Any]) -> dict[str, Any]:
    c, n, m = sizes.clusters, sizes.prompts_per_cluster, sizes.inputs_per_cluster

    def aps(clusters: int = c, prompts: int = n, inputs: int = m, k: int = 5) -> APS:
        counts = {"clusters": clusters, "prompts_per_cluster": prompts, "inputs_per_cluster": inputs}
        return APS.paper(**shared, **counts, evaluator=evaluator, k=k)

    capped = shared | {"max_calls": aps().max_calls}
    return {
        **{f"APS k={k}": aps(k=k) for k in (1, 3, 5, 10)},
        **{f"no clusters k={k}": aps(1, c * n, c * m, k) for k in (1, 5)},
        "more prompts": aps(prompts=n + 2),
        "more clusters": aps(clusters=2 * c),
        "more of both": aps(2 * c, n + 2),
        "No Prompt": baselines.NoPrompt(**capped),
        "Fixed": baselines.FixedPrompt(**capped, database=aps().database),
        "Naive": baselines.NaivePrompt(**capped),
        "Auto-CoT": baselines.AutoCoT(**capped, clusters=4 if benchmark == "aqua" else 8),
        "OPRO": baselines.OPRO(**capped),
        "APE": baselines.APE(**capped, candidates=c * n),
        "APE voting": baselines.APEVoting(**capped, candidates=c * n),
    }


def main(
    *,
    benchmarks: tuple[str, ...] = tuple(BENCHMARKS),
    evaluator: Literal["transformer", "linear"] = "transformer",
    limit: int | None = None,
    dry_run: bool = False,
    output: Path = Path("aps-runs/paper"),
    sizes: Sizes = PAPER,
    model: ModelFlags = NO_FLAGS,
) -> None:
    chosen = (
        TrainedOnce()
        if evaluator == "transformer"
        else LinearEvaluator(features="embeddings", loss="preference")
    )
    with model.context():
        jobs: dict[str, tuple[Comparison, dspy.Module, dict[str, Any]]] = {}
        for name in benchmarks:
            data = {"trainset": load_benchmark(name), "testset": load_benchmark(name, "test")[:limit]}
            metric = BENCHMARKS[name].metric
            entries = methods(name, sizes, chosen, {"metric": metric, "prices": model.prices})
            comparison = Comparison(methods=entries, metric=metric, run_dir=output / "replies")
            jobs[name] = comparison, plain_student(BENCHMARKS[name].inputs), data
        costs = (
            Stage.total(name, job.estimate(student, **data).stages)
            for name, (job, student, data) in jobs.items()
        )
        print(Estimate(tuple(costs)))
        print("Rows share most of their replies, so the bill will be lower.", flush=True)
        if evaluator == "transformer":
            print("Each benchmark also trains 10 transformers, which calls for a GPU.", flush=True)
        if dry_run:
            return
        cells: dict[str, dict[str, str]] = {}
        for name, (job, student, data) in jobs.items():
            results = job.run(student, **data)
            results.write(output / name)
            for row in results.summaries:
                text = "{:.1%} ({:.1%} to {:.1%})".format(*dict(row.score).values()) if row.score else "none"
                cells.setdefault(row.method, {"method": row.method})[name] = text
    tables = [
        f"## {title}\n\n" + tabulate([cells[row] for row in rows], "keys", "github")
        for title, rows in TABLES.items()
    ]
    (output / "tables.md").write_text("\n\n".join(tables) + "\n")
    print("", *tables, sep="\n\n")


if __name__ == "__main__":
    cyclopts.run(main)
