"""Speed and memory, each as a ratio to something measured in the same run."""

import gc
import logging
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import cyclopts
import dspy
import numpy as np

from aps_dspy import APS, LinearEvaluator, Outcome, OutcomeTable, extract_number
from benchmarks import DATA, RESULTS, publish
from benchmarks.instant import LATENCY, InstantEngine, serve
from benchmarks.serving import serving

Clock = Callable[[], float]

PROMPTS = ["Add with care.", "Multiply with care."]
QUESTION = (
    "A bakery sold {} loaves on Monday and twice as many on Tuesday. On Wednesday it sold 14 fewer than "
    "on the first two days together. If each loaf costs 3 dollars, how much did it take over the three days?"
)


def examples(size: int) -> list[dspy.Example]:
    """The instant model gets every other one right, under any prompt."""
    rows = [
        dspy.Example(question=f"What is the sum of {i + 3} and {i % 7 + 3}?", answer=str(i % 2))
        for i in range(size)
    ]
    return [row.with_inputs("question") for row in rows]


def exact(example: dspy.Example, prediction: dspy.Prediction) -> bool:
    return bool(prediction.answer == example.answer)


def student() -> dspy.Predict:
    return dspy.Predict("question -> answer")


def instant_lm() -> dspy.LM:
    return dspy.LM("instant/model", engine=InstantEngine(), cache=False)


def seconds(work: Callable[[], Any], repeats: int = 1, clock: Clock = time.perf_counter) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return float(np.median(times))


def ranking() -> dict[str, float]:
    """Thirty prompts on an input that has not been seen before."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import OPTConfig, OPTForSequenceClassification

    numbers, texts = count(), [row.question for row in examples(60)]
    rows = [[Outcome(float((i + j) % 2)) for j in range(30)] for i in range(len(texts))]
    table = OutcomeTable(texts, [f"Prompt {j}" for j in range(30)], rows)
    encoder = SentenceTransformer(LinearEvaluator().encoder)
    opt = OPTForSequenceClassification(OPTConfig(num_labels=1)).eval()  # The defaults are opt-125m's sizes.
    length = len(encoder.tokenizer.tokenize(QUESTION)) + 30
    with torch.inference_mode():
        paper = seconds(lambda: opt(torch.randint(5, 5000, (30, length))), 3)
    figures = {}
    for features in ("words", "both"):
        program = APS(metric=exact, evaluator=LinearEvaluator(features=features)).fit(student(), table)
        pairs = [
            (
                seconds(lambda: program.rank(question=QUESTION.format(next(numbers)))),  # noqa: B023
                seconds(lambda: encoder.encode(QUESTION.format(next(numbers)))),
            )
            for _ in range(200)
        ]
        ours, bare = np.median(pairs, axis=0)
        figures[f"ranking on {features}: times faster than OPT-125m"] = paper / ours
        figures[f"ranking on {features}: time over the bare encoder's"] = ours / bare
    return figures


def bare_dspy(rows: list[dspy.Example], lm: dspy.LM, threads: int) -> None:
    """The same requests and metric, on a plain thread pool."""
    signature = student().signature
    predictors = [dspy.Predict(signature.append_instructions(p) if p else signature) for p in ("", *PROMPTS)]
    with ThreadPoolExecutor(threads) as pool:
        list(
            pool.map(
                lambda job: exact(job[0], job[1](question=job[0].question, lm=lm)),
                [(r, p) for r in rows for p in predictors],
            )
        )


def labelling_seconds(rows: list[dspy.Example], lm: dspy.LM, threads: int, clock: Clock) -> float:
    """From the start of a compile until its last outcome is scored. Fitting comes later, and is left out."""
    calls, scored, ended_at = len(rows) * (len(PROMPTS) + 1), count(1), []

    def metric(example: dspy.Example, prediction: dspy.Prediction) -> bool:
        if next(scored) >= calls:  # Reading the processor clock on every call would be timed too.
            ended_at.append(clock())
        return exact(example, prediction)

    evaluator = LinearEvaluator(features="words")
    optimizer = APS(
        metric, prompts=PROMPTS, evaluator=evaluator, task_model=lm, num_threads=threads, max_calls=10**6
    )
    start = clock()
    if optimizer.compile(student(), trainset=rows).report.calls != calls:
        raise RuntimeError("The compile did not make the same calls as bare DSPy.")
    return ended_at[-1] - start


def overhead() -> dict[str, float]:
    rows, lm, clock = examples(300), instant_lm(), time.process_time
    ratios = []
    for _ in range(9):
        # A full collection takes a large part of a run this short, so neither side may inherit one.
        gc.collect()
        ours = labelling_seconds(rows, lm, 8, clock)
        gc.collect()
        ratios.append(ours / seconds(lambda: bare_dspy(rows, lm, 8), clock=clock))
    return {"compile on an instant LM: time over bare DSPy's": float(np.median(ratios))}


def throughput() -> dict[str, float]:
    """64 workers against a server, in a process of its own, that takes 200 ms."""
    addresses: Any = multiprocessing.Queue()
    server = multiprocessing.Process(target=serve, args=(addresses,), daemon=True)
    server.start()
    rows, lm = examples(640), dspy.LM("hosted_vllm/model", api_base=addresses.get(), cache=False)
    bare_dspy(rows[:64], lm, 64)  # Opens the connections.
    ideal = (len(PROMPTS) + 1) * len(rows) * LATENCY / 64
    bare = seconds(lambda: bare_dspy(rows, lm, 64))
    ours = labelling_seconds(rows, lm, 64, time.perf_counter)
    server.terminate()
    return {"64 workers: rate over the ideal": ideal / ours, "64 workers: rate over bare DSPy's": bare / ours}


def compile_cost(outcomes: int) -> tuple[float, float]:
    """Seconds and peak gigabytes of a whole default compile of ten prompts."""
    optimizer = APS(metric=exact, prompts=[*PROMPTS, *map(str, range(7))], max_calls=outcomes)
    optimizer.evaluator.check()  # Loads the encoder, which is not what is timed.
    with dspy.context(lm=instant_lm(), disable_history=True):
        spent = seconds(
            lambda: optimizer.compile(student(), trainset=examples(outcomes // 10)), clock=time.process_time
        )
    return spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def growth() -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small, large = pool.map(compile_cost, (3000, 30_000))
    reply = "She has 2 + 3 = 5 pens, so wait. " * 3000
    reading = seconds(lambda: extract_number(reply * 10), 3) / seconds(lambda: extract_number(reply), 3)
    return {
        "30,000 outcomes: time over 3,000": large[0] / small[0],
        "3,000 outcomes: peak GB": small[1],
        "30,000 outcomes: peak GB": large[1],
        "a 1 MB reply: time to read over 100 kB": reading,
    }


def main(
    tickets: Path = DATA / "tasks/banking77/train.jsonl",
    unseen: Path = DATA / "savings/banking77/train.jsonl",
    output: Path = RESULTS,
) -> None:
    logging.disable(logging.WARNING)
    figures = {}
    for measure in (growth, throughput, overhead, ranking, partial(serving, tickets, unseen)):
        for name, value in measure().items():
            figures[name] = float(f"{value:.3g}")
            print(f"{name}: {figures[name]:,g}", flush=True)
    publish("speed", figures, "onnxruntime", "torch", "sentence-transformers", folder=output)


if __name__ == "__main__":
    cyclopts.run(main)
