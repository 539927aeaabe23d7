"""Real local models on the demo's workload: the other optimizers and controls, and the two meta-prompts."""

from pathlib import Path
from typing import Any, Literal

import cyclopts
import dspy

from aps_dspy import APS, Comparison, Database, PlainAdapter, baselines, local_lm
from aps_dspy.baselines.auto_cot import REASONING_TOKENS
from aps_dspy.cli import demo
from aps_dspy.data import synthetic_examples, synthetic_match
from aps_dspy.models.local import DEFAULT_MODEL
from aps_dspy.optimizer.task import Task
from benchmarks import RESULTS


class Reasoner(dspy.Module):
    """Has room to reason, and answers with its last line, since the metric reads one."""

    def __init__(self, student: dspy.Predict) -> None:
        self.reason = dspy.Predict(student.signature, max_tokens=REASONING_TOKENS)

    def forward(self, question: str) -> dspy.Prediction:
        return dspy.Prediction(answer=self.reason(question=question).answer.strip().rpartition("\n")[2])


class AutoCoTWithRoom(baselines.AutoCoT):
    """Held to the others' short answers, it would score next to nothing."""

    def task(self, student: Any, *examples: Any) -> Task:
        return super().task(Reasoner(student), *examples)


def peers(shared: dict[str, Any]) -> dict[str, Any]:
    same_prompts = shared | {"database": demo.ONE_PROMPT_A_KIND}
    return {
        "APS": APS(**same_prompts),
        "default APS": APS(**shared),
        "original": baselines.Original(**shared),
        "best fixed": baselines.FixedPrompt(**same_prompts),
        "random prompt": baselines.RandomPrompt(**same_prompts),
        "vote of fixed": baselines.FixedVoting(**same_prompts),
        "repeated samples": baselines.SelfConsistency(**same_prompts),
        "OPRO": baselines.OPRO(**shared),
        "Auto-CoT": AutoCoTWithRoom(**shared, clusters=4),
        "MIPROv2": baselines.MIPROv2(**shared),
        "GEPA": baselines.GEPA(**shared),
    }


def meta_prompts(shared: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{style} {name}": APS(
            **shared, **settings, database=Database(clusters=4, prompts_per_cluster=2, meta_prompt=style)
        )
        for style in ("varied", "paper")
        for name, settings in {
            "k=1": {},
            "k=3": {"k": 3},
            "output_budget=0.5": {"output_budget": 0.5},
        }.items()
    }


# For each study: its methods, the model that answers, and the longest prompt in tokens.
STUDIES = {"peers": (peers, DEFAULT_MODEL, 300), "meta_prompts": (meta_prompts, demo.SOLVER, 60)}


def model(name: str, address: str | None, max_tokens: int) -> dspy.LM:
    if not address:
        return local_lm(name, max_tokens=max_tokens)
    return dspy.LM(
        f"hosted_vllm/{name}", api_base=address, temperature=0.0, max_tokens=max_tokens, cache=False
    )


def main(
    study: Literal["peers", "meta_prompts"],
    only: tuple[str, ...] = (),
    solver_address: str | None = None,
    writer_address: str | None = None,
    run_dir: Path = Path("aps-runs/synthetic"),
    output: Path = RESULTS,
) -> None:
    """The models are embedded, unless you give the addresses of servers that run them."""
    methods, solver_name, prompt_tokens = STUDIES[study]
    writer = model(DEFAULT_MODEL, writer_address, prompt_tokens)
    shared = {"metric": synthetic_match, "max_calls": demo.MAX_CALLS, "prompt_model": writer}
    chosen = {name: method for name, method in methods(shared).items() if name in only or not only}
    solver = model(solver_name, solver_address, demo.REPLY_TOKENS)
    student = dspy.Predict(dspy.Signature("question -> answer", " "))
    with dspy.context(lm=solver, adapter=PlainAdapter(), num_threads=16):
        comparison = Comparison(methods=chosen, metric=synthetic_match, run_dir=run_dir, progress=print)
        results = comparison.run(
            student, trainset=synthetic_examples(), testset=synthetic_examples("test")[: demo.TEST_INPUTS]
        )
    results.save(output / f"synthetic_{study}.json")
    print(results)


if __name__ == "__main__":
    cyclopts.run(main)
